"""Stores A2A tasks. One replica, the *runner*, runs a task's call. Any replica can read, follow or command the task.

Every operation names the token, so only a task's own caller can reach it.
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
from swarmgate.protocol.refusal import Refusal

_OVERHEAD = 700  # A task takes this many bytes beside its JSON.
_READ = 200  # Each read that a task carries takes this many bytes.


@dataclass(frozen=True, slots=True)
class StoredTask:
    """A task at one moment. An update replaces it with another."""

    token_id: str
    id: str
    context_id: str
    label: str
    updated: float
    state: State = State.SUBMITTED
    message: bytes = b""  # This is the message of the task's status, as JSON.
    artifact: bytes = b""  # This is the task's result, as JSON.
    asked: tuple[str, ...] = ()  # These are the keys of the requests for input that await an answer.
    reads: tuple[Seen, ...] = ()  # These reads of shared state count once the caller has been given the result.
    is_lost: bool = False
    flow: tuple[str, ...] = ()  # Whoever is shown the task collects these flow tags.
    trace_id: str = ""  # An erasure of this trace covers the task.

    @property
    def place(self) -> tuple[float, str]:
        """The task's position in a listing."""
        return self.updated, self.id

    def lost(self, now: float) -> "StoredTask":
        """Return the task as failed because its runner is gone. It is not rerun, as it may have taken effect."""
        return replace(self, updated=now, state=State.FAILED, message=b"", asked=(), is_lost=True)


@dataclass(frozen=True, slots=True)
class Command:
    """A message to a task's runner. It holds all the answers as JSON, or None to cancel the task."""

    answers: bytes | None = None


@dataclass(frozen=True, slots=True)
class Query:
    """The filter and the page size of a listing of tasks."""

    count: int
    context_id: str | None = None
    state: State | None = None
    since: float = 0.0
    before: tuple[float, str] | None = None  # This is the `place` of the last task on the previous page.

    def matches(self, task: StoredTask) -> bool:
        return (
            self.context_id in (None, task.context_id)
            and self.state in (None, task.state)
            and (task.updated >= self.since)
        )


class NotSaved(Exception):
    """A task is open, but a restart would forget it. So its call must end with this refusal, and send nothing."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class TaskStore(Protocol):
    async def open(self, task: StoredTask) -> bool:
        """Store a new task, with this replica as its runner. False if the token has `limits.tasks_per_token` open.

        A store that outlives a replica must notice its death, and then publish `StoredTask.lost` for its open tasks.
        One that keeps a file may raise `NotSaved`.
        """

    async def publish(self, task: StoredTask) -> None:
        """Replace an open task, and tell those who follow it. A final task never changes again.

        It is kept for `limits.task_lifetime`. Past `limits.stored_tasks`, the token whose tasks take the most room
        loses its oldest one.
        """

    async def get(self, token_id: str, task_id: str) -> StoredTask | None: ...

    async def find(self, token_id: str, query: Query) -> tuple[list[StoredTask], int]:
        """Return one page of tasks, the latest updated first, and how many match on all pages."""

    def follow(self, token_id: str, task_id: str) -> AsyncGenerator[StoredTask]:
        """Yield the task as it is, and then each update up to the final one. An unknown task yields nothing.

        A reader that is `limits.stream_backlog` behind misses the oldest updates, but never the latest.
        """

    async def answer(self, token_id: str, task_id: str, keys: Collection[str], answers: bytes) -> bool:
        """If the task asks for exactly these keys, publish it as working and send the runner the answers."""

    async def cancel(self, token_id: str, task_id: str) -> None:
        """Send the runner the command to cancel, if the task is open."""

    async def next_command(self, task: StoredTask) -> Command:
        """Wait for a task's next command. Commands are kept in order until the runner takes them."""

    async def take_reads(self, token_id: str, task_id: str) -> tuple[Seen, ...]:
        """Return a final task's reads of shared state. Only the first to ask gets them."""

    async def erase(self, token_ids: Collection[str], trace_id: str | None) -> None:
        """Drop the tasks of these tokens, or of a trace. An open one goes as it ends, once its readers are told."""

    async def sweep(self) -> None: ...

    async def close(self) -> None:
        """Close the store's file, if it has one."""


@dataclass(slots=True, eq=False)
class _Subscriber:
    updates: deque[StoredTask]
    woken: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True)
class _OpenTask:
    task: StoredTask
    commands: asyncio.Queue[Command] = field(default_factory=asyncio.Queue)
    subscribers: set[_Subscriber] = field(default_factory=set)
    is_erased: bool = False


@dataclass(slots=True)
class _TokenTasks:
    """One token's tasks."""

    open: dict[str, _OpenTask] = field(default_factory=dict)
    final: OrderedDict[str, StoredTask] = field(default_factory=OrderedDict)  # The oldest comes first.
    size: int = 0  # This counts the bytes of the final tasks.


def size_of(task: StoredTask) -> int:
    return _OVERHEAD + len(task.message) + len(task.artifact) + _READ * len(task.reads)


