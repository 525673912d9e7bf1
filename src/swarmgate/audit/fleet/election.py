"""Standing for election as the sealer, and sealing the stream while elected.

The lease only keeps candidates from getting in each other's way. That the chains stay right is up to `SealerTerm`.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress

from swarmgate.audit.fleet.batch import Codec, StreamBatch
from swarmgate.audit.fleet.stream import READ, AuditStream, Item
from swarmgate.audit.fleet.term import Replaced, SealerTerm
from swarmgate.audit.sealer import Sealer
from swarmgate.clock import Clock
from swarmgate.storage.records import Records

log = logging.getLogger(__name__)

_EVENTS, _BYTES = 256, 4 * 2**20  # to a transaction, since signing holds up this replica's calls
_LINGER = 0.025  # seconds for batches to gather, as a transaction costs as much as dozens of records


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
        self.failure: str | None = None  # why this process could not seal, the last time that it tried

    async def run(self) -> None:
        while True:
            try:
                if self.failure:  # one that cannot reach the database must not keep the lease from one that can
                    await self._records.read(lambda connection: None)
                if await self._stream.turn(self._dedicated):
                    with suppress(Replaced):
                        await self._serve()
                self.failure = None
            except Exception as error:
                if self.failure is None:
                    log.error("Audit events cannot be sealed here for now. %s", error)
                self.failure = str(error)
                await self._stream.resign()
            finally:
                self.elected = False
            await asyncio.sleep(self._stream.pulse)

    async def _serve(self) -> None:
        stream, term = self._stream, SealerTerm(self._records, self._sealer)
        await term.begin()
        log.info("This process now seals the audit events.")
        waiting: deque[Item] = deque()
        sealed: list[Item] = []
        behind, sweep = True, self._clock.now() + stream.lease
        while turn := await stream.turn(self._dedicated, sealed, hurry=behind):
            self.elected = True
            if not turn.unbroken:  # Redis was away or emptied, and sources need time to show that they are alive
                sweep = self._clock.now() + stream.lease
            await term.follow(turn.epoch)
            whole = False
            if not waiting:
                waiting += await stream.read()
                whole = len(waiting) < READ
            sealed, batches = self._take(waiting)
            if batches:
                await term.seal(batches)
                if (last := batches[-1]) and last.running is not None:
                    await term.close_absent(last)
            self.failure, behind = None, bool(waiting) or not whole
            if not behind and self._clock.now() >= sweep:  # all that the dead had sent is sealed by now
                await term.close_dead(turn.alive | {batch.source for batch in batches if batch})
                sweep = self._clock.now() + stream.lease / 2
            if not behind:
                await asyncio.sleep(_LINGER)

    def _take(self, waiting: deque[Item]) -> tuple[list[Item], list[StreamBatch | None]]:
        """A roll call comes last, as it speaks only of what stands before it."""
        items: list[Item] = []
        batches: list[StreamBatch | None] = []
        events = size = 0
        while waiting and events < _EVENTS and size < _BYTES:
            items.append(item := waiting.popleft())
            batches.append(batch := self._codec.unpack(item[1]))
            if batch and batch.running is not None:
                break
            events, size = events + (len(batch.events) if batch else 1), size + len(item[1])
        return items, batches
