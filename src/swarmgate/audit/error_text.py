"""The text that says why a call failed: a refusal's message, or a tool's own error.

It may name a person, so it is part of the erasable body. It takes the place of a result that is not stored, as a JSON
string, whereas a result is always an object. Where the whole result is stored, the text is read from that.
"""

import re
from collections.abc import Iterator
from html import unescape
from itertools import islice
from typing import Any

import msgspec

from swarmgate.masking import Masker
from swarmgate.masking.markers import cut_point
from swarmgate.protocol.jsonrpc import Json, encode

MAX_LENGTH = 1000  # This many characters are kept.
_MAX_VALUES, _VALUE_LENGTHS = 500, range(3, MAX_LENGTH)  # These bound the work of `without_masked_arguments`.
_ENVELOPE_PARTS = re.compile(r'<(?:message|detail key="([^"<]*)")>([^<]*)<')


def error_of(answer: Json) -> str | None:
    """Return the whole text of a JSON-RPC error or of a tool's error result, and None for any other answer."""
    if "code" in answer and "message" in answer:
        return str(answer["message"])
    if not answer.get("isError"):
        return None
    blocks = answer["content"] if isinstance(answer.get("content"), list) else []
    texts = [block["text"] for block in blocks if isinstance(block, dict) and isinstance(block.get("text"), str)]
    if not texts and "structuredContent" in answer:
        return encode(answer["structuredContent"]).decode()
    return "\n".join(map(_without_envelope, texts))


def _without_envelope(text: str) -> str:
    """Keep the message and the details of a `<tool_error>`. Its advice is for the model."""
    parts = _ENVELOPE_PARTS.findall(text) if text.startswith("<tool_error ") else []
    return "\n".join(unescape(f"{key}: {said}" if key else said) for key, said in parts) or text


def without_masked_arguments(text: str, arguments: Json, masker: Masker) -> str:
    """Hide the values that an error repeats from its call's arguments, if they are masked in those.

    A value such as a password is masked because of its key, which an error's sentence does not have.
    """
    hidden: dict[str, str] = {}
    for keys, value in islice(_values(arguments), _MAX_VALUES):
        if len(plain := str(value)) in _VALUE_LENGTHS and plain in text:
            shown: Any = value
            for key in reversed(keys):
                shown = {key: shown}
            shown = masker.arguments(shown)
            while isinstance(shown, dict):
                (shown,) = shown.values()
            if shown != value:
                hidden[plain] = str(shown)
    longest_first = "|".join(map(re.escape, sorted(hidden, key=len, reverse=True)))
    return re.sub(longest_first, lambda found: hidden[found[0]], text) if hidden else text


def _values(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], object]]:
    """Yield each scalar in a JSON value, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _values(each, (*keys, key))
    elif isinstance(value, list):
        for each in value:
            yield from _values(each, keys)
    else:
        yield keys, value


def shortened(masked: str) -> str:
    """Cut a text that is already masked. A cut before masking could leave half of a value, which no rule would know."""
    if len(masked) <= MAX_LENGTH:
        return masked
    end = cut_point(masked, MAX_LENGTH)
    return f"{masked[:end]}\N{HORIZONTAL ELLIPSIS} ({len(masked) - end:,} more characters)"


def is_error_text(stored: str) -> bool:
    """Whether a body's `result` holds only the error's text."""
    return stored.startswith('"')


def stored_error(stored: str) -> str | None:
    """Return the error's text from a body's `result`."""
    try:
        found = msgspec.json.decode(stored, type=str | Json)
    except msgspec.DecodeError:  # The body was edited, which `audit verify` reports.
        return None
    return found if isinstance(found, str) else shortened(error_of(found) or "") or None
