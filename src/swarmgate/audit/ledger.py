"""Group commit: entries that arrive while one transaction is being written share the next."""

import asyncio
import logging

from swarmgate.audit import stored
from swarmgate.audit.entry import HEADER, INTENT, Entry
from swarmgate.audit.sealer import Sealer
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import encode
from swarmgate.stores.records import Records

log = logging.getLogger(__name__)

# A commit costs as much as several records, so a batch waits while turns of the loop still add to it. A turn of an
# idle loop takes microseconds, so a lone call is not held up.
_FULL_BATCH = 32


class AuditUnavailable(SwarmgateError):
    pass


class Ledger:
    """One task seals and commits, a batch at a time, so nothing is sealed on top of a commit that may yet fail."""

    def __init__(self, records: Records, sealer: Sealer) -> None:
        self._records = records
        self._sealer = sealer
        self._entries: list[tuple[Entry, bytes]] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._writing: asyncio.Task[None] | None = None
        self._in_step = False  # whether the sealer knows where the stored chains end
        self._owns_intents = False
        self._running: set[str] = set()  # calls with an intent, whose outcome is still to come
        self.failure: str | None = None  # why the latest commit failed

    async def recover(self) -> None:
        """Close as unknown the intents that a stopped gateway left open. Only the records' owner may."""
        self._owns_intents = True
        await self._resume()

    def append(self, entry: Entry) -> asyncio.Future[None]:
        """Resolves once the entry is durable, or raises `AuditUnavailable`. Cancelling does not withdraw it."""
        if not entry.fields.keys().isdisjoint(HEADER):
            raise ValueError(f"The fields {sorted(HEADER)} are the sealer's.")
        self._entries.append((entry, encode(entry.fields)))  # here, so that a bad entry fails alone
        self._waiters.append(durable := asyncio.get_running_loop().create_future())
        if entry.event == INTENT:
            self._running.add(entry.fields["call_id"])
        if self._writing is None:
            self._writing = asyncio.create_task(self._write())
        return durable

    async def _write(self) -> None:
        while self._entries:
            await self._fill()
            entries, waiters, self._entries, self._waiters = self._entries, self._waiters, [], []
            await self._commit(entries)
            for (entry, _), durable in zip(entries, waiters, strict=True):
                if entry.closes_intent:
                    self._running.discard(entry.fields["call_id"])
                if durable.cancelled():
                    continue
                if self.failure is None:
                    durable.set_result(None)
                else:
                    durable.set_exception(AuditUnavailable(f"The audit record cannot be written. {self.failure}"))
        self._writing = None

    async def _fill(self) -> None:
        size = 0
        while size < len(self._entries) < _FULL_BATCH:
            size = len(self._entries)
            await asyncio.sleep(0)

    async def _commit(self, entries: list[tuple[Entry, bytes]]) -> None:
        try:
            if not self._in_step:
                await self._resume()
            await self._records.apply(self._sealer.seal(entries))
        except Exception as error:
            if self.failure is None:
                log.error("The audit record cannot be written, so calls are refused. %s", error)
            self.failure, self._in_step = str(error), False
        else:
            if self.failure is not None:
                log.info("The audit record can be written again.")
            self.failure = None

    async def _resume(self) -> None:
        """A commit that failed may still have landed, so only the store knows where the chains end."""
        heads, last_id, unknown = await self._records.read(
            lambda connection: (stored.heads(connection), stored.last_id(connection), stored.as_unknown(connection))
        )
        self._sealer.resume(heads, last_id)
        lost = [(entry, encode(entry.fields)) for entry in unknown if entry.fields["call_id"] not in self._running]
        if lost and self._owns_intents:
            await self._records.apply(self._sealer.seal(lost))
        self._in_step = True

    async def close(self) -> None:
        if self._writing:
            await asyncio.shield(self._writing)
