"""Queries over the stored chains. The functions that yield rows hold only a few in memory at a time."""

import base64
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection, LargeBinary, Select, cast, func, select

from swarmgate.audit.entry import CALL, HEADER, AuditBody, AuditEntry
from swarmgate.audit.lines import ChainHead, Checkpoint, CheckpointLine, HandoverLine, KeyLine, Line, RecordLine
from swarmgate.audit.signing import b64
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Outcome
from swarmgate.storage.records import named_values
from swarmgate.storage.records.tables import audit_bodies, audit_keys, audit_open_intents, audit_records

Query = TypeVar("Query", bound=Select[*tuple[Any, ...]])
_record, _body = audit_records.c, audit_bodies.c
WITH_BODIES = audit_records.outerjoin(audit_bodies, _body.record_id == _record.id)
SALT = cast(_body.salt, LargeBinary).label("salt")  # The cast gives bytes, whatever an edit put there.
STREAMED = {"yield_per": 16}  # Few rows are fetched at once, since a body can be megabytes.
START = "audit_start"  # This row of `settings` holds the last key and the checkpoint of the latest archive.
HANDOVERS = "audit_handovers"  # This row holds a line for each rotation of the master key, oldest first.
_DAMAGED_START = "The note of where the last archive ends is damaged. Restore the database from a backup."


class _Dated(msgspec.Struct):
    time: float


def handovers(connection: Connection) -> list[HandoverLine]:
    text = named_values.get(connection, HANDOVERS)
    try:
        return msgspec.json.decode(text or "[]", type=list[HandoverLine])
    except msgspec.DecodeError:
        raise SwarmgateError("The master key's handovers are damaged. Restore the database from a backup.") from None


def start_lines(connection: Connection) -> list[Line]:
    """Return the signed statement of where the stored chains start. There is none until records are archived."""
    if (text := named_values.get(connection, START)) is None:
        return []
    try:
        return list(msgspec.json.decode(text, type=tuple[KeyLine, CheckpointLine]))
    except msgspec.DecodeError:
        raise SwarmgateError(_DAMAGED_START) from None


def start(connection: Connection) -> Checkpoint:
    """Return where the stored chains start, without verifying it. Rows up to `archived` only wait to be deleted."""
    match start_lines(connection):
        case [_, CheckpointLine(payload=payload)]:
            try:
                return msgspec.json.decode(base64.b64decode(payload), type=Checkpoint)
            except (ValueError, msgspec.DecodeError):
                raise SwarmgateError(_DAMAGED_START) from None
    return Checkpoint(0, {})


def heads(connection: Connection) -> dict[str, ChainHead]:
    """Return where each chain ends. It makes one index lookup per chain, so longer chains do not slow a start."""
    found: dict[str, ChainHead] = {}
    newest = select(_record.chain, _record.seq, _record.hash).order_by(_record.chain.desc(), _record.seq.desc())
    row = connection.execute(newest.limit(1)).first()
    while row:
        found[row.chain] = ChainHead(row.seq, row.hash)
        row = connection.execute(newest.where(_record.chain < row.chain).limit(1)).first()
    return start(connection).heads | dict(reversed(found.items()))


def last_id(connection: Connection) -> int:
    """Return the highest id of any record, archived or not, or of any body.

    A body whose record was deleted would otherwise block every later write.
    """
    highest = (connection.scalar(select(func.max(column))) or 0 for column in (_record.id, _body.record_id))
    return max(start(connection).archived, *highest)


def payload_of(text: str, chain: str, seq: int) -> Json:
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, TypeError):
        raise SwarmgateError(f"Record {seq} of the chain {chain} is damaged. Run: swarmgate audit verify") from None


def time_of(payload: object) -> float | None:
    """Return the time in a stored payload, or None if the payload is damaged."""
    try:
        return msgspec.json.decode(str(payload), type=_Dated).time
    except msgspec.DecodeError:
        return None


def as_unknown(connection: Connection, lost: Callable[[str | None, str], bool]) -> list[AuditEntry]:
    """Return entries that close, as unknown, each open intent for which `lost(source, call_id)` is true."""
    joined = audit_open_intents.join(audit_records, _record.id == audit_open_intents.c.record_id)
    query = select(audit_open_intents, _record.payload, _record.chain, _record.seq).select_from(joined)
    rows = [row for row in connection.execute(query) if lost(row.source, row.call_id)]
    entries = []
    for row in sorted(rows, key=lambda row: row.seq):
        payload = payload_of(row.payload, row.chain, row.seq)
        fields = {name: value for name, value in payload.items() if name not in HEADER}
        fields |= {"outcome": Outcome.GATEWAY, "code": Code.OUTCOME_UNKNOWN}
        # The outcome repeats the intent's body, so that a search finds a write that was cut off.
        body = connection.execute(select(SALT, _body.arguments).where(_body.record_id == row.record_id)).first()
        if body is None:
            fields.pop("commitments", None)  # Their salt is erased.
        entries.append(AuditEntry(row.chain, CALL, fields, AuditBody(*body) if body else None, closes_intent=True))
    return entries


def keys(connection: Connection) -> Iterator[Line]:
    """Yield what a verifier needs ahead of the records: handovers, where the chains start, and the signing keys."""
    yield from handovers(connection)
    yield from start_lines(connection)
    for row in connection.execute(select(audit_keys), execution_options=STREAMED):
        yield KeyLine(str(row.certificate), str(row.sig))


def records(
    connection: Connection, only: str | None = None, bodies: bool = False, through: int | None = None
) -> Iterator[tuple[RecordLine, AuditBody | None]]:
    """Yield the records in the order in which they were written, up to the id `through`, without verifying them."""
    columns = (_record.seq, _record.chain, _record.payload, _record.prev, _record.hash, _record.key, _record.sig)
    query = unarchived(connection, select(*columns))
    if through is not None:
        query = query.where(_record.id <= through)
    if bodies:
        query = query.add_columns(SALT, _body.arguments, _body.result).select_from(WITH_BODIES)
    query = query.order_by(_record.id) if only is None else query.where(_record.chain == only).order_by(_record.seq)
    for row in connection.execute(query, execution_options=STREAMED):
        chain, payload, *link = map(str, row[1:7])  # SQLite lets an edit put any type in any column.
        body = AuditBody(row.salt, row.arguments, row.result) if bodies and row.salt is not None else None
        yield RecordLine(chain, row.seq, b64(payload.encode()), *link), body


def unarchived(connection: Connection, query: Query) -> Query:
    """Leave out of a query of records those that are archived and not yet deleted."""
    return query.where(_record.id > archived) if (archived := start(connection).archived) else query


def require_chain(connection: Connection, chain: str) -> None:
    if chain not in (known := heads(connection)):
        raise SwarmgateError(f"There is no record of {chain!r}. The chains are: {', '.join(known) or 'none yet'}.")
