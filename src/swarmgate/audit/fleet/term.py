"""One sealer's term, during which it turns each batch into records exactly once.

A term's id is stored when it begins, and each of its transactions checks that id under the write lock. So a sealer that
was replaced stores nothing, and what a term remembers of the chains always matches the database. A term ends at its
first failure, since a commit that failed may still have landed.
"""

import secrets
from collections.abc import Callable, Sequence

from msgspec import structs
from sqlalchemy import Connection, select

from swarmgate.audit import stored
from swarmgate.audit.entry import GAP, LATE, AuditEntry, Encoded, Origin, encoded
from swarmgate.audit.fleet import roster
from swarmgate.audit.fleet.batch import StreamBatch
from swarmgate.audit.fleet.erased import ErasedSubjects
from swarmgate.audit.lines import ChainHead
from swarmgate.audit.sealer import Sealer
from swarmgate.config.connectors import GATEWAY
from swarmgate.storage.records import Records, bulk, named_values
from swarmgate.storage.records.tables import audit_sources, audit_unknown_calls, settings

_TERM, _EPOCH = "audit_term", "audit_epoch"


class Replaced(Exception):
    """Another sealer has begun a term, so this one must stop."""


class SealerTerm:
    def __init__(self, records: Records, sealer: Sealer) -> None:
        self._records = records
        self._sealer = sealer
        self._id = secrets.token_hex(8)
        self._epoch: str | None = None
        self._numbers: dict[str, int] = {}  # This holds the last batch number of each source seen lately.
        self._unknown_calls: set[str] = set()
        self._erased = ErasedSubjects()
        self._absent: set[str] = set()  # These sources are on the roster, and were not alive at the last look.

    async def begin(self) -> None:
        def take_over(connection: Connection) -> tuple[dict[str, ChainHead], int]:
            named_values.put(connection, _TERM, self._id)
            self._epoch = named_values.get(connection, _EPOCH)
            self._unknown_calls = set(connection.scalars(select(audit_unknown_calls)))
            self._erased.load(connection)
            return stored.heads(connection), stored.last_id(connection)

        self._sealer.resume(*await self._records.write(take_over))

    async def follow(self, epoch: str) -> None:
        """Store Redis's epoch, and record a gap if it changed: Redis then lost its data, with any unsealed batches."""
        if epoch != self._epoch:
            gaps = [_gap("emptied")] if self._epoch else []
            await self._store(
                gaps, [*bulk.deletes(settings.c.name, [_EPOCH]), *bulk.inserts(settings, [(_EPOCH, epoch)])]
            )
            self._epoch = epoch

    async def seal(self, batches: Sequence[StreamBatch | None]) -> None:
        """Seal batches in one transaction. None stands for a batch whose HMAC was wrong."""
        sources = list({batch.source for batch in batches if batch})
        await self._load_numbers(sources)
        entries, late, erasures = [], [], []
        for batch in batches:
            if batch is None:
                entries.append(_gap("unreadable"))
            elif (step := batch.number - self._numbers[batch.source]) > 0:
                if step > 1:
                    entries.append(_gap("missing", source=batch.source, batches=step - 1))
                self._numbers[batch.source], origin = batch.number, Origin(batch.source, batch.time)
                for event in batch.events:
                    entry, fields = event.encoded(origin)
                    erasures += self._erased.apply(entry, fields, batch.time)
                    if entry.closes_intent and event.call_id in self._unknown_calls:
                        entry = structs.replace(entry, event=LATE)
                        late.append(entry.fields["call_id"])
                    entries.append((entry, fields))
        self._unknown_calls.difference_update(late)
        statements = [
            *bulk.deletes(audit_sources.c.id, sources),
            *bulk.inserts(audit_sources, [(source, self._numbers[source]) for source in sources]),
            *bulk.deletes(audit_unknown_calls.c.call_id, late),
            *erasures,
        ]
        await self._store(entries, statements)

    async def _load_numbers(self, sources: list[str]) -> None:
        if new := [source for source in sources if source not in self._numbers]:
            query = select(audit_sources).where(audit_sources.c.id.in_(new))
            rows = await self._records.read(lambda connection: connection.execute(query).all())
            self._numbers |= dict.fromkeys(new, 0) | {row.id: row.batch for row in rows}

    async def close_absent(self, roll_call: StreamBatch) -> None:
        """Close as unknown the source's open intents that its roll call does not list."""
        running = set(roll_call.running or ())
        if roll_call.number == self._numbers[roll_call.source]:  # An old duplicate knows nothing of later intents.
            await self._close(lambda source, call_id: source == roll_call.source and call_id not in running)

    async def close_dead(self, alive: frozenset[str]) -> None:
        """Close as unknown the open intents of every source that is no longer alive."""
        self._numbers = {source: number for source, number in self._numbers.items() if source in alive}
        await self._close(lambda source, _: source not in alive)

    async def note_silence(self, alive: frozenset[str]) -> None:
        """Record a gap for each source that has fallen silent.

        A source must be absent at two calls in a row, since one that has just joined may not have sent a heartbeat yet.
        """
        heard, silent = await self._records.read(roster.read)
        gone, self._absent = sorted(self._absent & (heard - alive)), heard - alive
        marks = [roster.mark(source, is_silent=source not in alive) for source in (*gone, *(silent & alive))]
        if marks:
            await self._store([_gap("silent", source=source) for source in gone], marks)

    async def _close(self, lost: Callable[[str | None, str], bool]) -> None:
        if entries := await self._records.read(lambda connection: stored.as_unknown(connection, lost)):
            calls = [entry.fields["call_id"] for entry in entries]
            self._unknown_calls.update(calls)
            remember = bulk.inserts(audit_unknown_calls, [(call,) for call in calls])
            await self._store([encoded(entry) for entry in entries], list(remember))

    async def _store(self, entries: list[Encoded], statements: list[bulk.Statement]) -> None:
        statements += self._sealer.seal(entries) if entries else ()  # Signing happens before the write lock is taken.

        def write(connection: Connection) -> None:
            if named_values.get(connection, _TERM) != self._id:
                raise Replaced
            bulk.execute(connection, statements)

        await self._records.write(write)


def _gap(cause: str, **fields: object) -> Encoded:
    return encoded(AuditEntry(GATEWAY, GAP, {"cause": cause, **fields}))
