"""Reads the next batch of audit lines for a sink."""

import base64
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection, select

from swarmgate.audit import stored
from swarmgate.audit.export import checkpoint
from swarmgate.audit.lines import BATCH_RECORDS, ChainHead, KeyLine, Line, RecordLine
from swarmgate.audit.signing import Authority, b64
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.storage.records.tables import audit_keys, audit_records

_PAYLOAD_BYTES = 256 * 1024  # This keeps a request under the 1MB limit of many receivers.
_RECORD_BYTES = 256  # A line adds this much to its payload, which counts toward the same limit.
_record = audit_records.c


@dataclass(frozen=True)
class Readable:
    """A line for a system that people search. For a record, `text` includes the decoded `fields` as well."""

    type: str
    time: float
    fields: Json
    text: bytes


@dataclass(frozen=True)
class SinkBatch:
    id: str  # The same records always give the same id.
    time: float
    lines: list[Line]
    end: int
    heads: dict[str, ChainHead]
    is_full: bool

    def json_lines(self) -> bytes:
        return msgspec.json.Encoder().encode_lines(self.lines)

    def can_follow(self, held: dict[str, ChainHead]) -> bool:
        """Say whether chains that end at `held` can be the ones that this batch repeats or continues."""
        hashes = {(chain, head.seq): head.hash for chain, head in self.heads.items()}
        hashes |= {(each.chain, each.seq - 1): each.prev for each in self.lines if isinstance(each, RecordLine)}
        return all(
            chain in self.heads
            and head.seq <= self.heads[chain].seq
            and hashes.get((chain, head.seq), head.hash) == head.hash
            for chain, head in held.items()
        )

    def readable(self) -> list[Readable]:
        return [self._readable(line) for line in self.lines]

    def _readable(self, line: Line) -> Readable:
        shown, fields = msgspec.to_builtins(line), {}
        if isinstance(line, RecordLine):
            with suppress(msgspec.DecodeError):  # A damaged record is sent unchanged.
                shown["fields"] = fields = msgspec.json.decode(base64.b64decode(line.payload), type=Json)
        time = fields.get("time")
        is_time = isinstance(time, float) and 0 < time < 2**33
        return Readable(shown["type"], fields["time"] if is_time else self.time, fields, encode(shown))


def read_batch(
    connection: Connection, position: int, heads: dict[str, ChainHead], authority: Authority, now: float
) -> SinkBatch | None:
    """Return the batch that follows `position`, or None if there are no more records.

    `heads` is where the chains end at `position`. A batch that is read again holds at least the same records.
    If the records after `position` are archived, the batch opens with the archive's checkpoint and goes on from there.
    """
    opening: list[Line] = []
    if position < (start := stored.start(connection)).archived:
        position, heads, opening = start.archived, start.heads, stored.start_lines(connection)
    query = select(audit_records).where(_record.id > position).order_by(_record.id).limit(BATCH_RECORDS)
    records, heads, size, end = list[RecordLine](), dict(heads), 0, position
    for end, chain, seq, payload, *link in connection.execute(query).all():  # noqa: B007
        data = str(payload).encode()
        records.append(record := RecordLine(str(chain), seq, b64(data), *map(str, link)))
        heads[record.chain] = ChainHead(seq, record.hash)
        if (size := size + len(data) + _RECORD_BYTES) >= _PAYLOAD_BYTES:
            break
    if not records:
        return None
    used = select(audit_keys).where(audit_keys.c.id.in_({record.key for record in records}))
    keys = [KeyLine(str(row.certificate), str(row.sig)) for row in connection.execute(used)]
    lines = [*stored.handovers(connection), *opening, *keys, *records, *checkpoint(authority, now, heads)]
    is_full = size >= _PAYLOAD_BYTES or len(records) == BATCH_RECORDS
    return SinkBatch(f"msg_{position}_{end}_{records[-1].hash[:16]}", now, lines, end, heads, is_full)
