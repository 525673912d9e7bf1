"""Two shortcuts for JSON records, which are most of what passes a gateway. They only spare the readers work.

A member with a plain value is judged on the spot. In a long list of like records even that is too slow, but the first
record's keys recur in all the others. So each such member whose value is certain to be hidden is set aside in one pass
that never leaves the regex engine. The readers then see only what is left, which is usually nothing. The keys of a
tool's arguments recur in the same way, from one call to the next.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from swarmgate.masking.entries import Entries, may_hold_entries
from swarmgate.masking.findings import Finding
from swarmgate.masking.judge import Judge
from swarmgate.masking.markers import Edit, Tally, edited, marker
from swarmgate.masking.readers.text import NamedValue, Place

_PLAIN_MEMBER = re.compile(r'"([^"\\]{1,128}+)"(?<!ookie")(?<!ookies")\s*+:\s*+(?:"([^"\\]*+)"|([\w.+-]++))', re.I)
_LEAD = re.compile(r'"\w{1,64}": ?"', re.ASCII)  # This is a key, and all that follows up to the text of its value.
_SAMPLE = 1024  # Keys are looked for in this many characters.
_MOST_KEYS = 8
_SLICE = 256 * 1024  # No other thread runs during a pass, so one pass covers only this many characters.
_UNUSED = "\x7f"


def judge_plain_members(text: str, judge: Judge) -> tuple[list[Finding], str]:
    """What to hide in a JSON text's plain members, and a text of the same length in which they are harmless."""
    found: list[Finding] = []
    edits: list[Edit] = []
    entries = Entries(text)
    for member in _PLAIN_MEMBER.finditer(text):
        if not judge.is_name(name := member[1]):
            continue
        is_bare = (group := member.lastindex or 0) == 3
        value = NamedValue((name,), *member.span(group), member[group], Place.DATA, not is_bare, is_bare)
        finding = judge.decide(value, text, entries)
        if not finding and judge.is_name(value.value):  # In `{"key": "password", "value": …}` it names its neighbour.
            continue
        edits.append((*member.span(1), "_" * len(name)))
        if finding:
            found.append(finding)
            edits.append((finding.start, finding.end, "0".ljust(finding.end - finding.start)))
    return found, edited(text, edits)


class Member(NamedTuple):
    pattern: re.Pattern[str]
    stand_in: str  # This is a harmless member, so the text stays the JSON that it was.
    masked: str
    kind: str


class RecordLists:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._members = lru_cache(64)(self._members_for)
        self.members_named = lru_cache(256)(self._members_named)

    def members_in(self, text: str) -> list[Member]:
        """The members that can be set aside, among those of a list's first record."""
        return self._members(tuple(_LEAD.findall(text, 0, min(len(text) // 4, _SAMPLE))))

    def _members_named(self, *keys: str) -> list[Member]:
        """The same for an object with these keys, written without spaces."""
        return self._members_for(tuple(filter(_LEAD.fullmatch, [f'"{key}":"' for key in keys])))

    def _members_for(self, leads: tuple[str, ...]) -> list[Member]:
        members: list[Member] = []
        for lead in dict.fromkeys(leads):
            if len(members) < _MOST_KEYS and (certain := self._judge.certain_kind(lead.split('"')[1])):
                kind, value = certain
                pattern = re.compile(f'{re.escape(lead)}{value}"', re.ASCII)
                stand_in = f'"{_UNUSED}{len(members)}":null'  # A number would be hidden inside a date of birth.
                members.append(Member(pattern, stand_in, f'{lead}{marker(kind, {})}"', kind))
        return members


def set_aside(text: str, members: list[Member], tally: Tally) -> str:
    """The text with a stand-in for each such member. It is the same object if there is none."""
    if _UNUSED in text:
        return text
    if 'alue"' in text and may_hold_entries(text):  # The `key` of an entry stays visible, so the judge must see it.
        members = [each for each in members if not each.masked.lower().startswith('"key"')]
    if len(text) <= _SLICE:
        return _with_stand_ins(text, members, tally)
    rest = "".join([_with_stand_ins(piece, members, tally) for piece in _slices(text)])
    return rest if _UNUSED in rest else text


def _slices(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("}", start + _SLICE) + 1 or len(text)
        yield text[start:end]
        start = end


def _with_stand_ins(text: str, members: list[Member], tally: Tally) -> str:
    for pattern, stand_in, _, kind in members:
        text, count = pattern.subn(stand_in, text)
        if count:
            tally[kind] = tally.get(kind, 0) + count
    return text


def put_back(text: str, members: list[Member]) -> str:
    for member in members:
        text = text.replace(member.stand_in, member.masked)
    return text
