"""Stores A2A tasks in Redis, for a whole fleet. `tasks.lua` describes the keys."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from swarmgate.a2a_tasks.store import Command, Query, StoredTask, size_of
from swarmgate.config.limits import Limits
from swarmgate.pipeline.call import Seen
from swarmgate.protocol.a2a import State
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.notifier import WAITING, Notifier
from swarmgate.storage.redis.script import Script, key_hash, micros

_SCRIPT = Script(__package__, "tasks", uses=("leases", "shares"))


def _task(row: Any) -> StoredTask:
    task, updated, since = msgspec.msgpack.decode(row[0], type=StoredTask), int(row[1]) / 1e6, row[2]
    if since == b"answered":
        return replace(task, updated=updated, state=State.WORKING, message=b"", asked=())
    if since == b"taken":
        return replace(task, reads=())
    return task.lost(updated) if since == b"lost" else task


def _name(token_id: str, task_id: str) -> str:
    return f"{key_hash(token_id)}:{task_id}"


class RedisTasks:
    """A `TaskStore` that all replicas share."""

    def __init__(self, link: RedisLink, notifier: Notifier, limits: Limits) -> None:
        self._link = link
        self._notifier = notifier
        self._limits = limits
        self._running: dict[str, int] = {}  # This counts the commands that each of this replica's open tasks has had.

    @property
    def _rules(self) -> dict[str, int]:
        """The limits for the script. They are read each time, as a reload can change them."""
        limits = self._limits
        return {
            "per_token": limits.tasks_per_token,
            "room": limits.stored_tasks,
            "backlog": limits.stream_backlog,
            "lifetime": micros(limits.task_lifetime),
            "lease": micros(limits.replica_lease),
        }

    def _run(self, operation: str, token_id: str, *arguments: object, **options: Any) -> asyncio.Future[Any]:
        return self._link.run(_SCRIPT, operation, key_hash(token_id), *arguments, self._rules, **options)

    def renew(self) -> None:
        """Extend the leases of this replica's open tasks, so that they are not taken for lost."""
        self._link.run(_SCRIPT, "renew", list(self._running), State.FAILED.name, self._rules, urgent=False)

    def _store(self, operation: str, task: StoredTask, owed: bool = False) -> asyncio.Future[Any]:
        found_by = {
            "updated": micros(task.updated),
            "is_final": task.state.is_final,
            "context": key_hash(task.context_id),
            "state": task.state.name,
            "asked": key_hash(*sorted(set(task.asked))),
            "size": size_of(task),
            "trace": task.trace_id,
        }
        values = [msgspec.msgpack.encode(task)]
        send = self._link.run_or_defer if owed else self._link.run
        return send(_SCRIPT, operation, key_hash(task.token_id), task.id, found_by, self._rules, values=values)

    async def open(self, task: StoredTask) -> bool:
        if opened := await self._store("open", task):
            self._running[_name(task.token_id, task.id)] = 0
        return bool(opened)

    async def publish(self, task: StoredTask) -> None:
        if task.state.is_final:
            self._running.pop(_name(task.token_id, task.id), None)
        with suppress(StoreUnavailable):  # Progress may be lost in an outage, but a question or the end is sent later.
            await self._store("publish", task, owed=task.state.is_final or bool(task.asked))

    async def get(self, token_id: str, task_id: str) -> StoredTask | None:
        row = await self._run("get", token_id, task_id)
        return _task(row) if row else None

    async def find(self, token_id: str, query: Query) -> tuple[list[StoredTask], int]:
        context = "" if query.context_id is None else key_hash(query.context_id)
        state = "" if query.state is None else query.state.name
        # It stays a float, because the client may send a number of any size.
        before = round(query.before[0] * 1e6, 0) if query.before else False
        place = round(query.since * 1e6, 0), before, query.before[1] if query.before else ""
        rows, matching = await self._run("find", token_id, context, state, *place, query.count)
        return [_task(row) for row in rows], matching

    async def _wait(self, topic: str, operation: str, token_id: str, task_id: str, count: int) -> Any:
        """Wait for a task to get an update or a command. The wait outlasts a Redis outage, as the task does."""

        async def ask(is_last: bool = False) -> Any:
            try:
                return await self._run(operation, token_id, task_id, count)
            except StoreUnavailable:
                return WAITING

        return await self._notifier.wait(f"{topic}:{_name(token_id, task_id)}", None, ask, ask)

    async def follow(self, token_id: str, task_id: str) -> AsyncGenerator[StoredTask]:
        row = await self._run("follow", token_id, task_id)
        rows = [row] if row else []
        while rows:
            for row in rows:
                yield (task := _task(row))
            if task.state.is_final:
                return
            rows = await self._wait("task", "updates", token_id, task_id, int(row[3]))

    async def answer(self, token_id: str, task_id: str, keys: Collection[str], answers: bytes) -> bool:
        asked = key_hash(*sorted(set(keys)))
        return bool(keys and await self._run("answer", token_id, task_id, asked, State.WORKING.name, values=[answers]))

    async def cancel(self, token_id: str, task_id: str) -> None:
        await self._run("cancel", token_id, task_id)

    async def next_command(self, task: StoredTask) -> Command:
        name = _name(task.token_id, task.id)
        (answers,) = await self._wait("command", "command", task.token_id, task.id, self._running.get(name, 0))
        if name in self._running:
            self._running[name] += 1
        return Command(answers or None)

    async def take_reads(self, token_id: str, task_id: str) -> tuple[Seen, ...]:
        row = await self._run("take_reads", token_id, task_id)
        return _task(row).reads if row else ()

    async def erase(self, token_ids: Collection[str], trace_id: str | None) -> None:
        await self._link.run(_SCRIPT, "erase", [key_hash(each) for each in token_ids], trace_id or False, self._rules)

    async def restore(self, tasks: Iterable[StoredTask]) -> None:
        """Take over a single gateway's final tasks."""
        for task in tasks:
            await self._store("restore", task)

    async def close(self) -> None:
        """The link is closed by its owner."""

    async def sweep(self) -> None:
        with suppress(StoreUnavailable):
            await self._link.run(_SCRIPT, "sweep", self._rules)
