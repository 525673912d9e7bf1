"""Runs a worker for each service under `notify`, and starts and stops workers as the configuration changes."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from swarmgate.config.models import Config
from swarmgate.config.notify import NotifyTarget
from swarmgate.errors import SwarmgateError
from swarmgate.notify.events import Event, EventBatch, read_events
from swarmgate.notify.messages import Composer, Message, sample
from swarmgate.notify.service import Service
from swarmgate.protocol.jsonrpc import Json
from swarmgate.sinks import cursors
from swarmgate.sinks.cursors import Cursor, Lease
from swarmgate.sinks.worker import CursorWorker, SinkContext, finish
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

Compose = Callable[[list[Event]], Awaitable[Message | None]]

_PREFIX = "notify:"  # A sink's name has no colon, so these cursors can share the sinks' table.


def _cursor_name(target: NotifyTarget) -> str:
    """A service keeps its cursor when the list is reordered, when its events change and when its secret does."""
    return _PREFIX + hashlib.sha256(target.url.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ServiceStatus:
    service: str
    state: Literal["ok", "failing", "unusable"]
    error: str | None


class NotifyWorker(CursorWorker[EventBatch]):
    def __init__(
        self, lease: Lease, target: NotifyTarget, service: Service, compose: Compose, context: SinkContext
    ) -> None:
        super().__init__(lease, context)
        self.target, self._service, self._compose = target, service, compose

    async def _claim(self) -> Cursor | None:
        """A new service starts at the end of the record, so that it is not told of the past."""
        name = self._lease.name
        if not await self._records.read(partial(cursors.exists, name=name)):
            await self._records.write(partial(cursors.start_at_end, name=name))
        return await super()._claim()

    async def _read_next(self, cursor: Cursor) -> EventBatch | None:
        """The first event of a burst waits for `limits.notify_delay`, and takes those that follow along."""
        now, limits = self._clock.now(), self._limits
        batch = await self._records.read(lambda each: read_events(each, cursor.position, self.target.events, now))
        events = [each for each in batch.events if now - each.time < limits.notify_lifetime]
        if events and now - events[0].time < limits.notify_delay and not self._stopping.is_set():
            return None
        return replace(batch, events=events, given_up=len(batch.events) - len(events))

    async def _send(self, batch: EventBatch) -> None:
        if message := await self._compose(batch.events):
            await self._service.send(message, self._limits.export_timeout)
        if batch.given_up:
            log.warning("%s was not told of %d events in time (limits.notify_lifetime).", self.title, batch.given_up)

    def _close(self) -> None:
        self._service.close()


class Messenger:
    def __init__(self, config: Config, composer: Composer, fill: Callable[[str], str], context: SinkContext) -> None:
        self._composer, self._fill = composer, fill
        self._config, self._context = config, context
        self._holder = cursors.holder_for(config)
        self._running: dict[str, tuple[NotifyWorker, asyncio.Task[None]]] = {}
        self._tasks = Tasks()
        self._served_at: str | None = None  # It is set only while the gateway serves.

    @property
    def address(self) -> str | None:
        """The gateway's address, for links to the console."""
        return self._config.public_url or self._served_at

    async def _compose(self, events: list[Event]) -> Message | None:
        return await self._composer.compose(events, self.address)

    def start(self, url: str) -> None:
        self._served_at = url
        self.configure(self._config)

    def configure(self, config: Config) -> None:
        self._config = config
        if self._served_at is None:
            return
        wanted = {_cursor_name(target): target for target in config.notify}
        for name in self._running.keys() - wanted.keys():
            self._running.pop(name)[1].cancel()
        for number, (name, target) in enumerate(wanted.items()):
            if name not in self._running:
                service = Service(target.url, self._fill)
                worker = NotifyWorker(Lease(name, self._holder), target, service, self._compose, self._context)
                self._running[name] = worker, self._tasks.spawn(worker.run())
            worker = self._running[name][0]
            worker.target, worker.title = target, f"The service notify[{number}]"
        self._tasks.spawn(self._forget_removed())

    async def _forget_removed(self) -> None:
        """Delete the cursors of removed services, so that one which comes back is not told of the time between."""
        records = self._context.records
        with suppress(SwarmgateError):  # The next start or reload tries again.
            for name in await records.read(partial(cursors.names, prefix=_PREFIX)):
                if name not in map(_cursor_name, self._config.notify):
                    await records.write(partial(cursors.remove, name=name))

    async def close(self) -> None:
        self._served_at = None
        await finish([worker for worker, _ in self._running.values()], self._tasks, self._context)

    async def status(self) -> list[ServiceStatus]:
        """Say of each service whether it can be used, and whether any replica's last attempt failed."""
        return [await self._status(f"notify[{number}]", each) for number, each in enumerate(self._config.notify)]

    async def _status(self, name: str, target: NotifyTarget) -> ServiceStatus:
        service = Service(target.url, self._fill)
        try:
            await service.check()
        except SwarmgateError as error:
            return ServiceStatus(name, "unusable", self._context.scrub(str(error)))
        finally:
            service.close()
        cursor = await self._context.records.read(partial(cursors.read, name=_cursor_name(target)))
        return ServiceStatus(name, "failing" if cursor.error else "ok", cursor.error or None)

    async def test(self) -> list[Json]:
        """Send a sample to every service at once, and return how each fared."""
        return await asyncio.gather(*(self._test(*each) for each in enumerate(self._config.notify)))

    async def _test(self, number: int, target: NotifyTarget) -> Json:
        service, error = Service(target.url, self._fill), None
        try:
            await service.send(sample(target.events, self.address), self._context.limits.export_timeout)
        except SwarmgateError as failure:
            error = self._context.scrub(str(failure))
        finally:
            service.close()
        return {"service": f"notify[{number}]", "events": list(target.events), "error": error}
