"""The lines of exports, checkpoint files and sink batches, as docs/audit-format.md states them, and their reader."""

import base64
import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import encode

# This many characters is far above any record, and keeps a file of another kind from being read whole.
MAX_LINE = 16 * 2**20
BATCH_RECORDS = 256  # A sink's batch holds at most this many records.
_REMEMBERED = 4 * BATCH_RECORDS
_TAIL_BYTES = 256 * 1024  # This holds the checkpoint of some two thousand chains.


class KeyLine(Struct, tag="key"):
    certificate: str
    sig: str


class RecordLine(Struct, tag="record"):
    chain: str
    seq: int
    payload: str
    prev: str
    hash: str
    key: str
    sig: str


class CheckpointLine(Struct, tag="checkpoint"):
    payload: str
    key: str
    sig: str


class HandoverLine(Struct, tag="handover"):
    payload: str
    sig: str
    new_sig: str


Line = KeyLine | RecordLine | CheckpointLine | HandoverLine


class ChainHead(Struct, frozen=True):
    seq: int
    hash: str


class Checkpoint(Struct, omit_defaults=True):
    """A checkpoint line's payload."""

    time: float
    heads: dict[str, ChainHead]
    # This names the chain of a one-chain export. It is signed, so that a whole export cannot pass for such an export.
    only: str | None = None
    # In the checkpoint that ends an archive, this is the database's id of its last record. Chains may start from such a
    # checkpoint, and from no other.
    archived: int = 0


class Handover(Struct):
    """A handover line's payload: two master public keys, and where the chains ended and started between them."""

    time: float
    old: str
    new: str
    heads: dict[str, ChainHead]
    start: dict[str, ChainHead]


_decode = msgspec.json.Decoder(Line).decode


def read_lines(path: Path) -> Iterator[tuple[str, Line]]:
    """Yield the location and the parsed content of each line of a file."""
    try:
        with path.open(encoding="utf-8") as file:
            for number, text in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
                if len(text) == MAX_LINE:
                    raise SwarmgateError(f"{path}, line {number} is too long to be a line of an audit export.")
                # Exports may have been joined into one file, so any line can begin with a byte-order mark.
                if text := text.encode().decode("utf-8-sig").strip():
                    place = f"{path}, line {number}"
                    yield place, _parse(text, place)
    except OSError as error:
        raise SwarmgateError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SwarmgateError(f"{path} is not UTF-8 text. Save it as UTF-8, or write it again with -o FILE.") from None


def _parse(text: str, place: str) -> Line:
    try:
        line: Line = _decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SwarmgateError(f"{place} is not a key, record or checkpoint in JSON on one line: {error}") from None
    return line


def handovers_in(path: Path) -> Iterator[HandoverLine]:
    """Yield a file's handovers ahead of reading it. A pipe cannot be read twice, and `read_lines` reports any fault."""
    with suppress(OSError, ValueError, SwarmgateError):
        if path.is_file():
            with path.open(encoding="utf-8") as file:
                for text in iter(lambda: file.readline(MAX_LINE), ""):
                    if '"handover"' in text:
                        line = _parse(text.encode().decode("utf-8-sig"), str(path))
                        if isinstance(line, HandoverLine):
                            yield line


def closing_checkpoint(descriptor: int) -> Checkpoint | None:
    """Return the checkpoint in an open file's last line, if it ends with one. The signature is not checked."""
    tail = os.pread(descriptor, _TAIL_BYTES, max(0, os.fstat(descriptor).st_size - _TAIL_BYTES))
    try:
        last = msgspec.json.decode(tail.rstrip().rpartition(b"\n")[2], type=CheckpointLine)
        return msgspec.json.decode(base64.b64decode(last.payload), type=Checkpoint)
    except (ValueError, msgspec.DecodeError):
        return None


def is_archive(path: Path) -> bool:
    """Say whether a file's last line claims to end an archive."""
    try:
        with path.open("rb") as file:
            return bool((last := closing_checkpoint(file.fileno())) and last.archived)
    except OSError:
        return False


def without_repeats(lines: Iterable[tuple[str, Line]]) -> Iterator[tuple[str, Line]]:
    """Remove the duplicates from what a sink received, since a batch that was not acknowledged is sent again.

    This skips the records at the start of a batch that equal recent ones, and the whole batch if nothing in it is new.
    A first batch may open with the checkpoint of an archive, which is then skipped when it comes again.
    """
    recent: OrderedDict[bytes, None] = OrderedDict()
    keys: list[tuple[str, Line]] = []  # Key lines are held back until it is known whether their batch is new.
    at_batch_start = repeated = after_checkpoint = False
    opening: Line | None = None
    for place, line in lines:
        if isinstance(line, CheckpointLine) and line == opening:
            continue
        if isinstance(line, KeyLine | HandoverLine) and len(keys) < _REMEMBERED:
            keys.append((place, line))
            at_batch_start = True
        elif isinstance(line, RecordLine) and at_batch_start and _digest(line) in recent:
            repeated = True
        elif isinstance(line, CheckpointLine) and repeated and after_checkpoint:
            keys, at_batch_start, repeated = [], False, False
        else:
            yield from (*keys, (place, line))
            keys, at_batch_start, repeated, after_checkpoint = [], False, False, isinstance(line, CheckpointLine)
            if opening is None and not isinstance(line, KeyLine | HandoverLine):
                opening = line
            if isinstance(line, RecordLine):
                recent[_digest(line)] = None
                if len(recent) > _REMEMBERED:
                    recent.popitem(last=False)
    yield from keys


def _digest(line: RecordLine) -> bytes:
    """Hash the whole line, since nothing checks the `hash` field of a line that is skipped."""
    return sha256(encode(line)).digest()
