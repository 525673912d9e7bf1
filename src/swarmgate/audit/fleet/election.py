"""Elects one process as the fleet's sealer, and seals the stream while this process is elected.

The lease only keeps candidates from competing. `SealerTerm` keeps the chains correct, whoever holds the lease.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress

from swarmgate.audit.fleet.batch import Codec, StreamBatch
from swarmgate.audit.fleet.stream import READ_BATCHES, AuditStream, Item
from swarmgate.audit.fleet.term import Replaced, SealerTerm
from swarmgate.audit.sealer import Sealer
from swarmgate.clock import Clock
from swarmgate.storage.records import Records

log = logging.getLogger(__name__)

_MAX_EVENTS, _MAX_BYTES = 256, 4 * 2**20  # One transaction is kept small, since signing holds up this replica's calls.
_LINGER_SECONDS = 0.025  # Batches gather for this long, since a transaction costs as much as dozens of records.


class SealerElection:
    def __init__(
        self, stream: AuditStream, records: Records, sealer: Sealer, codec: Codec, clock: Clock, dedicated: bool
    ) -> None:
        self._stream = stream
        self._records = records
        self._sealer = sealer
        self._codec = codec
        self._clock = clock
        self._dedicated = dedicated
        self.elected = False
        self.failure: str | None = None  # This says why the last attempt to seal failed here.

    async def run(self) -> None:
        while True:
            try:
                if self.failure:  # A process that cannot reach the database must not keep the lease from one that can.
                    await self._records.read(lambda connection: None)
                if await self._stream.take_lease(self._dedicated):
                    with suppress(Replaced):
                        await self._serve()
                self.failure = None
            except Exception as error:
                if self.failure is None and not self._stream.is_rotating:
                    log.error("Audit events cannot be sealed here for now. %s", error)
                self.failure = str(error)
                await self._stream.resign()
            finally:
                self.elected = False
            await asyncio.sleep(self._stream.heartbeat_interval)

    async def _serve(self) -> None:
        stream, term = self._stream, SealerTerm(self._records, self._sealer)
        await term.begin()
        log.info("This process now seals the audit events.")
        waiting: deque[Item] = deque()
        sealed: list[Item] = []
        behind, next_sweep = True, self._clock.monotonic() + stream.lease
        while held := await stream.take_lease(self._dedicated, sealed, urgent=behind):
            self.elected = True
            if not held.renewed:  # Redis was down or emptied, so sources need time to show that they are alive.
                next_sweep = self._clock.monotonic() + stream.lease
            await term.follow(held.epoch)
            read_all = False
            if not waiting:
                waiting += await stream.read()
                read_all = len(waiting) < READ_BATCHES
            sealed, batches = self._take(waiting)
            if batches:
                await term.seal(batches)
                if (last := batches[-1]) and last.running is not None:
                    await term.close_absent(last)
            self.failure, behind = None, bool(waiting) or not read_all
            if not behind and self._clock.monotonic() >= next_sweep:  # All that dead sources sent is sealed by now.
                await term.close_dead(alive := held.alive | {batch.source for batch in batches if batch})
                await term.note_silence(alive)
                next_sweep = self._clock.monotonic() + stream.lease / 2
            if not behind:
                await asyncio.sleep(_LINGER_SECONDS)

    def _take(self, waiting: deque[Item]) -> tuple[list[Item], list[StreamBatch | None]]:
        """Take the batches for one transaction. A roll call ends it, since it covers only the batches before it."""
        items: list[Item] = []
        batches: list[StreamBatch | None] = []
        events = size = 0
        while waiting and events < _MAX_EVENTS and size < _MAX_BYTES:
            items.append(item := waiting.popleft())
            batches.append(batch := self._codec.unpack(item[1]))
            if batch and batch.running is not None:
                break
            events, size = events + (len(batch.events) if batch else 1), size + len(item[1])
        return items, batches
