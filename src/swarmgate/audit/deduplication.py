"""Reading what a sink received, where a batch that was not acknowledged comes again."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from hashlib import sha256

from swarmgate.audit.lines import CheckpointLine, KeyLine, Line, RecordLine
from swarmgate.protocol.jsonrpc import encode

BATCH_RECORDS = 256
_REMEMBERED = 4 * BATCH_RECORDS


def without_repeats(lines: Iterable[tuple[str, Line]]) -> Iterator[tuple[str, Line]]:
    """Leaves out the records that open a batch and equal recent ones, and all of a batch that brings nothing new."""
    recent: OrderedDict[bytes, None] = OrderedDict()
    keys: list[tuple[str, Line]] = []  # held back until it is known whether their batch is new
    opening = repeated = closed = False
    for place, line in lines:
        if isinstance(line, KeyLine) and len(keys) < _REMEMBERED:
            keys.append((place, line))
            opening = True
        elif isinstance(line, RecordLine) and opening and _digest(line) in recent:
            repeated = True
        elif isinstance(line, CheckpointLine) and repeated and closed:
            keys, opening, repeated = [], False, False
        else:
            yield from (*keys, (place, line))
            keys, opening, repeated, closed = [], False, False, isinstance(line, CheckpointLine)
            if isinstance(line, RecordLine):
                recent[_digest(line)] = None
                if len(recent) > _REMEMBERED:
                    recent.popitem(last=False)
    yield from keys


def _digest(line: RecordLine) -> bytes:
    """Of the whole line, since the `hash` in it is not checked for one that is left out."""
    return sha256(encode(line)).digest()
