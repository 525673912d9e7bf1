"""An index that finds the keys which may overlap a given key, without looking at the rest."""

from collections.abc import Iterable, Reversible
from typing import Generic, TypeVar

from swarmgate.guards.shared_state.keys import MANY, ONE, Key, overlaps, stem

V = TypeVar("V")


class KeyIndex(Generic[V]):
    """A mapping from keys to values that can be searched by overlap.

    A key's stem is its segments before the first wildcard. Two keys can overlap only if one's stem is a prefix of the
    other's, so keys are grouped by stem. `values` and each group keep the order of the latest `put`.
    """

    def __init__(self) -> None:
        self.values: dict[Key, V] = {}
        self._wildcards: dict[Key, dict[Key, None]] = {}  # This groups the keys that have wildcards by their stem.
        # This groups all keys by each shorter prefix of their stem, except the empty one, for which `values` serves.
        self._by_prefix: dict[Key, dict[Key, None]] = {}

    def put(self, key: Key, value: V) -> None:
        if key in self.values:
            self.remove(key)
        self.values[key], start = value, key
        if ONE in key or MANY in key:
            self._wildcards.setdefault(start := stem(key), {})[key] = None
        while start := start[:-1]:
            self._by_prefix.setdefault(start, {})[key] = None

    def remove(self, key: Key) -> None:
        del self.values[key]
        start = key
        if ONE in key or MANY in key:
            _leave(self._wildcards, start := stem(key), key)
        while start := start[:-1]:
            _leave(self._by_prefix, start, key)

    def groups(self, key: Key) -> list[Reversible[Key]]:
        """Return groups that together hold, once, every key that may overlap `key`."""
        if not (start := stem(key)):
            return [self.values]
        groups: list[Reversible[Key]] = [(start,)] if start in self.values else []
        if self._wildcards:
            groups += [group for end in range(len(start) + 1) if (group := self._wildcards.get(start[:end]))]
        if start is not key and (group := self._by_prefix.get(start)):
            groups.append(group)
        return groups

    def overlapping(self, key: Key) -> list[Key]:
        if self._wildcards or ONE in key or MANY in key:
            return [other for group in self.groups(key) for other in group if overlaps(key, other)]
        return [key] if key in self.values else []


def _leave(groups: dict[Key, dict[Key, None]], name: Key, key: Key) -> None:
    del (group := groups[name])[key]
    if not group:
        del groups[name]


def any_overlap(some: Iterable[Key], others: Iterable[Key]) -> bool:
    index: KeyIndex[None] = KeyIndex()
    for key in others:
        index.put(key, None)
    return any(index.overlapping(key) for key in some)
