"""Loads YAML as JSON values.

The values are built from libyaml's events, because a spec can be megabytes long, and so that no nesting can exhaust the
stack.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

import yaml

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Aliases may stand for this many values in all, since they can make a small file stand for a huge tree.
_MAX_ALIASED = 2_000_000
_ADVICE = {"\t": "use spaces, not tabs", "```": "remove Markdown's ``` lines"}
_LINE_DEPTH = 3  # Line numbers are kept for keys down to this depth, such as paths./pets.get.

Lines = dict[tuple[str, ...], int]


class Malformed(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass(slots=True)
class _OpenCollection:
    value: Any
    anchor: str | None
    count_at_start: int  # This many values had been read when it opened.
    key: str | None = None


def _scalar(event: yaml.ScalarEvent) -> Any:
    """Read a scalar as YAML 1.2 does, so that `no`, `12:30` and a date are text."""
    text = event.value
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return text
    if len(text) < 6 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return json.loads(text) if _NUMBER.fullmatch(text) else text


class _Builder:
    def __init__(self, max_depth: int) -> None:
        self.documents: list[Any] = []
        self.lines: Lines = {}
        self._stack = [_OpenCollection(self.documents, None, 0)]
        self._anchors: dict[str | None, tuple[Any, int]] = {}
        self._count = self._aliased = 0
        self._max_depth = max_depth

    def feed(self, event: Any) -> None:
        """Add one event to the values. Raise ValueError if it makes them invalid."""
        top, kind = self._stack[-1], type(event)
        if kind is yaml.ScalarEvent:
            if top.key is None and type(top.value) is dict:
                self._key(top, event)
            else:
                self._put(_scalar(event), event.anchor, 1)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(self._stack) > self._max_depth:
                raise ValueError(f"it nests deeper than {self._max_depth} levels (limits.json_depth)")
            self._stack.append(_OpenCollection({} if kind is yaml.MappingStartEvent else [], event.anchor, self._count))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            self._stack.pop()
            size, self._count = self._count - top.count_at_start + 1, top.count_at_start
            self._put(_merged(top.value), top.anchor, size)
        elif kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise ValueError("an alias has no anchor before it, or contains itself")
            value, size = self._anchors[event.anchor]
            self._aliased += size
            if self._aliased > _MAX_ALIASED:
                raise ValueError(f"its aliases stand for more than {_MAX_ALIASED:,} values")
            self._put(value, None, size)

    def _key(self, top: _OpenCollection, event: Any) -> None:
        if event.value in top.value:
            raise ValueError(f"the key {event.value} is there twice")
        top.key = event.value
        if len(self._stack) <= _LINE_DEPTH + 1:
            self.lines[tuple(each.key or "" for each in self._stack[1:])] = event.start_mark.line + 1

    def _put(self, value: Any, anchor: str | None, size: int) -> None:
        top = self._stack[-1]
        self._count += size
        if anchor:
            self._anchors[anchor] = value, size
        if type(top.value) is list:
            top.value.append(value)
        elif top.key is None:
            raise ValueError("a key must be plain text; put one that starts with { in quotes")
        else:
            top.value[top.key], top.key = value, None


def _merged(value: Any) -> Any:
    if type(value) is not dict or "<<" not in value:
        return value
    sources = value.pop("<<")
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise ValueError("<< merges only mappings")
        value = source | value
    return value


def load(text: str, max_depth: int) -> tuple[Any, Lines]:
    builder, line = _Builder(max_depth), 0
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            line = event.start_mark.line + 1 if event.start_mark else line
            builder.feed(event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        shown = text.split("\n")[line - 1 : line]
        advice = next((f"; {advice}" for sign, advice in _ADVICE.items() if sign in "".join(shown)), "")
        if not advice and "\N{NO-BREAK SPACE}" in text:
            advice = "; the file holds a no-break space, as text copied from a page does"
        raise Malformed(line, f"not valid YAML: {error.problem}{advice}") from None
    except yaml.YAMLError:
        raise Malformed(0, "it holds a control character") from None
    except ValueError as error:
        raise Malformed(line, str(error)) from None
    if len(documents := [each for each in builder.documents if each is not None]) > 1:
        raise Malformed(0, "it holds several YAML documents; remove the --- line between them")
    return next(iter(documents), None), builder.lines
