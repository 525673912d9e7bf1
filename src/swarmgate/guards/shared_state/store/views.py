"""What each agent has read, and which of those reads it should be told are stale."""

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count, islice

from swarmgate.guards.shared_state.keys import Key, covers, is_concrete
from swarmgate.guards.shared_state.store.index import KeyIndex
from swarmgate.guards.shared_state.store.interface import Author, Conflict, Seen

_Read = tuple[Key, bool]  # and whether it covers other keys: a search must not replace a full listing


@dataclass(slots=True)
class _View:
    reads: OrderedDict[_Read, tuple[int, int]] = field(default_factory=OrderedDict)  # (order, version), oldest first
    complete: KeyIndex[None] | None = None  # the reads that cover other keys
    untold: dict[Key, Conflict] = field(default_factory=dict)


class Views:
    """Forgetting a read is always safe: the agent is asked to read again."""

    def __init__(self, per_agent: int, in_all: int) -> None:
        self._per_agent = per_agent
        self._in_all = in_all
        self._views: OrderedDict[str, _View] = OrderedDict()  # the longest idle first
        self._fresh: KeyIndex[set[str]] = KeyIndex()  # who to tell when a key changes
        self._order = count()
        self._size = 0

    def version_read(self, agent: str, key: Key) -> int | None:
        """By the latest reply that showed the key, even if an earlier reply was newer: the agent may use either."""
        if (view := self._views.get(agent)) is None:
            return None
        read = view.reads.get((key, False)) if is_concrete(key) else None
        for wide in view.complete.overlapping(key) if view.complete else ():
            if covers(wide, key) and (read is None or view.reads[wide, True] > read):
                read = view.reads[wide, True]
        return read[1] if read else None

    def observe(self, agent: str, seen: Seen, already_stale: Conflict | None) -> None:
        view = self._views.get(agent) or self._views.setdefault(agent, _View())
        self._views.move_to_end(agent)
        key, complete = seen.key, seen.complete and not is_concrete(seen.key)
        if view.reads.pop((key, complete), None) is None:
            self._size += 1
        view.reads[key, complete] = next(self._order), seen.version
        self._unwatch(agent, view, key)
        if complete:
            view.complete = view.complete or KeyIndex()
            view.complete.put(key, None)
            view.untold = {other: conflict for other, conflict in view.untold.items() if not covers(key, other)}
        if already_stale:
            view.untold[key] = already_stale
        elif readers := self._fresh.values.get(key):
            readers.add(agent)
        else:
            self._fresh.put(key, {agent})
        if len(view.reads) > self._per_agent:
            self._drop_oldest(agent, view)
        if self._size > self._in_all:
            self._drop_oldest(*next(iter(self._views.items())))

    def changed(self, key: Key, author: Author) -> None:
        for read in self._fresh.overlapping(key):
            conflict = Conflict(read, author)
            for agent in self._fresh.values[read]:
                self._views[agent].untold[read] = conflict
            self._fresh.remove(read)

    def take_untold(self, agent: str, refreshed: Collection[Key]) -> list[Conflict]:
        if (view := self._views.get(agent)) is None or not view.untold:
            return []
        untold, view.untold = view.untold, {}
        return [conflict for key, conflict in untold.items() if key not in refreshed]

    def latest(self, agent: str, most: int) -> list[tuple[Key, int]]:
        reads = reversed(view.reads.items()) if (view := self._views.get(agent)) else iter(())
        return [(key, version) for (key, _), (_, version) in islice(reads, most)]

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
        view.untold.pop(key, None)
        if readers := self._fresh.values.get(key):
            readers.discard(agent)
            if not readers:
                self._fresh.remove(key)
