"""Seeded damage to good input. For a long run by hand: FUZZ=50 pytest tests/fuzz --timeout 0"""

import copy
import os
import random

_TIMES = int(os.environ.get("FUZZ", "1"))
ODD_TEXT = [
    *"\"'\\/{}[]:,.*|$%#=&?;~-_0 \t\r\n\0",
    "\r\n",
    "\ufeff",
    "\u2028",
    "\x85",
    "é",
    "İ",
    "²",
    "٣",
    "😀",
    "..",
    "**",
]
ODD_VALUES = [None, True, 0, -1, 2**64, 1e308, 0.5, "", "x", "1e999", "é\0\n", [], [None], [[]], {}, {"": {}}]


def chances(rounds):
    """A generator of its own for each round, so that a failure depends on no earlier one."""
    return map(random.Random, range(rounds * _TIMES))


def damaged(chance, text, pieces=()):
    """Text after up to three insertions, cuts or repeats."""
    for _ in range(chance.randint(0, 3)):
        start = chance.randint(0, len(text))
        end = min(len(text), start + chance.choice((0, 0, 1, 2, 9)))
        new = chance.choice([chance.choice([*ODD_TEXT, *pieces]), chance.choice(pieces or [""]), text[start:end] * 2])
        text = text[:start] + new + text[end:]
    return text


def damaged_bytes(chance, data, pieces=()):
    return damaged(chance, data.decode("latin-1"), [*pieces, "\xff", "\xed\xa0\x80"]).encode("latin-1", "replace")


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])


def damaged_value(chance, value):
    """JSON with one or two members removed, or replaced by an odd value or by another member."""
    value = copy.deepcopy(value)
    for _ in range(chance.randint(1, 2)):
        if places := list(_places(value)):
            (node, key), (other, name) = chance.choice(places), chance.choice(places)
            node[key] = copy.deepcopy(chance.choice([*ODD_VALUES, other[name], other[name]]))
            if chance.random() < 0.2:
                del node[key]
    return value


def cut(chance, data):
    edges = sorted(chance.randint(0, len(data)) for _ in range(chance.randint(0, 6)))
    return [data[start:end] for start, end in zip([0, *edges], [*edges, len(data)], strict=True)]
