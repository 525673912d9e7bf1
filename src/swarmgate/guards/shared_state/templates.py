"""Filling a tool's key templates from a call's arguments."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from swarmgate.config.state import EACH, Argument, Segment, parse_template
from swarmgate.guards.shared_state.keys import MANY, ONE, Key, covers, is_concrete, segment, show
from swarmgate.protocol.jsonrpc import Json, encode

# A key, and the argument behind each segment as the agent spelled it.
Filled = dict[Key, tuple[Any, ...]]
_Lists = dict[tuple[str, ...], Any]  # It holds the current element of each list that a template goes through.

MAX_PATH = 4096  # A path with more characters names no file, and resolving it costs its length squared.
_MAX_SPELLING = 500


class Spelling(Struct, frozen=True):
    """A key as it was before its case was folded."""

    text: str
    path: str | None = None  # This is the one file that the key names, if it names one.
    given: str = ""  # This is that path as the agent gave it.

    @property
    def is_relative(self) -> bool:
        return not os.path.isabs(self.given) and self.given.partition("/")[0] != "~"


class TooManyKeys(Exception):
    pass


class Template:
    def __init__(self, text: str, root: Path | None = None) -> None:
        self.text = text
        self.segments = parse_template(text)
        self.pattern: Key = tuple(_fixed(each) or ONE for each in self.segments)  # It covers every key it can give.
        self._shown = [show((each,)) for each in self.pattern]
        self._root = root or Path()
        self._variable = [(index, each) for index, each in enumerate(self.segments) if not _fixed(each)]
        self.has_wildcard = any(_fixed(each) in (ONE, MANY) for each in self.segments)
        arguments = [part for each in self.segments for part in each if isinstance(part, Argument)]
        self.has_path = any(each.is_path for each in arguments)  # Filling it then reads the file system.
        paths = [
            index for index, each in self._variable for part in each if isinstance(part, Argument) and part.is_path
        ]
        self._file = paths[0] if len(paths) == 1 and len(self.segments[paths[0]]) == 1 else None
        lists = (each.steps[: end + 1] for each in arguments for end, step in enumerate(each.steps) if step == EACH)
        self._lists = sorted(dict.fromkeys(lists), key=len)

    @property
    def has_list(self) -> bool:
        return bool(self._lists)

    @property
    def example(self) -> Key:
        """What it gives when every argument is there."""
        return tuple(_fixed(each) or "{}" for each in self.segments)

    def can_show(self, key: Key, complete: bool) -> bool:
        """Whether a read with this template can count as a read of `key`."""
        if not covers(self.pattern, key) or (self.has_wildcard and not complete):
            return False
        return MANY in self.pattern or self.is_given(key)

    def is_given(self, key: Key) -> bool:
        """Whether every argument behind `key` was there. An absent one makes a read neither whole nor particular."""
        return len(key) == len(self.pattern) and all(key[index] not in (ONE, MANY) for index, _ in self._variable)

    def fill(
        self,
        arguments: Json,
        into: Filled,
        limit: int,
        spellings: dict[Key, Spelling] | None = None,
        root: Path | None = None,
    ) -> None:
        """`root` takes the place of the connector's own."""
        for made, lists in enumerate(self._elements(arguments, {}, 0) if self._lists else [{}]):
            key, texts = [*self.pattern], [*self._shown]
            values: list[Any] = [None] * len(key)
            for index, parts in self._variable:
                text, values[index] = self._segment(parts, arguments, lists, root or self._root)
                key[index], texts[index] = (ONE, ONE) if text is None else (segment(text), text)
            into[filled := tuple(key)] = tuple(values)
            if spellings is not None:
                spellings[filled] = self._spelling(filled, texts, values)
            if len(into) > limit or made >= limit:
                raise TooManyKeys

    def _spelling(self, key: Key, texts: list[str], values: list[Any]) -> Spelling:
        text = joined if len(joined := ".".join(texts)) <= _MAX_SPELLING else show(key)
        if self._file is None or not isinstance(given := values[self._file], str) or not is_concrete(key):
            return Spelling(text)
        return Spelling(text, texts[self._file], given)

    def _elements(self, arguments: Json, chosen: _Lists, depth: int) -> Iterator[_Lists]:
        """Two arguments under one list come from the same element."""
        if depth == len(self._lists):
            yield chosen
            return
        steps = self._lists[depth]
        items = _value(steps[:-1], arguments, chosen)
        for item in items if isinstance(items, list) else [items]:
            yield from self._elements(arguments, chosen | {steps: item}, depth + 1)

    def _segment(self, parts: Segment, arguments: Json, lists: _Lists, root: Path) -> tuple[str | None, Any]:
        text, value = "", None
        for part in parts:
            if isinstance(part, str):
                text += part
            elif (value := _value(part.steps, arguments, lists)) is None or isinstance(value, dict | list):
                return None, None  # The argument is absent or is not one thing, so it may mean any.
            else:
                text += resolve_path(value, root) if part.is_path and isinstance(value, str) else _text(value)
        return text, value if len(parts) == 1 else text


def resolve_path(path: str, root: Path) -> str:
    """Resolve a path in server-filesystem's order: `..`, then the Unicode form that exists, then links."""
    path = path.replace("\0", "")
    whole = os.path.abspath(root / (os.path.expanduser(path) if path.partition("/")[0] == "~" else path))
    if len(whole) > MAX_PATH:
        return whole
    if whole.isascii():
        return os.path.realpath(whole)
    found = ""
    for name in Path(whole).parts:
        found = os.path.join(found, _existing_form(found, name))
    return os.path.realpath(found)


def _existing_form(folder: str, name: str) -> str:
    """The folder's own spelling of a name, which may mix composed and decomposed letters."""
    if os.path.lexists(os.path.join(folder, name)):
        return name
    composed = unicodedata.normalize("NFC", name)
    try:
        return next((each for each in os.listdir(folder) if unicodedata.normalize("NFC", each) == composed), name)
    except (OSError, ValueError):
        return name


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
