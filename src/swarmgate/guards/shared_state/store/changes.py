"""The latest change to each key."""

from collections import OrderedDict
from collections.abc import Sequence

from swarmgate.guards.shared_state.keys import Key, overlaps
from swarmgate.guards.shared_state.store.index import KeyIndex
from swarmgate.guards.shared_state.store.interface import Author, Conflict


class ChangeLog:
    def __init__(self, capacity: int) -> None:
        self.version = 0
        self._capacity = capacity
        self._index: KeyIndex[tuple[int, Author]] = KeyIndex()
        self._by_age: OrderedDict[Key, None] = OrderedDict()
        self._highest_evicted = 0

    def bump(self, keys: Sequence[Key], author: Author) -> int:
        """Record a change to the keys under a new version, and return that version."""
        self.version += 1
        for key in keys:
            self._index.put(key, (self.version, author))
            self._by_age[key] = None
            self._by_age.move_to_end(key)
        while len(self._by_age) > self._capacity:
            oldest, _ = self._by_age.popitem(last=False)
            self._highest_evicted = self._index.values[oldest][0]
            self._index.remove(oldest)
        return self.version

    def since(self, key: Key, version: int) -> Conflict | None:
        """Return a conflict if a change after `version` overlaps `key`, or may have.

        Only newer changes are examined.
        """
        if version == self.version:
            return None
        for group in self._index.groups(key):
            for other in reversed(group):
                changed, author = self._index.values[other]
                if changed <= version:
                    break
                if overlaps(key, other):
                    return Conflict(key, author)
        return Conflict(key, None) if self._highest_evicted > version else None
