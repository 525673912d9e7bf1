"""The tree that nested data is parsed into, whichever syntax it was written in."""

from dataclasses import dataclass, field

from swarmgate.masking.readers.text import Place


@dataclass(slots=True, eq=False)
class Node:
    name: str | None  # An item of a list has none. An empty name passes on nothing from the names above it.
    start: int
    end: int
    value: str = ""
    children: list["Node"] = field(default_factory=list)
    place: Place | None = None  # By default the text around it decides.
    is_delimited: bool = False
    is_bare_json: bool = False
    is_reported: bool = True  # It is false where another reader reads the value better under its own name.

    @property
    def is_list(self) -> bool:
        return bool(self.children) and self.children[0].name is None

    def rename(self, name: str, place: Place | None = None) -> None:
        self.name, self.is_reported, self.place = name, True, self.place or place

    def become_only_child(self) -> None:
        """Take the place of a child that is just this node's text."""
        only = self.children.pop()
        self.start, self.end, self.value, self.is_delimited = only.start, only.end, only.value, only.is_delimited