class MemoryTasks:
    """A `TaskStore` in the memory of one process."""

    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._by_token: dict[str, _TokenTasks] = {}
        self._size = 0

    def _tasks_of(self, token_id: str) -> _TokenTasks:
        """Return a token's tasks, after dropping those that have expired."""
        tasks = self._by_token.get(token_id) or _TokenTasks()
        oldest = self._clock.now() - self._limits.task_lifetime
        while tasks.final and next(iter(tasks.final.values())).updated <= oldest:
            self._drop_oldest(tasks)
        return tasks

    def _count(self, tasks: _TokenTasks, size: int) -> None:
        tasks.size += size
        self._size += size

    def _drop_oldest(self, tasks: _TokenTasks) -> None:
        self._drop(tasks, next(iter(tasks.final)))

    def _drop(self, tasks: _TokenTasks, task_id: str) -> None:
        self._count(tasks, -size_of(task := tasks.final.pop(task_id)))
        self._on_drop(task)

    def _on_drop(self, task: StoredTask) -> None:
        """A store that has a second copy of its tasks drops that here."""

    def _keep_final(self, task: StoredTask) -> None:
        tasks = self._by_token.setdefault(task.token_id, _TokenTasks())
        tasks.final[task.id] = task
        self._count(tasks, size_of(task))
        while self._size > self._limits.stored_tasks:
            self._drop_oldest(max(self._by_token.values(), key=lambda each: each.size))

    async def open(self, task: StoredTask) -> bool:
        tasks = self._by_token.setdefault(task.token_id, _TokenTasks())
        if len(tasks.open) >= self._limits.tasks_per_token:
            return False
        tasks.open[task.id] = _OpenTask(task)
        return True

    async def publish(self, task: StoredTask) -> None:
        tasks = self._tasks_of(task.token_id)
        if (running := tasks.open.get(task.id)) is None:
            return
        running.task = task
        for subscriber in running.subscribers:
            subscriber.updates.append(task)
            subscriber.woken.set()
        if task.state.is_final:
            del tasks.open[task.id]
            if not running.is_erased:
                self._keep_final(task)

    async def get(self, token_id: str, task_id: str) -> StoredTask | None:
        tasks = self._tasks_of(token_id)
        return tasks.open[task_id].task if task_id in tasks.open else tasks.final.get(task_id)

    async def find(self, token_id: str, query: Query) -> tuple[list[StoredTask], int]:
        tasks = self._tasks_of(token_id)
        found = list(filter(query.matches, [*(each.task for each in tasks.open.values()), *tasks.final.values()]))
        left = [task for task in found if query.before is None or task.place < query.before]
        return nlargest(query.count, left, key=lambda task: task.place), len(found)

    async def follow(self, token_id: str, task_id: str) -> AsyncGenerator[StoredTask]:
        if (running := self._tasks_of(token_id).open.get(task_id)) is None:
            if task := await self.get(token_id, task_id):
                yield task
            return
        running.subscribers.add(subscriber := _Subscriber(deque(maxlen=self._limits.stream_backlog)))
        try:
            yield (task := running.task)
            while not task.state.is_final:
                while not subscriber.updates:
                    subscriber.woken.clear()
                    await subscriber.woken.wait()
                yield (task := subscriber.updates.popleft())
        finally:
            running.subscribers.discard(subscriber)

    async def answer(self, token_id: str, task_id: str, keys: Collection[str], answers: bytes) -> bool:
        running = self._tasks_of(token_id).open.get(task_id)
        if running is None or not keys or set(keys) != set(running.task.asked):
            return False
        await self.publish(replace(running.task, updated=self._clock.now(), state=State.WORKING, message=b"", asked=()))
        running.commands.put_nowait(Command(answers))
        return True

    async def cancel(self, token_id: str, task_id: str) -> None:
        if running := self._tasks_of(token_id).open.get(task_id):
            running.commands.put_nowait(Command())

    async def next_command(self, task: StoredTask) -> Command:
        return await self._by_token[task.token_id].open[task.id].commands.get()

    async def take_reads(self, token_id: str, task_id: str) -> tuple[Seen, ...]:
        tasks = self._tasks_of(token_id)
        if (task := tasks.final.get(task_id)) is None:
            return ()
        tasks.final[task_id] = replace(task, reads=())
        self._count(tasks, -_READ * len(task.reads))
        return task.reads

    async def erase(self, token_ids: Collection[str], trace_id: str | None) -> None:
        def is_covered(task: StoredTask) -> bool:
            return task.token_id in token_ids or task.trace_id == trace_id

        for tasks in self._by_token.values():
            for running in tasks.open.values():
                running.is_erased |= is_covered(running.task)
            for task in list(filter(is_covered, tasks.final.values())):
                self._drop(tasks, task.id)

    async def close(self) -> None:
        """This store keeps no file."""

    async def sweep(self) -> None:
        for token_id in list(self._by_token):
            if not (tasks := self._tasks_of(token_id)).open and not tasks.final:
                del self._by_token[token_id]
