"""A2A tasks. One replica, the *runner*, has the call behind a task. Any replica can read, follow or command it.

Every operation names the token, so a task is nobody's but its caller's.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass, field, replace
from heapq import nlargest
from typing import Protocol

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.pipeline.call import Seen
from swarmgate.protocol.a2a import State

_OVERHEAD = 700  # bytes that a task takes beside its JSON
_READ = 200  # bytes for each read that it carries


@dataclass(frozen=True, slots=True)
class StoredTask:
    token_id: str
    id: str
    context_id: str
    label: str
    updated: float
    state: State = State.SUBMITTED
    message: bytes = b""  # JSON: that of its status
    artifact: bytes = b""  # JSON
    asked: tuple[str, ...] = ()  # the keys of the requests for input that await an answer
    reads: tuple[Seen, ...] = ()  # of shared state; they count once the caller has been given the result
    is_lost: bool = False

    @property
    def place(self) -> tuple[float, str]:
        return self.updated, self.id

    def lost(self, now: float) -> "StoredTask":
        """What it becomes when its runner is gone. It is never run again, as the call may have taken effect."""
        return replace(self, updated=now, state=State.FAILED, message=b"", asked=(), is_lost=True)


@dataclass(frozen=True, slots=True)
class Command:
    """For a runner: the answers to all that its task asks, as JSON, or without any, to cancel."""

    answers: bytes | None = None


@dataclass(frozen=True, slots=True)
class Query:
    count: int
    context_id: str | None = None
    state: State | None = None
    since: float = 0.0
    before: tuple[float, str] | None = None  # the `place` of the last task of the page before

    def matches(self, task: StoredTask) -> bool:
        return (
            self.context_id in (None, task.context_id)
            and self.state in (None, task.state)
            and (task.updated >= self.since)
        )


class TaskStore(Protocol):
    async def open(self, task: StoredTask) -> bool:
        """Store a new task, with this replica as its runner. False if the token has `limits.tasks_per_token` open.

        A store that outlives a replica must notice its death, and then publish `Task.lost` for its open tasks.
        """

    async def publish(self, task: StoredTask) -> None:
        """Replace an open task, and tell its followers. A final task never changes again.

        It is kept for `limits.task_lifetime`. Past `limits.stored_tasks`, the token that has most loses its oldest.
        """

    async def get(self, token_id: str, task_id: str) -> StoredTask | None: ...

    async def find(self, token_id: str, query: Query) -> tuple[list[StoredTask], int]:
        """One page, the latest updated first, and how many match on all pages."""

    def follow(self, token_id: str, task_id: str) -> AsyncGenerator[StoredTask]:
        """The task as it is, and then each update up to the final one. Nothing if the token has no such task.

        A follower that is `limits.stream_backlog` behind misses the oldest updates, and never the latest.
        """

    async def answer(self, token_id: str, task_id: str, keys: Collection[str], answers: bytes) -> bool:
        """If the task asks for exactly these keys, publish it as working and send the runner the answers."""

    async def cancel(self, token_id: str, task_id: str) -> None:
        """Send the runner the command to cancel, if the task is open."""

    async def next_command(self, task: StoredTask) -> Command:
        """For the runner. Commands wait for it, in order."""

    async def take_reads(self, token_id: str, task_id: str) -> tuple[Seen, ...]:
        """A final task's reads, which only the first to ask gets."""

    async def sweep(self) -> None: ...


@dataclass(slots=True, eq=False)
class _Follower:
    updates: deque[StoredTask]
    woken: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True)
class _Open:
    task: StoredTask
    commands: asyncio.Queue[Command] = field(default_factory=asyncio.Queue)
    followers: set[_Follower] = field(default_factory=set)


@dataclass(slots=True)
class _Shelf:
    open: dict[str, _Open] = field(default_factory=dict)
    final: OrderedDict[str, StoredTask] = field(default_factory=OrderedDict)  # oldest first
    size: int = 0  # of the final ones


