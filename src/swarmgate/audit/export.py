"""Exports and checkpoints, as lines."""

from collections.abc import Iterator

from sqlalchemy import Connection

from swarmgate.audit import stored
from swarmgate.audit.lines import ChainHead, Checkpoint, CheckpointLine, KeyLine, Line
from swarmgate.audit.signing import Authority, b64, checkpoint_text
from swarmgate.protocol.jsonrpc import encode

_KEY_LIFETIME = 1.0  # seconds; a checkpoint's key signs once and is dropped


def checkpoint(authority: Authority, now: float, heads: dict[str, ChainHead], only: str | None = None) -> list[Line]:
    """The checkpoint after its key. The gateway's own signing key never leaves its memory, so this one is new."""
    key = authority.issue(now, now + _KEY_LIFETIME)
    payload = b64(encode(Checkpoint(now, heads, only)))
    return [KeyLine(key.certificate, key.sig), CheckpointLine(payload, key.id, key.sign(checkpoint_text(payload)))]


def export(connection: Connection, authority: Authority, now: float, only: str | None = None) -> Iterator[Line]:
    """Records go out as they stand, so that damage can be shown to someone else."""
    if only is not None:
        stored.require_chain(connection, only)
    yield from stored.keys(connection)
    heads = {}
    for record, _ in stored.records(connection, only):
        heads[record.chain] = ChainHead(record.seq, record.hash)
        yield record
    yield from checkpoint(authority, now, heads, only)
