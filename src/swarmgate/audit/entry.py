"""What is handed to the ledger."""

from dataclasses import dataclass

from swarmgate.protocol.jsonrpc import Json

FORMAT = 1
INTENT = "intent"
CALL = "call"
HEADER = frozenset({"v", "chain", "key", "time", "event"})  # the fields that the sealer puts first in every payload


@dataclass(slots=True)
class Body:
    """The erasable part of a record: the salt of its commitments, and masked JSON."""

    salt: bytes
    arguments: str | None = None
    result: str | None = None


@dataclass(slots=True)
class Entry:
    chain: str
    event: str
    fields: Json  # no person's name and no body: these are signed, and so are kept for good
    body: Body | None = None
    closes_intent: bool = False  # an intent and its outcome share `fields["call_id"]`
