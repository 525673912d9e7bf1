"""What stands in for a hidden value, and how it is put into text."""

import re
from collections.abc import Callable, Collection, Iterable
from math import inf
from typing import Any

from swarmgate.masking.syntax import dumps

Tally = dict[str, int]  # It counts the hidden values of each kind.
Edit = tuple[int, int, str]  # These are a start, an end and a replacement.

OPENING = "[REDACTED:"
_LONGEST_REFERRED = 4096
KIND = r"[a-z][a-z0-9_]{0,31}"
MARKER = re.compile(rf"\[REDACTED:{KIND}(?::\w{{1,64}})?\]")
_MASKED_KEY = re.compile(r'\[REDACTED:(?:[^"\\\n\[]++|\\++[^"\[]|\[(?!REDACTED:))*+(?=\\*+"\s*+:)')


class OverBudget(Exception):
    """Masking this would take too long for the event loop."""


class Budgeted(dict[str, int]):
    """A tally that also limits how many characters the readers and shapes may go through. Clean text is free."""

    characters_left: float = inf

    def spend(self, characters: int) -> None:
        self.characters_left -= characters
        if self.characters_left < 0:
            raise OverBudget


class Referring(Budgeted):
    """A tally for which markers of some kinds carry a reference, made by `refer(kind, value)`."""

    def __init__(self, kinds: Collection[str], refer: Callable[[str, str], str], so_far: Tally) -> None:
        super().__init__(so_far)
        self.kinds, self.refer = kinds, refer


def marker(kind: str, tally: Tally, value: str = "") -> str:
    """Every marker is made, and counted, here. Without a `value` it never carries a reference."""
    tally[kind] = tally.get(kind, 0) + 1
    if (
        type(tally) is Referring
        and kind in tally.kinds
        and 0 < len(value) <= _LONGEST_REFERRED
        and OPENING not in value
    ):
        return f"[REDACTED:{kind}:{tally.refer(kind, value)}]"
    return f"[REDACTED:{kind}]"


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits, which must be in order and must not overlap."""
    pieces: list[str] = []
    done = 0
    for start, end, replacement in edits:
        pieces += (text[done:start], replacement)
        done = end
    return "".join([*pieces, text[done:]]) if pieces else text


def cut_point(masked: str, most: int) -> int:
    """The last place up to `most` at which a masked text can be cut without leaving half a marker."""
    start = masked.rfind(OPENING, 0, most + len(OPENING) - 1)
    return start if start >= 0 and (found := MARKER.match(masked, start)) and found.end() > most else most


def number_keys(text: str) -> str:
    """Keep JSON keys distinct when masking has made them alike, or a parser would drop all but one."""
    if not _MASKED_KEY.search(text):
        return text
    seen: dict[str, int] = {}

    def numbered(key: re.Match[str]) -> str:
        count = seen[key[0]] = seen.get(key[0], 0) + 1
        return key[0] if count == 1 else f"{key[0]} #{count}"

    return _MASKED_KEY.sub(numbered, text)


def find_marker(arguments: Any) -> str | None:
    """A masking marker that stands somewhere in a call's arguments."""
    match = MARKER.search(dumps(arguments))
    return match[0] if match else None


def closing_note(tally: Tally, has_references: bool, round_trips: Collection[str] = (), connector: str = "") -> str:
    """The notice on a masked result. Its markers of the kinds in `round_trips` may be passed back to `connector`."""
    unless = ", except as it is, in an argument whose tool says that it accepts one" if has_references else ""
    note = f"The gateway hid these kinds of data: {', '.join(sorted(tally))}. The real values are unchanged."
    if not round_trips:
        return f"[{note} Do not write a marker back{unless}.]"
    return (
        f"[{note} You may pass a marker of {' or '.join(sorted(round_trips))} to a tool of the connector {connector}, "
        "exactly as it is, as the whole value of an argument that is named for its kind. The tool then gets the real "
        f"value. Do not write a marker anywhere else{unless}.]"
    )
