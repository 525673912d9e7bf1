"""Moves the oldest audit records out of the database, into a file.

An archive is an export of the records up to some id. Its closing checkpoint names that id, and once the file is on disk
the database keeps the same checkpoint as the place where its chains now start. That one write removes the records for
every reader. Their rows are deleted afterwards, in small steps, so a crash at any point leaves each record in the
database, in the file, or in both.

The command reads the records and writes the file, and the gateway does the removing. It acts only on a checkpoint that
is signed as an archive's, so an admin token without the master key can remove nothing.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, delete, func, select

from swarmgate.audit import stored
from swarmgate.audit.export import export
from swarmgate.audit.lines import ChainHead, Checkpoint, CheckpointLine, KeyLine, Line, read_lines
from swarmgate.audit.signing import Authority
from swarmgate.audit.verify import VerificationError, public_key, verify_export, verify_stored
from swarmgate.config.atomic_file import draft_of
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import encode
from swarmgate.storage.records import Records, named_values
from swarmgate.storage.records.tables import (
    approvals,
    audit_bodies,
    audit_open_intents,
    audit_records,
    report_cursor,
    report_index,
    sink_cursors,
)

_ROWS_PER_TRANSACTION = 1000  # The records of running calls wait behind each transaction.
_record = audit_records.c


@dataclass(frozen=True)
class Cut:
    """Where an archive ends."""

    last_id: int | None  # It is None if no record can be archived.
    held_back: str | None  # This says why some records stay although they are old enough.


def find_cut(connection: Connection, before: float, sinks: Collection[str], now: float) -> Cut:
    """Take the records in the order of writing, up to the first that is not older than `before` or is still needed."""
    needed, reason = _first_needed(connection, sinks)
    # An erasure finds a trace's requests for approval through their records.
    asked = connection.scalar(select(func.min(approvals.c.created)).where(approvals.c.expires > now))
    query = select(_record.id, _record.payload).where(_record.id > stored.start(connection).archived)
    last = None
    with connection.execute(query.order_by(_record.id), execution_options=stored.STREAMED) as rows:
        for id, payload in rows:
            if (time := stored.time_of(payload)) is None:
                raise SwarmgateError("A record is damaged, so none was archived. Run: swarmgate audit verify")
            if time >= before:
                break
            if id >= needed:
                return Cut(last, reason)
            if asked is not None and time >= asked:
                return Cut(last, "a request for approval from that time has not expired")
            last = id
    return Cut(last, None)


def _first_needed(connection: Connection, sinks: Collection[str]) -> tuple[int, str]:
    """Return the id of the oldest record that something has yet to read, and what that is."""
    positions = {row.name: row.position for row in connection.execute(select(sink_cursors))}
    needs = [(positions.get(name, 0) + 1, f"the sink {name} has not taken them yet") for name in sinks]
    if intent := connection.scalar(select(func.min(audit_open_intents.c.record_id))):
        needs.append((intent, "a call from that time has no outcome yet"))
    needs.append((connection.execute(select(report_cursor)).scalar_one() + 1, "the reports have not read them yet"))
    return min(needs, key=lambda need: need[0])


def write(connection: Connection, authority: Authority, now: float, last_id: int, path: Path) -> None:
    """Write a new archive. The records must verify first, since removing them would destroy the signs of an edit."""
    records = stored.records(connection, bodies=True, through=last_id)
    try:
        verify_stored(stored.keys(connection), records, public_key(authority.public_key), is_whole=False)
    except VerificationError as fault:
        raise VerificationError(f"{fault} Nothing was archived.") from None
    with draft_of(path) as draft:
        draft.put_new(encode(line) + b"\n" for line in export(connection, authority, now, archived=last_id))


def closing_lines(connection: Connection, authority: Authority, last_id: int, path: Path) -> list[Line]:
    """Verify a file as the database's next archive, and return its last key and its checkpoint.

    The file may be from a run that was interrupted, and so may end before `last_id`.
    """
    closing: list[Line] = []

    def keeping_last(lines: Iterable[tuple[str, Line]]) -> Iterator[tuple[str, Line]]:
        for place, line in lines:
            closing[:] = *closing[-1:], line
            yield place, line

    taken = f"{path} exists, and an archive overwrites nothing. Choose another name."
    if not path.is_file():
        raise SwarmgateError(taken)
    try:
        verified = verify_export(keeping_last(read_lines(path)), public_key(authority.public_key))
    except SwarmgateError as fault:
        raise SwarmgateError(f"{taken} It is no whole archive of these records: {fault}") from None
    if verified.start != stored.start(connection).heads or not 0 < verified.archived <= last_id:
        raise SwarmgateError(taken)
    return closing


def count_removable(connection: Connection, end: Checkpoint, sinks: Collection[str]) -> int:
    """Return how many records an archive with this checkpoint takes out, or raise if they must stay."""
    start = stored.start(connection)
    if end.archived <= start.archived:
        raise SwarmgateError("This checkpoint does not end an archive of stored records, so nothing was removed.")
    needed, reason = _first_needed(connection, sinks)
    if end.archived >= needed:
        raise SwarmgateError(f"The records were not removed, as {reason}. Run the same command again later.")
    for chain, head in end.heads.items():
        last = (_record.chain == chain, _record.seq == head.seq, _record.hash == head.hash, _record.id <= end.archived)
        if head != start.heads.get(chain) and connection.scalar(select(_record.id).where(*last)) is None:
            raise SwarmgateError(f"The archive holds another history of the chain {chain!r}, so nothing was removed.")
    return _total(end.heads) - _total(start.heads)


def _total(heads: dict[str, ChainHead]) -> int:
    return sum(head.seq for head in heads.values())


def move_start(
    connection: Connection, lines: tuple[KeyLine, CheckpointLine], end: Checkpoint, sinks: Collection[str]
) -> None:
    """Let the stored chains start at an archive's end. No reader sees the archived records after this."""
    count_removable(connection, end, sinks)
    named_values.put(connection, stored.START, encode(lines).decode())


async def delete_archived(records: Records, through: int) -> None:
    """Delete the rows of archived records, with their bodies and their rows in the reports' index."""
    oldest = select(func.min(_record.id)).where(_record.id <= through)
    while (first := await records.read(lambda connection: connection.scalar(oldest))) is not None:
        await records.write(partial(_delete, last=min(through, first + _ROWS_PER_TRANSACTION - 1)))


def _delete(connection: Connection, last: int) -> None:
    for id in (audit_bodies.c.record_id, report_index.c.id, _record.id):
        connection.execute(delete(id.table).where(id <= last))
