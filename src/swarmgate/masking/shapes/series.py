"""Tells the numbers of a column or a list that only pass a card's checksum by chance.

Every card passes the checksum, and one in ten other numbers does. So where most of the numbers in one place fail it,
the few that pass are no cards, provided that they are like the others. One that lies far from them all may be a card
that was typed into the wrong field.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable

_LONG_NUMBER = re.compile(r"(?<![\w.])\d{12,19}+(?!\w|\.\d)", re.ASCII)
_LABEL_BEFORE = re.compile(r"""([A-Za-z_][\w-]*+)["']?[ ]?[:=>][ ]?["']?\Z""")
_BETWEEN_ITEMS = re.compile(r"""["']?(?:,\s*+|[ ]|\r?\n[ ]*+(?:- )?)["']?""")
_CELL_BORDER = re.compile(r"[,;|\t│]|[ ]{2,}+")
_FEWEST_FAILING = 6  # Fewer could be a card that was mistyped several times.
_FARTHEST = 4  # A number is like the others if one of them lies within this many of their average gaps.

Place = tuple[int, str | int]  # This is a number's length, and its label or the index of its column.


def passing_by_chance(text: str, passes: Callable[[str], bool]) -> set[int]:
    """The start of each number that passes, in a place where at least twice as many fail and some are near it."""
    passing: defaultdict[Place, list[re.Match[str]]] = defaultdict(list)
    failing: defaultdict[Place, set[int]] = defaultdict(set)
    column, done = 0, 0
    where: str | int = 0
    is_in_list = False
    for number in _LONG_NUMBER.finditer(text):
        gap, done = text[done : number.start()], number.end()
        _, line_break, lead = gap.rpartition("\n")
        column = len(_CELL_BORDER.findall(lead.lstrip(" "))) + (0 if line_break else column)
        is_in_list = is_in_list and _BETWEEN_ITEMS.fullmatch(gap) is not None
        if not is_in_list:
            label = _LABEL_BEFORE.search(gap[-48:])
            is_in_list = gap.rstrip("\"' \r\n").endswith("[")
            is_cell = not lead.strip("\"' -") or _CELL_BORDER.search(lead.rstrip("\"'")[-2:])
            # A list is a place of its own, and so is a number in a sentence.
            where = label[1] if label else column if is_cell and not is_in_list else -1 - number.start()
        if passes(number[0]):
            passing[len(number[0]), where].append(number)
        else:
            failing[len(number[0]), where].add(int(number[0]))
    by_chance: set[int] = set()
    for place, numbers in passing.items():
        if len(others := sorted(failing[place])) >= max(_FEWEST_FAILING, 2 * len(numbers)):
            by_chance.update(number.start() for number in numbers if _is_among(int(number[0]), others))
    return by_chance


def _is_among(number: int, others: list[int]) -> bool:
    """Whether a number lies near one of the others, which are sorted."""
    at = bisect(others, number)
    nearest = min(abs(number - each) for each in others[max(at - 1, 0) : at + 1])
    return nearest * len(others) <= _FARTHEST * (others[-1] - others[0])
