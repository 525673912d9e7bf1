"""What is handed to the ledger."""

from dataclasses import dataclass

from swarmgate.protocol.jsonrpc import Json, encode

FORMAT = 1
INTENT = "intent"
CALL = "call"
LATE = "call.late"  # the outcome of a call that had been closed as unknown
GAP = "audit.gap"
HEADER = frozenset({"v", "chain", "key", "time", "event", "occurred"})  # the fields that the sealer puts first


@dataclass(slots=True)
class AuditBody:
    """The erasable part of a record: the salt of its commitments, and masked JSON."""

    salt: bytes
    arguments: str | None = None
    result: str | None = None


@dataclass(slots=True)
class Origin:
    """In a fleet, which process sent an entry and when. It may be sealed much later."""

    source: str
    time: float


@dataclass(slots=True)
class AuditEntry:
    chain: str
    event: str
    fields: Json  # no person's name and no body: these are signed, and so are kept for good
    body: AuditBody | None = None
    closes_intent: bool = False  # an intent and its outcome share `fields["call_id"]`
    origin: Origin | None = None


Encoded = tuple[AuditEntry, bytes]  # with its fields as JSON


def encoded(entry: AuditEntry) -> Encoded:
    return entry, encode(entry.fields)
