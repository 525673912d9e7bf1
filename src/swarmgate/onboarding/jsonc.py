"""JSON with comments and trailing commas, and edits to it that leave all else in place."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
# The first branch of each takes all that lies between two finds at once, so that a long text runs little Python.
_COMMENT = re.compile(rf'(?:[^"/]++|{_STRING})++|(//[^\r\n]*|/\*(?s:.*?)\*/)|/\*(?s:.*)')
_LAST_COMMA = re.compile(rf'(?:[^",]++|{_STRING}|,(?!\s*[}}\]]))++|(,)')
_GAP = re.compile(r"[\s:,]*")
_THROUGH_COMMA = re.compile(r"(?:\s++|//[^\r\n]*+|/\*(?s:.*?)\*/)*+,")
_REST_OF_LINE = re.compile(r"[ \t]*\r?\n")
_REST_WITH_COMMENT = re.compile(r"[ \t]*+(?://[^\r\n]*+)?(?=\r?\n)")
_REMARK = re.compile(r"(?P<comma>[ \t]*+,)?(?P<comment>[ \t]*+(?://[^\r\n]*+|/\*(?:(?!\*/).)*+\*/[ \t]*+))(?=\r?\n)")
_INDENT = re.compile(r'(?m)^[ \t]+(?=")')
_decode = json.JSONDecoder().raw_decode

Key = str | int  # An item of an array has its index as its key.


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


def _dumps(value: Any, indent: str | None = None) -> str:
    """Write characters as they are, except half of a surrogate pair, which UTF-8 cannot hold."""
    return json.dumps(value, indent=indent, ensure_ascii=False).encode(errors="backslashreplace").decode()


def loads(text: str) -> Any:
    """Parse the text. Raises ValueError."""
    return json.loads(_plain(text).rstrip() or "{}", object_pairs_hook=_unique)


@dataclass(eq=False)
class _Member:
    """The text of one member of an object, or of one item of an array."""

    gap: str  # This holds the spaces, the comments and the comma that come before it.
    label: str  # This is the key with its colon. An item has none.
    value: "str | _Container"

    def __str__(self) -> str:
        return f"{self.gap}{self.label}{self.value}"

    def opened(self) -> "_Container":
        """Return the value, split into its members. A value that no edit reaches into stays one piece of text."""
        if isinstance(self.value, str):
            self.value = _Container(self.value)
        return self.value

    def indent(self) -> str | None:
        """Return the spaces before the member if it begins a line, or else None."""
        _, line_end, spaces = self.gap.rpartition("\n")
        return spaces if line_end and not spaces.strip() else None


class _Container:
    """The text of an object or an array. The last of its `members` stands for the closing bracket."""

    def __init__(self, text: str) -> None:
        def past_gap(position: int) -> int:
            return gap.end() if (gap := _GAP.match(plain, position)) else position

        plain = _plain(text)
        end = past_gap(0) + 1
        self._opening, is_object = text[:end], plain[end - 1] == "{"
        self.members: list[_Member] = []
        self.named: dict[str, _Member] = {}
        while plain[start := past_gap(end)] not in "}]":
            key, after = _decode(plain, start) if is_object else (None, start)
            gap, end = text[end:start], _decode(plain, value := past_gap(after))[1]
            self.members.append(_Member(gap, text[start:value], text[value:end]))
            if key is not None:
                self.named[key] = self.members[-1]
        self.members.append(_Member(text[end:start], text[start:], ""))

    def __str__(self) -> str:
        return self._opening + "".join(map(str, self.members))

    def index(self, key: Key) -> int:
        return key if isinstance(key, int) else self.members.index(self.named[key])

    def insert(self, index: int, gap: str, key: str | None, value: str) -> None:
        label = "" if key is None else f"{_dumps(key)}: "
        self.members.insert(index, member := _Member(gap, label, value))
        if key is not None:
            self.named[key] = member


class Document:
    """The text of an object under edit, which `str` joins again. It is parsed once, however many edits follow."""

    def __init__(self, text: str) -> None:
        self._line_end = "\r\n" if "\r\n" in text else "\n"
        if not (plain := _plain(text)).strip():
            text += self._line_end * bool(text) + "{}" + self._line_end
        self._unit = found[0] if (found := _INDENT.search(plain)) else "  "
        self._root = _Container(text)

    def __str__(self) -> str:
        return str(self._root)

    def _descend(self, place: Sequence[Key]) -> tuple[_Container, Sequence[Key]]:
        """Return the innermost object or array on the way to `place`, and the keys that remain."""
        holder = self._root
        while len(place) > 1 and (inner := holder.named.get(str(place[0]))):
            holder, place = inner.opened(), place[1:]
        return holder, place

    def put(self, place: Sequence[str], value: Any) -> None:
        """Set the member at `place`. A new one goes first in its object, so that no other member needs a new comma."""
        holder, (key, *below) = self._descend(place)
        for name in reversed(below):
            value = {name: value}
        outer = self._line_end + self._unit * (len(place) - len(below) - 1)
        written = _dumps(value, self._unit).replace("\n", outer + self._unit)
        if old := holder.named.get(str(key)):
            old.value = written
            return
        first, has_members = holder.members[0], len(holder.members) > 1
        comment = _REST_WITH_COMMENT.match(first.gap)  # A comment after the brace stays there.
        at = comment.end() if comment else 0
        holder.insert(0, first.gap[:at] + outer + self._unit, str(key), written)
        first.gap = ("," if has_members else "" if comment else outer) + first.gap[at:]

    def copy_wording(self, place: Sequence[str], source: "Document") -> None:
        """Write the value at `place` as `source` does, with its comments. Both documents must have it."""
        (holder, (key,)), (original, _) = self._descend(place), source._descend(place)
        holder.named[str(key)].value = re.sub(r"\r?\n", self._line_end, str(original.named[str(key)].value))

    def insert_after(self, place: Sequence[Key], value: Any, key: str | None = None) -> None:
        """Add an item after the array's item at `place`, or with `key`, a member after the object's member there."""
        holder, (last,) = self._descend(place)
        indent = holder.members[index := holder.index(last)].indent()
        gap = ", " if indent is None else f",{self._line_end}{indent}"
        following = holder.members[index + 1]
        if indent is not None and (remark := _REMARK.match(following.gap)):
            # A comment at the end of the line is about the member there, so the new one goes below it.
            gap = f"{remark['comma'] or ','}{remark['comment']}{self._line_end}{indent}"
            following.gap = "," * bool(remark["comma"]) + following.gap[remark.end() :]
        holder.insert(index + 1, gap, key, _dumps(value))

    def remove(self, place: Sequence[Key]) -> None:
        """Remove the member or item at `place`, and keep the comments around it."""
        holder, (key,) = self._descend(place)
        removed = holder.members.pop(index := holder.index(key))
        holder.named.pop(str(key), None)
        before, indent, following = removed.gap, removed.indent(), holder.members[index]
        after = _without_comma(following.gap)
        if indent is not None and (rest := _REST_OF_LINE.match(after)):
            before, after = before.removesuffix(indent), after[rest.end() :]
        elif indent is None:
            before = before.removesuffix(" ")
        if not _THROUGH_COMMA.match(following.gap):  # It was the last, so the comma before it goes.
            before = _without_comma(before)
        following.gap = before + after


def _without_comma(gap: str) -> str:
    comma = _THROUGH_COMMA.match(gap)
    return gap[: comma.end() - 1] + gap[comma.end() :] if comma else gap
