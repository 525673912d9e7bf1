"""Follows the record for one destination: takes the lease, reads a batch, sends it, and then advances the cursor."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from swarmgate.audit.signing import Authority
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.sinks import cursors
from swarmgate.sinks.batch import SinkBatch, read_batch
from swarmgate.sinks.cursors import Batch, Cursor, Lease
from swarmgate.sinks.transports.base import SinkTransport
from swarmgate.storage.records import Records
from swarmgate.tasks import Tasks
from swarmgate.telemetry.posting import Undelivered

log = logging.getLogger(__name__)

B = TypeVar("B", bound=Batch)

# A lease lasts this many times `export_timeout`. A batch starts only with two left, so it ends well within the lease.
_LEASE_TIMEOUTS = 3


@dataclass(frozen=True)
class SinkContext:
    """The dependencies that all sink workers share."""

    records: Records
    authority: Authority
    clock: Clock
    limits: Limits
    scrub: Callable[[str], str]


class CursorWorker(ABC, Generic[B]):
    """The loop, the lease and the retries. A subclass says what a batch is and where it goes."""

    title: str  # The log calls the destination by this.

    def __init__(self, lease: Lease, context: SinkContext) -> None:
        self._lease, self._context = lease, context
        self._records, self._clock, self._limits = context.records, context.clock, context.limits
        self._stopping = asyncio.Event()
        self._failing = False

    @abstractmethod
    async def _read_next(self, cursor: Cursor) -> B | None:
        """Return the batch that follows the cursor, or None if there is nothing to deliver yet."""

    @abstractmethod
    async def _send(self, batch: B) -> None:
        """Deliver a batch, or raise `SwarmgateError`."""

    @abstractmethod
    def _close(self) -> None:
        """Free what sending needed, without blocking."""

    async def run(self) -> None:
        """Deliver batches until `stop` is called. A working sink then still gets the remaining records."""
        try:
            while True:
                is_last = self._stopping.is_set()
                pause = await self._deliver_next()
                if pause and not is_last:
                    await self._sleep(pause)
                if (pause and is_last) or (self._failing and self._stopping.is_set()):
                    break
            with suppress(SwarmgateError):  # The lease then expires by itself.
                await self._records.write(self._lease.release)
        finally:
            self._close()

    def stop(self) -> None:
        self._stopping.set()

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with self._clock.timeout(seconds):
                await self._stopping.wait()

    async def _deliver_next(self) -> float:
        """Deliver one batch if there is one, and return the seconds to wait before the next attempt."""
        try:
            if (cursor := await self._claim()) is None or (batch := await self._read_next(cursor)) is None:
                return self._limits.export_interval
            try:
                await self._send_in_time(batch)
            except SwarmgateError as error:
                return await self._back_off(cursor, error)
            await self._records.write(partial(self._lease.advance, batch=batch, until=self._lease_end()))
        except Exception as error:
            if not self._failing:
                trace = not isinstance(error, SwarmgateError)
                log.error("%s is held up: %s", self.title, error, exc_info=trace)
            self._failing = True
            return self._limits.export_timeout
        if self._failing:
            log.info("%s takes records again.", self.title)
        self._failing = False
        return 0.0 if batch.is_full else self._limits.export_interval

    def _lease_end(self) -> float:
        return self._clock.now() + _LEASE_TIMEOUTS * self._limits.export_timeout

    async def _claim(self) -> Cursor | None:
        """Return the cursor if there is work and this replica has the lease. An idle sink causes no database write."""
        lease = self._lease
        cursor, last = await self._records.read(
            lambda each: (cursors.read(each, lease.name), cursors.last_record(each))
        )
        if cursor.is_stopped:
            raise SwarmgateError(cursors.STOPPED)
        now = self._clock.now()
        if cursor.position >= last or not lease.is_open(cursor, now):
            return None
        if cursor.holder == lease.holder and cursor.until > self._lease_end() - self._limits.export_timeout:
            return cursor
        return await self._records.write(lambda each: lease.take(each, self._clock.now(), self._lease_end()))

    async def _send_in_time(self, batch: B) -> None:
        try:
            async with self._clock.timeout(self._limits.export_timeout):
                await self._send(batch)
        except TimeoutError:
            raise Undelivered("it did not take a batch in time (limits.export_timeout)") from None

    async def _back_off(self, cursor: Cursor, error: SwarmgateError) -> float:
        """Note a failure and return the pause. The batch is always kept, since skipping it would break the chain."""
        reason, limits = self._context.scrub(str(error)), self._limits
        if not self._failing or reason != cursor.error:
            log.warning("%s fails, and will catch up once it works: %s.", self.title, reason)
        self._failing = True
        asked = error.retry_after if isinstance(error, Undelivered) else 0.0
        pause = min(max(limits.pause_min * 2.0 ** min(cursor.failures, 32), asked), limits.pause_max)
        await self._records.write(partial(self._lease.fail, error=reason, retry_at=self._clock.now() + pause))
        return pause


class SinkWorker(CursorWorker[SinkBatch]):
    def __init__(self, lease: Lease, transport: SinkTransport[Any], context: SinkContext) -> None:
        super().__init__(lease, context)
        self.title, self._transport = f"The sink {lease.name}", transport

    async def _read_next(self, cursor: Cursor) -> SinkBatch | None:
        authority, now = self._context.authority, self._clock.now()
        return await self._records.read(lambda each: read_batch(each, cursor.position, cursor.heads, authority, now))

    async def _send(self, batch: SinkBatch) -> None:
        await self._transport.send(batch)

    def _close(self) -> None:
        self._transport.close()


async def finish(workers: Iterable[CursorWorker[Any]], tasks: Tasks, context: SinkContext) -> None:
    """Give the workers `limits.export_on_stop` to deliver what is left, and then cancel their tasks."""
    for worker in workers:
        worker.stop()
    with suppress(TimeoutError):
        async with context.clock.timeout(context.limits.export_on_stop):
            await tasks.wait()
    await tasks.cancel()
