"""Finding one's way in text that may hold JSON, without parsing it: it may be broken, cut short or very deep."""

import json
import re
from typing import Any

import msgspec

from swarmgate.protocol.large_json import parse

_OPENS = re.compile(r"\s*+[\[{]")
# This passes what the strict parser refuses and others accept: NaN, lone surrogates, deep nesting, JSON Lines,
# and a text that is cut short.
_OPEN_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
_JSON_TOKENS = re.compile(
    rf'(?:{_OPEN_STRING}"|[\s\[\]{{}},:\d.eE+-]++|true|false|null|NaN|Infinity)*+(?:{_OPEN_STRING}\\?|[a-z]{{1,4}})?'
)
_check = msgspec.json.Decoder(msgspec.Raw).decode
_encode = msgspec.json.Encoder().encode
_tolerant = json.JSONDecoder(strict=False).decode


def dumps(value: Any) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:  # The value holds a lone surrogate.
        return json.dumps(value)


def loads(text: str) -> Any:
    try:
        return parse(text)
    except ValueError:
        return _tolerant(text)


def unescaped(body: str) -> str | None:
    """What stands between the quotes of a JSON string, decoded. None if its escapes are not JSON's."""
    try:
        return str(loads(f'"{body}"'))
    except ValueError:
        return None


def is_json(text: str) -> bool:
    """Whether the whole text is JSON objects or arrays, so that no other reader need look at it."""
    if not _OPENS.match(text):
        return False
    try:
        _check(text)
    except (ValueError, RecursionError):
        return _JSON_TOKENS.fullmatch(text) is not None
    return True


class Quotes:
    """Says whether a position lies in a double-quoted string. Positions are asked for in rising order."""

    def __init__(self, text: str) -> None:
        self._text, self._at, self._count = text, 0, 0

    def inside(self, at: int) -> bool:
        _, newline, passed = self._text[self._at : at].rpartition("\n")
        count = passed.replace("\\\\", "").replace('\\"', "").count('"')
        self._at, self._count = at, count if newline else self._count + count
        return self._count % 2 == 1
