"""A replica's audit writer. Each batch goes to the stream or, failing that, to the spool without its intents.

An intent is refused rather than spooled, because no other process could close it if this replica were lost.

A batch that a standby of Redis has not confirmed is also copied to the spool, intents included, before it counts as
durable. The copy is dropped once the batch is sealed, or sent again if Redis has failed over by then.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from swarmgate.audit.entry import INTENT, Encoded
from swarmgate.audit.fleet.batch import Codec, StreamBatch, StreamEvent
from swarmgate.audit.fleet.spool import Spool
from swarmgate.audit.fleet.stream import Added, AuditStream, PrimaryChanged
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.storage.redis import StoreUnavailable

log = logging.getLogger(__name__)

_FULL = (
    "The audit stream is full (limits.audit_backlog), as the sealer is behind or PostgreSQL is down. "
    "It also takes nothing while the master key is rotated."
)


class StreamAuditWriter:
    def __init__(self, stream: AuditStream, spool: Spool, codec: Codec, clock: Clock, limits: Limits) -> None:
        self._stream = stream
        self.spool = spool
        self._codec = codec
        self._clock = clock
        self._limits = limits
        self._lock = asyncio.Lock()
        self._last_number = 0  # No batch with a higher number can exist anywhere.
        self._running: set[str] = set()  # These calls have an intent and no outcome yet.
        self._ended_since_roll_call = False
        # Batches that a standby has not confirmed stay in the spool as copies. For each group that was sent together,
        # this maps its last row in the spool to its place in the stream.
        self.copies: dict[int, Added] = {}
        self._full = False  # The next heartbeat resets this, so that a full stream is not tried for every call.

    @property
    def obstacle(self) -> str | None:
        """The reason why batches go to the spool, or None if they go to the stream."""
        link = self._stream.link
        if link.failure:
            return f"Redis at {link.address} is unavailable: {link.failure}"
        return _FULL if self._full else None

    async def commit(self, entries: Sequence[Encoded]) -> str | None:
        events = [StreamEvent.of(*each) for each in entries]
        async with self._lock:
            for event in events:
                if event.call_id and event.event == INTENT:
                    self._running.add(event.call_id)
                elif event.call_id:
                    self._running.discard(event.call_id)
                    self._ended_since_roll_call = True
            return await self._send(events)

    async def _send(self, events: list[StreamEvent], running: list[str] | None = None) -> str | None:
        await self._drain()
        batch, in_doubt = (
            StreamBatch(self._stream.source, self._last_number + 1, self._clock.now(), events, running),
            False,
        )
        if not self.spool.size and not self.obstacle:
            try:
                if added := await self._add([packed := self._codec.pack(batch)]):
                    self._last_number = batch.number
                    if not added.is_replicated:
                        self.copies[await self.spool.add_copy(packed)] = added
                    return None
            except PrimaryChanged:
                await self._rewind()
                return await self._send(events, running)
            # The batch may have arrived, so its number is used up and the spool must hold a batch with that number.
            except StoreUnavailable:
                self._last_number, in_doubt = batch.number, True
        obstacle = self.obstacle or "The audit stream was out of reach."
        kept = [event for event in events if event.event != INTENT]
        if kept or in_doubt:
            if self.spool.size >= self._limits.audit_spool:
                raise SwarmgateError(f"This replica's spool is full (limits.audit_spool). {obstacle}")
            if not self.spool.size:
                log.warning("Audit events go to the spool, and calls that are not queries are refused. %s", obstacle)
            # The number is used up even if spooling fails, since that write may have landed too.
            self._last_number = batch.number
            await self.spool.add(self._codec.pack(replace(batch, events=kept)))
        return obstacle

    async def _add(self, batches: list[bytes]) -> Added | None:
        added = await self._stream.add(batches, after=next(reversed(self.copies.values()), None))
        self._full = not added
        return added

    async def _rewind(self) -> None:
        await self.spool.rewind()
        self.copies.clear()

    async def _drop_sealed_copies(self) -> None:
        try:
            if sealed := list(self.copies)[: await self._stream.count_sealed(list(self.copies.values()))]:
                await self.spool.drop_through(sealed[-1])
                for row in sealed:
                    del self.copies[row]
        except PrimaryChanged:
            await self._rewind()

    async def _drain(self) -> None:
        with suppress(StoreUnavailable):
            while self.spool.size and not self.obstacle:
                oldest = await self.spool.oldest()
                try:
                    added = await self._add(list(oldest.values()))
                except PrimaryChanged:
                    await self._rewind()
                    continue
                if not added:
                    break
                if added.is_replicated:  # A standby that has these batches has all the earlier ones too.
                    await self.spool.drop_through(max(oldest))
                    self.copies.clear()
                else:
                    await self.spool.keep_through(max(oldest))
                    self.copies[max(oldest)] = added
                if not self.spool.size:
                    log.info("The audit spool has drained.")

    async def drain(self) -> None:
        async with self._lock:
            self._full = False
            if self.copies:
                with suppress(StoreUnavailable):
                    await self._drop_sealed_copies()
            await self._drain()

    async def maintain(self) -> None:
        """Send heartbeats, drain the spool, and send roll calls, which close the intents whose outcomes were lost."""
        roll_call = self._clock.monotonic() + self._stream.lease
        while True:
            self._stream.heartbeat()
            try:
                await self.drain()
                if self._ended_since_roll_call and not self.obstacle and self._clock.monotonic() >= roll_call:
                    roll_call = self._clock.monotonic() + self._stream.lease
                    async with self._lock:
                        self._ended_since_roll_call = await self._send([], list(self._running)) is not None
            except Exception as error:
                log.error("Audit events cannot be sent on. %s", error)
            await asyncio.sleep(self._stream.heartbeat_interval)

    async def stop(self, maintenance: asyncio.Task[None]) -> None:
        async with self._lock:  # The lock keeps the cancellation from falling between sending a batch and counting it.
            maintenance.cancel()
        await asyncio.wait([maintenance])
        await self.drain()
        if self.spool.size:
            log.error("Audit events wait in the data folder's spool. They are sent when the folder is next used.")
