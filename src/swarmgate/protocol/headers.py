"""Writes and checks the HTTP headers that mirror a modern request's body (2026-07-28, Streamable HTTP)."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any

from swarmgate.protocol.jsonrpc import HEADER_MISMATCH, Json, RpcError

NAME_PARAM = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")  # RFC 9110 defines a token in section 5.6.2.

# This maps a header's name to the path of the argument that it mirrors.
ParamHeaders = dict[str, tuple[str, ...]]

# A value that matches this is sent as it is: it is printable, has no space at either end, and does not look encoded.
_PLAIN = re.compile(r"(?! |=\?base64(?=\?).*\?=\Z)[ -~]*+(?<! )")
_OPEN, _CLOSE = "=?base64?", "?="
_MARK = "x-mcp-header"


def encode_value(text: str) -> str:
    """Return `text` in a form that a header can carry, which is base64 unless it is plain ASCII."""
    if _PLAIN.fullmatch(text):
        return text
    return _OPEN + base64.b64encode(text.encode()).decode() + _CLOSE


def decode_value(value: str) -> str:
    """Undo `encode_value`. Raises `RpcError` if the base64 is damaged."""
    if not (value.startswith(_OPEN) and value.endswith(_CLOSE)):
        return value
    try:
        return base64.b64decode(value[len(_OPEN) : -len(_CLOSE)], validate=True).decode()
    except ValueError:
        raise RpcError(HEADER_MISMATCH, "A header's =?base64?...?= value is not base64 of UTF-8.") from None


def param_headers(schema: Json) -> ParamHeaders:
    """Read a tool's `x-mcp-header` marks. Raises ValueError if they break the specification's rules."""
    found: ParamHeaders = {}
    for path, prop in _marked(schema, ()):
        name = prop[_MARK]
        if not path:
            raise ValueError(f"{_MARK} must be on a property reached through `properties` alone")
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            raise ValueError(f"{_MARK} {name!r} is not a valid header name")
        if prop.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{_MARK} {name!r} must be on a string, integer or boolean")
        header = f"mcp-param-{name.lower()}"
        if header in found:
            raise ValueError(f"{_MARK} {name!r} is used twice")
        found[header] = path
    return found


def _marked(node: Any, path: tuple[str, ...] | None) -> Iterator[tuple[tuple[str, ...] | None, Json]]:
    """Yield each marked schema with its path, which is None unless only `properties` lead to it."""
    if isinstance(node, list):
        for item in node:
            yield from _marked(item, None)
    elif isinstance(node, dict):
        if _MARK in node:
            yield path, node
        for keyword, value in node.items():
            if keyword == "properties" and isinstance(value, dict):
                for name, prop in value.items():
                    yield from _marked(prop, None if path is None else (*path, name))
            elif keyword not in ("const", "default", "enum", "examples"):
                yield from _marked(value, None)


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def param_values(params: ParamHeaders, arguments: Any) -> dict[str, str]:
    """Return the text of each header whose argument is present."""
    values = {}
    for header, path in params.items():
        if isinstance(value := _at(arguments, path), bool):
            values[header] = str(value).lower()
        elif isinstance(value, float) and value.is_integer():
            values[header] = str(int(value))
        elif value is not None:
            values[header] = str(value)
    return values


def check_params(params: ParamHeaders, arguments: Any, headers: Mapping[str, str]) -> None:
    """Raise `RpcError` unless each mirrored header agrees with its argument."""
    expected = param_values(params, arguments)
    for header in params:
        sent = None if header not in headers else decode_value(headers[header])
        if sent and type(_at(arguments, params[header])) in (int, float):
            sent = sent.removesuffix(".0")  # Integers are compared as numbers.
        if expected.get(header) != sent:
            raise RpcError(HEADER_MISMATCH, f"The {header} header does not match the argument that it mirrors.")
