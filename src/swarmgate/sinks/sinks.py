"""Runs a worker for each configured sink, and starts and stops workers as the configuration changes."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any, Literal

from sqlalchemy import Connection

from swarmgate.config.models import Config
from swarmgate.config.sinks import SinkConfig
from swarmgate.errors import SwarmgateError
from swarmgate.sinks import cursors, transports
from swarmgate.sinks.transports.base import SinkTransport
from swarmgate.sinks.worker import SinkContext, SinkWorker, finish
from swarmgate.tasks import Tasks
from swarmgate.telemetry.posting import Poster


@dataclass(frozen=True)
class SinkStatus:
    name: str
    kind: str
    state: Literal["ok", "failing", "unusable"]  # `failing` describes the last attempt, and `unusable` the settings.
    behind: int  # This counts the records not yet delivered.
    delivered: float | None  # This is when the sink last accepted a batch.
    failures: int
    error: str | None
    retry_at: float | None


class Sinks:
    def __init__(self, config: Config, poster: Poster, context: SinkContext) -> None:
        self._config, self._poster, self._context = config, poster, context
        self._holder = cursors.holder_for(config)
        self._running: dict[str, tuple[SinkTransport[Any], SinkWorker, asyncio.Task[None]]] = {}
        self._tasks = Tasks()
        self._started = False

    def start(self) -> None:
        self._started = True
        self.configure(self._config)

    def configure(self, config: Config) -> None:
        self._config = config
        wanted = self._config.audit.sinks if self._started else {}
        for name, (transport, _, task) in list(self._running.items()):
            transport.config = config
            if wanted.get(name) != transport.sink:
                task.cancel()
                del self._running[name]
        for name in wanted.keys() - self._running.keys():
            transport = transports.build(wanted[name], self._config, self._poster)
            worker = SinkWorker(cursors.Lease(name, self._holder), transport, self._context)
            self._running[name] = transport, worker, self._tasks.spawn(worker.run())

    async def close(self) -> None:
        self._started = False
        await finish([worker for _, worker, _ in self._running.values()], self._tasks, self._context)

    async def status(self) -> list[SinkStatus]:
        """Return each sink's status from the database, so every replica and command sees the same.

        No sink is contacted.
        """
        if not (sinks := dict(self._config.audit.sinks)):
            return []

        def read(connection: Connection) -> tuple[int, dict[str, cursors.Cursor]]:
            return cursors.last_record(connection), {name: cursors.read(connection, name) for name in sinks}

        last, found = await self._context.records.read(read)
        return [self._status(name, sink, found[name], last) for name, sink in sinks.items()]

    def _status(self, name: str, sink: SinkConfig, cursor: cursors.Cursor, last: int) -> SinkStatus:
        error, behind = cursor.error, max(0, last - cursor.position)
        if cursor.position > last:
            error = f"it has {cursor.position:,} records, but only {last:,} are stored; run: swarmgate audit verify"
        retry_at = cursor.until if cursor.error and cursor.until else None
        found = SinkStatus(
            name, sink.kind, "failing" if error else "ok", behind, cursor.delivered, cursor.failures, error, retry_at
        )
        if cursor.is_stopped:
            return replace(found, state="unusable", error=cursors.STOPPED)
        try:
            transports.check(sink, self._config, self._poster)
        except SwarmgateError as fault:
            return replace(found, state="unusable", error=self._context.scrub(str(fault)))
        return found
