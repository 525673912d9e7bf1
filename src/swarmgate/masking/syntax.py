"""Finding one's way in text that may hold JSON, without parsing it: it may be broken, cut short or very deep."""

import json
import re
from typing import Any

import msgspec

from swarmgate.protocol.large_json import parse

STRING_BODY = r'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+'
_TOKEN = re.compile(rf'"({STRING_BODY})"?(\s*+:)?|[][{{}}]')
_encode = msgspec.json.Encoder().encode
_tolerant = json.JSONDecoder(strict=False).decode


def dumps(value: Any) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:  # a lone surrogate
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


def container_end(text: str, start: int) -> int:
    """Where the object or array that opens at `start` ends."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[1] is None:
            depth += 1 if token[0] in "[{" else -1
            if not depth:
                return token.end()
    return len(text)


class Quotes:
    """Says whether a position lies in a double-quoted string. Positions are asked for in rising order."""

    def __init__(self, text: str) -> None:
        self._text, self._at, self._count = text, 0, 0

    def inside(self, at: int) -> bool:
        _, newline, passed = self._text[self._at : at].rpartition("\n")
        count = passed.replace("\\\\", "").replace('\\"', "").count('"')
        self._at, self._count = at, count if newline else self._count + count
        return self._count % 2 == 1


class Ancestors:
    """Gives the keys that lead to a position. Positions are asked for in rising order."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._keys: list[str] = []  # the current key of each open object

    def of(self, at: int, count: int) -> list[str]:
        """The nearest `count` keys above the key that starts at `at`."""
        keys = self._keys
        for token in _TOKEN.finditer(self._text, self._at, at):
            if token[0] == "{":
                keys.append("")
            elif keys and token[0] == "}":
                keys.pop()
            elif keys and token[2]:
                keys[-1] = token[1]
        self._at = at
        return keys[-count - 1 : -1]