def size_of(task: StoredTask) -> int:
    return _OVERHEAD + len(task.message) + len(task.artifact) + _READ * len(task.reads)


class MemoryTasks:
    """It ends with its one replica, so it has no death to notice."""

    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._shelves: dict[str, _Shelf] = {}
        self._size = 0

    def _shelf(self, token_id: str) -> _Shelf:
        """Without the tasks that have expired."""
        shelf = self._shelves.get(token_id) or _Shelf()
        oldest = self._clock.now() - self._limits.task_lifetime
        while shelf.final and next(iter(shelf.final.values())).updated <= oldest:
            self._drop_oldest(shelf)
        return shelf

    def _count(self, shelf: _Shelf, size: int) -> None:
        shelf.size += size
        self._size += size

    def _drop_oldest(self, shelf: _Shelf) -> None:
        self._count(shelf, -size_of(shelf.final.popitem(last=False)[1]))

    async def open(self, task: StoredTask) -> bool:
        shelf = self._shelves.setdefault(task.token_id, _Shelf())
        if len(shelf.open) >= self._limits.tasks_per_token:
            return False
        shelf.open[task.id] = _Open(task)
        return True

    async def publish(self, task: StoredTask) -> None:
        shelf = self._shelf(task.token_id)
        if (running := shelf.open.get(task.id)) is None:
            return
        running.task = task
        for follower in running.followers:
            follower.updates.append(task)
            follower.woken.set()
        if task.state.is_final:
            del shelf.open[task.id]
            shelf.final[task.id] = task
            self._count(shelf, size_of(task))
            while self._size > self._limits.stored_tasks:
                self._drop_oldest(max(self._shelves.values(), key=lambda each: each.size))

    async def get(self, token_id: str, task_id: str) -> StoredTask | None:
        shelf = self._shelf(token_id)
        return shelf.open[task_id].task if task_id in shelf.open else shelf.final.get(task_id)

    async def find(self, token_id: str, query: Query) -> tuple[list[StoredTask], int]:
        shelf = self._shelf(token_id)
        found = list(filter(query.matches, [*(each.task for each in shelf.open.values()), *shelf.final.values()]))
        left = [task for task in found if query.before is None or task.place < query.before]
        return nlargest(query.count, left, key=lambda task: task.place), len(found)

    async def follow(self, token_id: str, task_id: str) -> AsyncGenerator[StoredTask]:
        if (running := self._shelf(token_id).open.get(task_id)) is None:
            if task := await self.get(token_id, task_id):
                yield task
            return
        running.followers.add(follower := _Follower(deque(maxlen=self._limits.stream_backlog)))
        try:
            yield (task := running.task)
            while not task.state.is_final:
                while not follower.updates:
                    follower.woken.clear()
                    await follower.woken.wait()
                yield (task := follower.updates.popleft())
        finally:
            running.followers.discard(follower)

    async def answer(self, token_id: str, task_id: str, keys: Collection[str], answers: bytes) -> bool:
        running = self._shelf(token_id).open.get(task_id)
        if running is None or not keys or set(keys) != set(running.task.asked):
            return False
        await self.publish(replace(running.task, updated=self._clock.now(), state=State.WORKING, message=b"", asked=()))
        running.commands.put_nowait(Command(answers))
        return True

    async def cancel(self, token_id: str, task_id: str) -> None:
        if running := self._shelf(token_id).open.get(task_id):
            running.commands.put_nowait(Command())

    async def next_command(self, task: StoredTask) -> Command:
        return await self._shelves[task.token_id].open[task.id].commands.get()

    async def take_reads(self, token_id: str, task_id: str) -> tuple[Seen, ...]:
        shelf = self._shelf(token_id)
        if (task := shelf.final.get(task_id)) is None:
            return ()
        shelf.final[task_id] = replace(task, reads=())
        self._count(shelf, -_READ * len(task.reads))
        return task.reads

    async def sweep(self) -> None:
        for token_id in list(self._shelves):
            if not (shelf := self._shelf(token_id)).open and not shelf.final:
                del self._shelves[token_id]
