"""Audit entries: the events that are appended to the ledger and later sealed into records."""

from msgspec import Struct

from swarmgate.protocol.jsonrpc import Json, encode

FORMAT = 1
INTENT = "intent"
CALL = "call"
LATE = "call.late"  # This event gives the real outcome of a call that had been closed as unknown.
REFUSALS = "call.refusals"  # This event stands for `count` refused calls, which have no records of their own.
OTHERS = "(others)"  # This stands for the labels of agents that are not told apart.
GAP = "audit.gap"
ERASE = "audit.erase"
HEADER = frozenset({"v", "chain", "key", "time", "event", "occurred"})  # The sealer writes these fields first.


class AuditBody(Struct):
    """The erasable part of a record: the salt of its commitments, and masked JSON."""

    salt: bytes
    arguments: str | None = None
    result: str | None = None  # For a call that failed, this may be only its `error_text`.


class Origin(Struct):
    """The process of a fleet that sent an entry, and when it did. The entry may be sealed much later."""

    source: str
    time: float


class AuditEntry(Struct):
    chain: str
    event: str
    fields: Json  # These are signed and kept for good, so they must hold no person's name and no body.
    body: AuditBody | None = None
    closes_intent: bool = False  # An intent and its outcome have the same `fields["call_id"]`.
    origin: Origin | None = None


Encoded = tuple[AuditEntry, bytes]  # The bytes are the entry's fields as JSON.


def encoded(entry: AuditEntry) -> Encoded:
    if not entry.fields.keys().isdisjoint(HEADER):
        raise ValueError(f"The fields {sorted(HEADER)} are the sealer's.")
    return entry, encode(entry.fields)
