"""Delivering to one sink: take the lease, read a batch, send it, and only then move the cursor."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from swarmgate.audit.signing import Authority
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.sinks import cursors
from swarmgate.sinks.batch import SinkBatch, after
from swarmgate.sinks.cursors import Cursor, Lease
from swarmgate.sinks.transports.base import SinkTransport
from swarmgate.storage.records import Records
from swarmgate.telemetry.posting import Undelivered

log = logging.getLogger(__name__)

_LEASE = 3  # times `export_timeout`. A batch starts only with two left, so it ends well within the lease.


@dataclass(frozen=True)
class SinkContext:
    """What all couriers share."""

    records: Records
    authority: Authority
    clock: Clock
    limits: Limits
    scrub: Callable[[str], str]


class SinkWorker:
    def __init__(self, lease: Lease, carrier: SinkTransport[Any], depot: SinkContext) -> None:
        self._lease, self._carrier, self._depot = lease, carrier, depot
        self._records, self._clock, self._limits = depot.records, depot.clock, depot.limits
        self._stopping = asyncio.Event()
        self._failing = False

    async def run(self) -> None:
        """Until `stop`, after which a sink that works gets what is left."""
        try:
            while True:
                is_last = self._stopping.is_set()
                pause = await self._turn()
                if pause and not is_last:
                    await self._rest(pause)
                if (pause and is_last) or (self._failing and self._stopping.is_set()):
                    break
            with suppress(SwarmgateError):  # it lapses by itself
                await self._records.write(self._lease.release)
        finally:
            self._carrier.close()

    def stop(self) -> None:
        self._stopping.set()

    async def _rest(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with self._clock.timeout(seconds):
                await self._stopping.wait()

    async def _turn(self) -> float:
        """Returns the time to wait before the next."""
        try:
            if (cursor := await self._claim()) is None or (batch := await self._next(cursor)) is None:
                return self._limits.export_interval
            try:
                await self._send(batch)
            except SwarmgateError as error:
                return await self._failed(cursor, error)
            await self._records.write(partial(self._lease.advance, batch=batch, until=self._lease_end()))
        except Exception as error:
            if not self._failing:
                trace = not isinstance(error, SwarmgateError)
                log.error("The sink %s is held up: %s", self._lease.name, error, exc_info=trace)
            self._failing = True
            return self._limits.export_timeout
        if self._failing:
            log.info("The sink %s takes records again.", self._lease.name)
        self._failing = False
        return 0.0 if batch.is_full else self._limits.export_interval

    def _lease_end(self) -> float:
        return self._clock.now() + _LEASE * self._limits.export_timeout

    async def _claim(self) -> Cursor | None:
        """The cursor, if there is work and it falls to this replica. An idle sink writes nothing."""
        lease = self._lease
        cursor, last = await self._records.read(
            lambda each: (cursors.read(each, lease.name), cursors.last_record(each))
        )
        now = self._clock.now()
        if cursor.position >= last or not lease.is_open(cursor, now):
            return None
        if cursor.holder == lease.holder and cursor.until > self._lease_end() - self._limits.export_timeout:
            return cursor
        return await self._records.write(lambda each: lease.take(each, self._clock.now(), self._lease_end()))

    async def _next(self, cursor: Cursor) -> SinkBatch | None:
        authority, now = self._depot.authority, self._clock.now()
        return await self._records.read(lambda each: after(each, cursor.position, cursor.heads, authority, now))

    async def _send(self, batch: SinkBatch) -> None:
        try:
            async with self._clock.timeout(self._limits.export_timeout):
                await self._carrier.send(batch)
        except TimeoutError:
            raise Undelivered("it did not take a batch in time (limits.export_timeout)") from None

    async def _failed(self, cursor: Cursor, error: SwarmgateError) -> float:
        """The breaker. Whatever the cause, the batch is kept: skipping it would leave a hole in the chain."""
        reason, limits = self._depot.scrub(str(error)), self._limits
        if not self._failing or reason != cursor.error:
            log.warning("The sink %s fails, and will catch up once it works: %s.", self._lease.name, reason)
        self._failing = True
        asked = error.retry_after if isinstance(error, Undelivered) else 0.0
        pause = min(max(limits.pause_min * 2.0 ** min(cursor.failures, 32), asked), limits.pause_max)
        await self._records.write(partial(self._lease.fail, error=reason, retry_at=self._clock.now() + pause))
        return pause
