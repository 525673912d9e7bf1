"""Putting values into a path, a query or a header so that they stay values. No I/O."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from swarmgate.protocol.jsonrpc import encode
from swarmgate.protocol.refusal import Code, Refusal

_PATH_TEXT = "/%!$&'()*+,;=:@"
_NOT_IN_HEADER = re.compile(r"[^\t -~]")


def unfit(name: str, problem: str) -> Refusal:
    return Refusal(Code.VALIDATION_ERROR, f"{name} {problem}.", "Nothing was sent. Correct it and call again.")


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # many clients cannot tell 7 from 7.0
    return value if isinstance(value, str) else encode(value).decode()


def escaped(value: Any) -> str:
    return quote(as_text(value), safe="")


def literal_path(text: str) -> str:
    """Part of a path as its author wrote it."""
    return quote(text, safe=_PATH_TEXT)


def in_path(name: str, value: Any, encoded_slashes: bool) -> str:
    """A slash is refused by default, because many servers decode %2F before they choose a route."""
    text = "" if value is None else as_text(value)
    steps = re.split(r"[/\\]", text)
    if len(steps) > 1 and not encoded_slashes:
        raise unfit(name, "is one part of a path, so it cannot hold a slash or a backslash")
    if any(step.partition(";")[0].strip() in ("", ".", "..") for step in steps):  # some servers drop what follows a ;
        raise unfit(name, "is part of a path, so it cannot be empty, . or ..")
    return escaped(text)


def in_header(name: str, value: Any) -> str:
    if _NOT_IN_HEADER.search(text := as_text(value)):
        raise unfit(name, "is sent as a header, so it can hold only printable ASCII, on one line")
    return text


def pairs(fields: Iterable[tuple[str, Any]]) -> list[str]:
    """The encoded `name=value` pairs of a query or a form. A list repeats its name, and None is left out."""
    return [
        f"{escaped(name)}={escaped(item)}"
        for name, value in fields
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
