"""A single gateway's audit writer, which seals each batch itself and stores it in one transaction."""

from collections.abc import Sequence

from swarmgate.audit import stored
from swarmgate.audit.entry import INTENT, Encoded, encoded
from swarmgate.audit.sealer import Sealer
from swarmgate.storage.records import Records


class LocalAuditWriter:
    def __init__(self, records: Records, sealer: Sealer) -> None:
        self._records = records
        self._sealer = sealer
        self._in_sync = False  # This is true while the sealer knows where the stored chains end.
        self._owns_intents = False
        self._running: set[str] = set()  # These calls have an intent and no outcome yet.

    async def recover(self) -> None:
        """Close as unknown the intents that a stopped gateway left open.

        Only the owner of the records may call this.
        """
        self._owns_intents = True
        await self._resume()

    async def commit(self, entries: Sequence[Encoded]) -> None:
        self._running.update(entry.fields["call_id"] for entry, _ in entries if entry.event == INTENT)
        try:
            if not self._in_sync:
                await self._resume()
            self._in_sync = False
            await self._records.apply(self._sealer.seal(entries))
            self._in_sync = True
        finally:
            self._running.difference_update(entry.fields["call_id"] for entry, _ in entries if entry.closes_intent)

    async def _resume(self) -> None:
        """Read where the chains end, since a commit that failed may still have landed, and close any lost intents."""
        heads, last_id, lost = await self._records.read(
            lambda connection: (
                stored.heads(connection),
                stored.last_id(connection),
                stored.as_unknown(connection, lambda _, call_id: self._owns_intents and call_id not in self._running),
            )
        )
        self._sealer.resume(heads, last_id)
        if lost:
            await self._records.apply(self._sealer.seal([encoded(entry) for entry in lost]))
        self._in_sync = True
