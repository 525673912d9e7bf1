"""Finds and deletes what is stored about some tokens, or about one trace."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import msgspec
from sqlalchemy import Connection, delete, false, func, or_, select, update

from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import approvals, audit_bodies, audit_records, halts

_RECORDS_PER_STEP = 2000  # Steps are small, so that running calls can write between them.
_record = audit_records.c
TOPIC = "erasure"  # With this message, a replica tells the others whose running calls must leave no bodies.
STATES_TOPIC = "erasure.states"  # With this one, it tells them whose bundle states to erase, as each saves its own.


class _Payload(msgspec.Struct):
    event: str
    token: str | None = None
    trace_id: str | None = None
    approval: str | None = None
    subject: object = None


@dataclass(frozen=True)
class Subject:
    tokens: frozenset[str] = frozenset()  # These are token ids.
    trace: str | None = None

    def owns(self, payload: _Payload) -> bool:
        return payload.token in self.tokens or (self.trace is not None and payload.trace_id == self.trace)


async def erase(records: Records, subject: Subject) -> Counter[str]:
    """Delete the subject's data, and return how many items of each kind were deleted. Repeating it is harmless."""
    counts: Counter[str] = Counter(bodies=0, approvals=0)
    last = await records.read(lambda connection: connection.scalar(select(func.max(_record.id)))) or 0
    first = await records.read(lambda connection: connection.scalar(select(func.min(_record.id)))) or 1
    for start in range(first - 1, last, _RECORDS_PER_STEP):
        ids, approval_ids = await records.read(partial(_find, subject=subject, start=start))
        if ids or approval_ids:
            counts.update(await records.write(partial(_delete, ids=ids, approval_ids=approval_ids)))
    counts.update(await records.write(partial(_delete_notes, tokens=sorted(subject.tokens))))
    return counts


def _find(connection: Connection, subject: Subject, start: int) -> tuple[list[int], set[str]]:
    """Return the ids of the subject's records in one step, and of the approvals that those records name."""
    needles = [*subject.tokens, *filter(None, [subject.trace])]
    mentions = or_(false(), *(_record.payload.contains(f'"{mark}"', autoescape=True) for mark in needles))
    query = select(_record.id, _record.payload).where(
        _record.id > start, _record.id <= start + _RECORDS_PER_STEP, mentions
    )
    ids, approval_ids = [], set()
    for id, text in connection.execute(query):
        try:
            payload = msgspec.json.decode(str(text), type=_Payload)
        except msgspec.DecodeError:  # The record is damaged, but it mentions the subject.
            ids.append(id)
            continue
        if subject.owns(payload):
            ids.append(id)
            if approval := payload.subject if payload.event == "approval.request" else payload.approval:
                approval_ids.add(str(approval))
    return ids, approval_ids


def _delete(connection: Connection, ids: list[int], approval_ids: set[str]) -> dict[str, int]:
    return {
        "bodies": connection.execute(delete(audit_bodies).where(audit_bodies.c.record_id.in_(ids))).rowcount,
        "approvals": connection.execute(delete(approvals).where(approvals.c.id.in_(approval_ids))).rowcount,
    }


def _delete_notes(connection: Connection, tokens: list[str]) -> dict[str, int]:
    """Delete the tokens' approvals and their halts' reasons, which may describe a person. The halts stay in force."""
    connection.execute(update(halts).where(halts.c.target.in_([f"token:{id}" for id in tokens])).values(reason=""))
    return {"approvals": connection.execute(delete(approvals).where(approvals.c.token.in_(tokens))).rowcount}


def is_recorded(connection: Connection, erasure: str, after: int) -> bool:
    found = select(_record.id).where(_record.id > after, _record.payload.contains(f'"erasure":"{erasure}"'))
    return connection.scalar(found.limit(1)) is not None
