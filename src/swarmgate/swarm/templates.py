"""Filling a tool's key templates from a call's arguments."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from swarmgate.config.state import EACH, Argument, Segment, parse_template
from swarmgate.policy.keys import MANY, ONE, Key, segment
from swarmgate.protocol.jsonrpc import Json, encode

# A key, and the argument behind each segment as the agent spelled it.
Filled = dict[Key, tuple[Any, ...]]
_Lists = dict[tuple[str, ...], Any]  # the element at hand of each list that a template goes through


class TooManyKeys(Exception):
    pass


class Template:
    def __init__(self, text: str, root: Path | None = None) -> None:
        self.segments = parse_template(text)
        self.pattern: Key = tuple(_fixed(each) or ONE for each in self.segments)  # covers all that it can give
        self._root = root or Path()
        self._variable = [(index, each) for index, each in enumerate(self.segments) if not _fixed(each)]
        arguments = [part for each in self.segments for part in each if isinstance(part, Argument)]
        lists = (each.steps[: end + 1] for each in arguments for end, step in enumerate(each.steps) if step == EACH)
        self._lists = sorted(dict.fromkeys(lists), key=len)

    def fill(self, arguments: Json, into: Filled, limit: int) -> None:
        for made, lists in enumerate(self._elements(arguments, {}, 0) if self._lists else [{}]):
            key, values = list(self.pattern), [None] * len(self.pattern)
            for index, parts in self._variable:
                key[index], values[index] = self._segment(parts, arguments, lists)
            into[tuple(key)] = tuple(values)
            if len(into) > limit or made >= limit:
                raise TooManyKeys

    def _elements(self, arguments: Json, chosen: _Lists, depth: int) -> Iterator[_Lists]:
        """Two arguments under one list come from the same element."""
        if depth == len(self._lists):
            yield chosen
            return
        steps = self._lists[depth]
        items = _value(steps[:-1], arguments, chosen)
        for item in items if isinstance(items, list) else [items]:
            yield from self._elements(arguments, chosen | {steps: item}, depth + 1)

    def _segment(self, parts: Segment, arguments: Json, lists: _Lists) -> tuple[str, Any]:
        text, value = "", None
        for part in parts:
            if isinstance(part, str):
                text += part
            elif (value := _value(part.steps, arguments, lists)) is None or isinstance(value, dict | list):
                return ONE, None  # absent, or not one thing: it may mean any
            else:
                text += self._path(value) if part.is_path and isinstance(value, str) else _text(value)
        return segment(text), value

    def _path(self, path: str) -> str:
        return os.path.realpath(self._root / os.path.expanduser(path.strip().strip("\"'").replace("\0", "")))


def _fixed(parts: Segment) -> str | None:
    if len(parts) > 1 or not isinstance(parts[0], str):
        return None
    return parts[0] if parts[0] in (ONE, MANY) else segment(parts[0])


def _value(steps: tuple[str, ...], arguments: Json, lists: _Lists) -> Any:
    value: Any = arguments
    for end, step in enumerate(steps, 1):
        member = value.get(step) if isinstance(value, dict) else None
        value = lists[steps[:end]] if step == EACH else member
    return value


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return str(int(value)) if isinstance(value, float) and value.is_integer() else encode(value).decode()
