"""The lines of an export or a checkpoint file, and reading them. docs/audit.md states the format."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from swarmgate.errors import SwarmgateError

MAX_LINE = 16 * 2**20  # characters; far above any record, so that a file of another kind is not read whole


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


Line = KeyLine | RecordLine | CheckpointLine


class ChainHead(Struct, frozen=True):
    seq: int
    hash: str


class Checkpoint(Struct, omit_defaults=True):
    """A checkpoint line's payload."""

    time: float
    heads: dict[str, ChainHead]
    only: str | None = None  # the one chain that it speaks of; signed, so that a whole export cannot be passed as one


_decode = msgspec.json.Decoder(Line).decode


def read_lines(path: Path) -> Iterator[tuple[str, Line]]:
    """Each line, after where it stands."""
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
