"""Tracks what each agent has read, and which of those reads it should be told are stale."""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count, islice

from swarmgate.guards.shared_state.keys import Key, covers, is_concrete
from swarmgate.guards.shared_state.store.index import KeyIndex
from swarmgate.guards.shared_state.store.interface import Author, Conflict, Read
from swarmgate.pipeline.call import Seen

# A read is stored under its key and whether it showed every key under that key's wildcards. A search and a full listing
# can have the same key, and the search must not replace the listing.
_Read = tuple[Key, bool]


@dataclass(slots=True)
class _View:
    reads: OrderedDict[_Read, Read] = field(default_factory=OrderedDict)  # The oldest comes first.
    complete: KeyIndex[None] | None = None  # This indexes the reads that cover other keys.
    notices: dict[Key, Conflict] = field(default_factory=dict)


class Views:
    """Every agent's reads, within fixed limits. Forgetting one is always safe: the agent is asked to read again."""

    def __init__(self, per_agent: int, total: int) -> None:
        self._per_agent = per_agent
        self._total = total
        self._views: OrderedDict[str, _View] = OrderedDict()  # The agent that has been idle longest comes first.
        self._readers: KeyIndex[set[str]] = KeyIndex()  # This says which agents to tell when a key changes.
        self._order = count()
        self._size = 0

    def recall(self, agent: str, key: Key, earliest: bool = False) -> Read | None:
        """Return the read in the last reply that showed the agent the key, or else the one with the earliest version.

        The last counts even if an earlier reply had a newer version, since the agent may use either.
        """
        if (view := self._views.get(agent)) is None:
            return None
        own = view.reads.get((key, False)) if is_concrete(key) else None
        if not view.complete:
            return own
        reads = [own] if own else []
        reads += [view.reads[wide, True] for wide in view.complete.overlapping(key) if covers(wide, key)]
        return min(reads, key=lambda read: read.version, default=None) if earliest else max(reads, default=None)

    def observe(self, agent: str, seen: Seen, already_stale: Conflict | None) -> None:
        view, key = self._put(agent, seen, keep_earliest=False), seen.key
        view.notices.pop(key, None)
        if view.notices and seen.complete and not is_concrete(key):
            view.notices = {other: conflict for other, conflict in view.notices.items() if not covers(key, other)}
        if already_stale:
            self._unwatch(agent, view, key)
            view.notices[key] = already_stale
        elif readers := self._readers.values.get(key):
            readers.add(agent)
        else:
            self._readers.put(key, {agent})
        self._make_room(agent, view)

    def remember(self, name: str, seen: Seen) -> None:
        self._make_room(name, self._put(name, seen, keep_earliest=True))

    def _put(self, agent: str, seen: Seen, keep_earliest: bool) -> _View:
        view = self._views.get(agent) or self._views.setdefault(agent, _View())
        self._views.move_to_end(agent)
        key, complete = seen.key, seen.complete and not is_concrete(seen.key)
        if (before := view.reads.pop((key, complete), None)) is None:
            self._size += 1
        kept = before if keep_earliest and before and before.version <= seen.version else seen
        view.reads[key, complete] = Read(next(self._order), kept.version, kept.stamp)
        if complete:
            view.complete = view.complete or KeyIndex()
            view.complete.put(key, None)
        return view

    def _make_room(self, agent: str, view: _View) -> None:
        if len(view.reads) > self._per_agent:
            self._drop_oldest(agent, view)
        if self._size > self._total:
            self._drop_oldest(*next(iter(self._views.items())))

    def changed(self, key: Key, author: Author) -> None:
        for read in self._readers.overlapping(key):
            conflict = Conflict(read, author)
            for agent in self._readers.values[read]:
                self._views[agent].notices[read] = conflict
            self._readers.remove(read)

    def take_notices(self, agent: str, refreshed: Collection[Key]) -> list[Conflict]:
        if (view := self._views.get(agent)) is None or not view.notices:
            return []
        notices, view.notices = view.notices, {}
        return [conflict for key, conflict in notices.items() if key not in refreshed]

    def latest(self, agent: str, limit: int) -> list[tuple[Key, int]]:
        reads = reversed(view.reads.items()) if (view := self._views.get(agent)) else iter(())
        return [(key, read.version) for (key, _), read in islice(reads, limit)]

    def forget(self, agent: str) -> None:
        while view := self._views.get(agent):
            self._drop_oldest(agent, view)

    def _drop_oldest(self, agent: str, view: _View) -> None:
        (key, complete), _ = view.reads.popitem(last=False)
        self._size -= 1
        if complete and view.complete:
            view.complete.remove(key)
        if (key, not complete) not in view.reads:
            self._unwatch(agent, view, key)
        if not view.reads:
            del self._views[agent]

    def _unwatch(self, agent: str, view: _View, key: Key) -> None:
        view.notices.pop(key, None)
        if readers := self._readers.values.get(key):
            readers.discard(agent)
            if not readers:
                self._readers.remove(key)
