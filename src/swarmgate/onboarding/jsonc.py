"""JSON with comments and trailing commas, and edits to it that leave all else in place."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from swarmgate.onboarding.files import with_line_ends_of

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
# The first branch of each takes all that lies between two finds at once, since every edit reads the whole text.
_COMMENT = re.compile(rf'(?:[^"/]++|{_STRING})++|(//[^\r\n]*|/\*(?s:.*?)\*/)|/\*(?s:.*)')
_LAST_COMMA = re.compile(rf'(?:[^",]++|{_STRING}|,(?!\s*[}}\]]))++|(,)')
_GAP = re.compile(r"[\s:,]*")
_COMMA = re.compile(r"\s*,")
_REST_OF_LINE = re.compile(r"[ \t]*\r?\n")
_INDENT = re.compile(r'(?m)^[ \t]+(?=")')
_decode = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    key: str | int  # An item of an array has its index here.
    start: int
    value: int
    end: int


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Replace the pattern's group with spaces, so that positions and line numbers stay the same."""
    return pattern.sub(lambda match: re.sub(r"[^\r\n]", " ", match[1]) if match[1] else match[0], text)


def _plain(text: str) -> str:
    return _blanked(_LAST_COMMA, _blanked(_COMMENT, text))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:  # A client takes the last one, but the person may have meant both.
            raise ValueError(f"the key {key!r} stands twice in one object")
        found[key] = value
    return found


def loads(text: str) -> Any:
    """Parse the text. Raises ValueError."""
    return json.loads(_plain(text).rstrip() or "{}", object_pairs_hook=_unique)


def _members(plain: str, opening: int) -> list[_Member]:
    def past_gap(position: int) -> int:
        return gap.end() if (gap := _GAP.match(plain, position)) else position

    members: list[_Member] = []
    start = past_gap(opening + 1)
    while plain[start] not in "}]":
        key, after = _decode(plain, start) if plain[opening] == "{" else (len(members), start)
        members.append(_Member(key, start, past_gap(after), _decode(plain, past_gap(after))[1]))
        start = past_gap(members[-1].end)
    return members


def _descend(plain: str, place: Sequence[str | int]) -> tuple[int, list[_Member], Sequence[str | int]]:
    """Find the innermost object on the way to `place`. Return where it opens, its members, and the remaining keys."""
    members = _members(plain, opening := plain.index("{"))
    while len(place) > 1 and (inner := next((each for each in members if each.key == place[0]), None)):
        opening, members, place = inner.value, _members(plain, inner.value), place[1:]
    return opening, members, place


def put(text: str, place: Sequence[str], value: Any) -> str:
    """Set the member at `place`. A new member goes first in its object, so that no other member needs a new comma."""
    if not _plain(text).strip():
        text += with_line_ends_of(text, "\n" * bool(text) + "{}\n")
    plain = _plain(text)
    opening, members, (key, *below) = _descend(plain, place)
    for name in reversed(below):
        value = {name: value}
    unit = found[0] if (found := _INDENT.search(plain)) else "  "
    outer = "\n" + unit * (len(place) - len(below) - 1)
    written = json.dumps(value, indent=unit, ensure_ascii=False).replace("\n", outer + unit)
    if old := next((each for each in members if each.key == key), None):
        return text[: old.value] + with_line_ends_of(text, written) + text[old.end :]
    written = f"{outer}{unit}{json.dumps(key, ensure_ascii=False)}: {written}" + "," * bool(members)
    line = _REST_OF_LINE.match(plain, at := opening + 1)
    if line and "/*" not in text[at : line.end()]:  # A comment after the brace stays there.
        at += len(line[0].rstrip("\r\n"))
    elif not members:
        written += outer
    return text[:at] + with_line_ends_of(text, written) + text[at:]


def insert_after(text: str, place: Sequence[str | int], value: Any, key: str | None = None) -> str:
    """Add an item after the array's item at `place`, or with `key`, a member after the object's member there."""
    _, members, (last,) = _descend(_plain(text), place)
    _, start, _, end = next(each for each in members if each.key == last)
    indent = text[text.rfind("\n", 0, start) + 1 : start]
    gap = " " if indent.strip() else with_line_ends_of(text, "\n") + indent
    written = json.dumps([value] if key is None else {key: value}, ensure_ascii=False)[1:-1]
    return f"{text[:end]},{gap}{written}{text[end:]}"


def remove(text: str, place: Sequence[str | int]) -> str:
    """Remove the member or item at `place`, and keep the comments around it."""
    bare = _blanked(_COMMENT, text)
    _, members, (key,) = _descend(_blanked(_LAST_COMMA, bare), place)
    index = [each.key for each in members].index(key)
    _, start, _, end = members[index]
    if comma := _COMMA.match(bare, end):
        text = text[: comma.end() - 1] + text[comma.end() :]
    line = text.rfind("\n", 0, start) + 1
    if not text[line:start].strip() and (rest := _REST_OF_LINE.match(text, end)):
        start, end = line, rest.end()
    elif text[line:start].strip() and text[start - 1] == " ":
        start -= 1
    text = text[:start] + text[end:]
    if not comma and index:
        before = bare.index(",", members[index - 1].end)
        text = text[:before] + text[before + 1 :]
    return text
