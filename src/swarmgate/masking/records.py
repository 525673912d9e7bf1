"""A head start on long lists of like JSON records, which are the commonest large results.

The first record's keys recur in all the others. Each such member whose value is certain to be hidden is set aside in
one pass that never leaves the regex engine. The readers then see only what is left, which is usually nothing.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from swarmgate.masking.judge import Judge
from swarmgate.masking.markers import Tally, marker

_LEAD = re.compile(r'"\w{1,64}": ?"', re.ASCII)  # This is a key, and all that follows up to the text of its value.
_SAMPLE = 4096  # Keys are looked for in this many characters.
_MOST_KEYS = 8
_SLICE = 256 * 1024  # No other thread runs during a pass, so one pass covers only this many characters.
_UNUSED = "\x7f"


class _Member(NamedTuple):
    pattern: re.Pattern[str]
    stand_in: str  # This is a harmless member, so the text stays the JSON that it was.
    masked: str
    kind: str


class Records:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._members = lru_cache(64)(self._members_for)

    def _members_for(self, leads: tuple[str, ...]) -> list[_Member]:
        members: list[_Member] = []
        for lead in dict.fromkeys(leads):
            if len(members) < _MOST_KEYS and (certain := self._judge.certain_kind(lead.split('"')[1])):
                kind, value = certain
                pattern = re.compile(f'{re.escape(lead)}{value}"', re.ASCII)
                members.append(_Member(pattern, f'"{_UNUSED}{len(members)}":0', f'{lead}{marker(kind, {})}"', kind))
        return members

    def set_aside(self, text: str, tally: Tally) -> tuple[str, list[_Member]]:
        """The text with a stand-in for each such member, and what `put_back` needs."""
        members = self._members(tuple(_LEAD.findall(text, 0, min(len(text) // 4, _SAMPLE))))
        if not members or _UNUSED in text:
            return text, []
        pieces, start, found = [], 0, 0
        while start < len(text):
            end = text.find("}", start + _SLICE) + 1 or len(text)
            piece, start = text[start:end], end
            for pattern, stand_in, _, kind in members:
                piece, count = pattern.subn(stand_in, piece)
                if count:
                    tally[kind], found = tally.get(kind, 0) + count, found + count
            pieces.append(piece)
        return ("".join(pieces), members) if found else (text, [])


def put_back(text: str, members: list[_Member]) -> str:
    for member in members:
        text = text.replace(member.stand_in, member.masked)
    return text
