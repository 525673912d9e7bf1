"""Reading what a sink received, where a batch that was not acknowledged comes again."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator

from swarmgate.audit.lines import CheckpointLine, KeyLine, Line, RecordLine

BATCH_RECORDS = 256
_REMEMBERED = 4 * BATCH_RECORDS


def without_repeats(lines: Iterable[tuple[str, Line]]) -> Iterator[tuple[str, Line]]:
    """Leaves out the records that open a batch and equal recent ones, and all of a batch that brings nothing new."""
    recent: OrderedDict[str, RecordLine] = OrderedDict()
    keys: list[tuple[str, Line]] = []  # held back until it is known whether their batch is new
    opening = repeated = closed = False
    for place, line in lines:
        if isinstance(line, KeyLine) and len(keys) < _REMEMBERED:
            keys.append((place, line))
            opening = True
        elif isinstance(line, RecordLine) and opening and recent.get(line.hash) == line:
            repeated = True
        elif isinstance(line, CheckpointLine) and repeated and closed:
            keys, opening, repeated = [], False, False
        else:
            yield from (*keys, (place, line))
            keys, opening, repeated, closed = [], False, False, isinstance(line, CheckpointLine)
            if isinstance(line, RecordLine):
                recent[line.hash] = line
                if len(recent) > _REMEMBERED:
                    recent.popitem(last=False)
    yield from keys
