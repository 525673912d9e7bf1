"""A courier for each sink of the configuration, kept in step with it."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import Connection

from swarmgate.config.models import Config
from swarmgate.config.sinks import SinkConfig
from swarmgate.errors import SwarmgateError
from swarmgate.sinks import cursors
from swarmgate.sinks import transports as carriers
from swarmgate.sinks.worker import SinkContext, SinkWorker
from swarmgate.tasks import Tasks
from swarmgate.telemetry.posting import Poster


@dataclass(frozen=True)
class SinkStatus:
    name: str
    kind: str
    state: Literal["ok", "failing", "unusable"]  # `failing` is from the last attempt, and `unusable` from the settings
    behind: int  # records
    delivered: float | None  # when it last took a batch
    failures: int
    error: str | None
    retry_at: float | None


class Sinks:
    def __init__(self, config: Config, poster: Poster, depot: SinkContext) -> None:
        self._config, self._poster, self._depot = config, poster, depot
        # One process at a time owns a data folder, so there a new one need not wait out the last one's lease.
        self._holder = os.urandom(8).hex() if config.database else "embedded"
        self._running: dict[str, tuple[SinkConfig, SinkWorker, asyncio.Task[None]]] = {}
        self._tasks = Tasks()
        self._started = False

    def start(self) -> None:
        self._started = True
        self.configure()

    def configure(self) -> None:
        wanted = self._config.audit.sinks if self._started else {}
        for name, (sink, _, task) in list(self._running.items()):
            if wanted.get(name) != sink:
                task.cancel()
                del self._running[name]
        for name in wanted.keys() - self._running.keys():
            carrier = carriers.build(wanted[name], self._config, self._poster)
            courier = SinkWorker(cursors.Lease(name, self._holder), carrier, self._depot)
            self._running[name] = wanted[name], courier, self._tasks.spawn(courier.run())

    async def close(self) -> None:
        self._started = False
        for _, courier, _ in self._running.values():
            courier.stop()
        with suppress(TimeoutError):
            async with self._depot.clock.timeout(self._depot.limits.export_on_stop):
                await self._tasks.wait()
        await self._tasks.cancel()

    async def status(self) -> list[SinkStatus]:
        """From the records, so it is the same on every replica, and in a command. It contacts no sink."""
        if not (sinks := dict(self._config.audit.sinks)):
            return []

        def read(connection: Connection) -> tuple[int, dict[str, cursors.Cursor]]:
            return cursors.last_record(connection), {name: cursors.read(connection, name) for name in sinks}

        last, found = await self._depot.records.read(read)
        return [self._status(name, sink, found[name], last) for name, sink in sinks.items()]

    def _status(self, name: str, sink: SinkConfig, cursor: cursors.Cursor, last: int) -> SinkStatus:
        error, behind = cursor.error, max(0, last - cursor.position)
        if cursor.position > last:
            error = f"it has {cursor.position:,} records, but only {last:,} are stored; run: swarmgate audit verify"
        retry_at = cursor.until if cursor.error and cursor.until else None
        found = SinkStatus(
            name, sink.kind, "failing" if error else "ok", behind, cursor.delivered, cursor.failures, error, retry_at
        )
        try:
            carriers.check(sink, self._config, self._poster)
        except SwarmgateError as fault:
            return replace(found, state="unusable", error=self._depot.scrub(str(fault)))
        return found
