"""Writes the handover by which one master key passes the chains to the next. `succession` verifies it."""

from contextlib import suppress

from sqlalchemy import Connection

from swarmgate.audit import stored
from swarmgate.audit.export import checkpoint
from swarmgate.audit.lines import ChainHead, Handover, HandoverLine
from swarmgate.audit.signing import Authority, b64
from swarmgate.audit.verify import VerificationError, checkpoints_in, public_key
from swarmgate.protocol.jsonrpc import encode
from swarmgate.storage.records import named_values


def store(connection: Connection, old: Authority, new: Authority, now: float) -> None:
    """Store a handover at the present ends of the chains. Nothing may be sealed under the old key afterwards."""
    start = _sign_start_again(connection, old, new)
    payload = b64(encode(Handover(now, old.public_key, new.public_key, stored.heads(connection), start)))
    line = HandoverLine(payload, old.sign_handover(payload), new.sign_handover(payload))
    _put(connection, stored.HANDOVERS, [*stored.handovers(connection), line])


def _sign_start_again(connection: Connection, old: Authority, new: Authority) -> dict[str, ChainHead]:
    """Have the new key sign where the last archive ends, and return that place. A false one goes on failing."""
    if lines := [("The database", line) for line in stored.start_lines(connection)]:
        with suppress(VerificationError):
            start = checkpoints_in(lines, public_key(old.public_key), "the database")[0]
            _put(connection, stored.START, checkpoint(new, start.time, start.heads, start.only, start.archived))
            return start.heads
    return {}


def _put(connection: Connection, name: str, lines: object) -> None:
    named_values.put(connection, name, encode(lines).decode())
