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
from swarmgate.masking.long_texts import READ_ON_THE_LOOP
from swarmgate.masking.markers import cut_point
from swarmgate.protocol.jsonrpc import Json, encode

MAX_LENGTH = 1000  # This many characters are kept.
LEFT_OUT = "(This text is left out, because the call has too many arguments to check it for private ones.)"
_MAX_VALUES = 5000
_MAX_SEARCH = 100_000_000  # This bounds the number of values times the length of the text that they are looked for in.
_MAX_MASKED = 4 * READ_ON_THE_LOOP  # This many bytes of arguments are masked, once their long texts are taken out.
_SHORTEST_VALUE, _LONGEST_NAME = 3, 200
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
    """Hide the values that a text repeats from its call's arguments, if they are masked in those.

    A value such as a password is masked because of the name beside it, which an error's sentence does not have. This
    runs in the event loop, so where the search would take long, it returns `LEFT_OUT` in place of the text.
    """
    values = [str(each) for each in islice(_values(arguments), _MAX_VALUES + 1)] if text else []
    if len(values) > _MAX_VALUES or len(values) * len(text) > _MAX_SEARCH:
        return LEFT_OUT
    if not (repeated := {each for each in values if len(each) >= _SHORTEST_VALUE and each in text}):
        return text
    if len(encode(brief := _without_long_texts(arguments, repeated))) > _MAX_MASKED:
        return LEFT_OUT
    masked = [str(each) for each in _values(masker.arguments(brief))]
    if len(masked) != len(values):  # Masking has made two names equal, so the values cannot be paired.
        return LEFT_OUT
    hidden = {value: shown for value, shown in zip(values, masked, strict=True) if value in repeated and shown != value}
    longest_first = "|".join(map(re.escape, sorted(hidden, key=len, reverse=True)))
    return re.sub(longest_first, lambda found: hidden[found[0]], text) if hidden else text


def _values(value: Any) -> Iterator[object]:
    """Yield each scalar in a JSON value."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield value


def _without_long_texts(value: Any, kept: set[str]) -> Any:
    """Return a JSON value in which each text that is too long to be a name is empty, unless it is in `kept`."""
    if isinstance(value, dict):
        return {name: _without_long_texts(each, kept) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_long_texts(each, kept) for each in value]
    return "" if isinstance(value, str) and len(value) > _LONGEST_NAME and value not in kept else value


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
