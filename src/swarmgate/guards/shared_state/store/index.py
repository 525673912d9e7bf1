"""Finding the keys that may overlap a given one, without looking at the rest."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from swarmgate.guards.shared_state.keys import Key, is_concrete, overlaps, stem

V = TypeVar("V")


class KeyIndex(Generic[V]):
    """Two keys can overlap only if the stem of one begins the other's. Each group keeps the order of `put`."""

    def __init__(self) -> None:
        self.values: dict[Key, V] = {}
        self._wild: dict[Key, dict[Key, None]] = {}  # keys with wildcards, by stem
        self._under: dict[Key, dict[Key, None]] = {}  # all keys, by every shorter beginning of their stem

    def _homes(self, key: Key) -> Iterator[tuple[dict[Key, dict[Key, None]], Key]]:
        start = stem(key)
        if start is not key:
            yield self._wild, start
        for end in range(len(start)):
            yield self._under, start[:end]

    def put(self, key: Key, value: V) -> None:
        self.values[key] = value
        for table, name in self._homes(key):
            if (group := table.get(name)) is None:
                group = table[name] = {}
            group.pop(key, None)
            group[key] = None

    def remove(self, key: Key) -> None:
        del self.values[key]
        for table, name in self._homes(key):
            del table[name][key]
            if not table[name]:
                del table[name]

    def groups(self, key: Key) -> list[dict[Key, None]]:
        """Every key that may overlap `key` is in one of these."""
        start = stem(key)
        groups = [{start: None}] if start in self.values else []
        if self._wild:
            groups += [group for end in range(len(start) + 1) if (group := self._wild.get(start[:end]))]
        if start is not key and (group := self._under.get(start)):
            groups.append(group)
        return groups

    def overlapping(self, key: Key) -> list[Key]:
        if not self._wild and is_concrete(key):
            return [key] if key in self.values else []
        return [other for group in self.groups(key) for other in group if overlaps(key, other)]
