"""Text that an agent has encoded in a call's arguments, as it does to upload a file: in base64, or as a `data:` URI."""

import re
from base64 import b64decode
from string import ascii_letters, digits
from typing import Any

from swarmgate.masking.blobs import Hide, mask_blob
from swarmgate.masking.hints import compiled, utf8
from swarmgate.masking.markers import MARKER, OPENING
from swarmgate.masking.syntax import dumps
from swarmgate.masking.vaulted import base64_forms

_WRAPPING = ("\\n", "\\r", "\\t", " ")  # An encoder breaks or indents its lines with these, as JSON writes them.
_PERCENT_ESCAPES = {f"%{ord(each):02{case}}": each for each in "[]:+/" for case in "xX"}
_OPENINGS = {form for opening in (OPENING, "\0".join(OPENING)) for form in base64_forms(opening)}  # UTF-8 and UTF-16.
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = bytes(byte for byte in range(256) if chr(byte) not in ascii_letters + digits + "+/-_")

_THREE_ASCII_BYTES = r"[A-Za-f][A-HQ-Xg-nw-z0-3][ABEFIJMNQRUVYZcdghklopstwx014589][\w+/-]"
# This finds a JSON string that is a `data:` URI, or base64 with nine ASCII bytes in a row. Ids seldom have them.
ENCODED_TEXT_HINT = rf'"(?:(?i:data):|(?:[\w+/-]{{4}}|\\[rn])*(?:{_THREE_ASCII_BYTES}){{3}})'
_ENCODED = re.compile(r"(?i:data):|[\w+/-]{12}[\w+/=\r\n-]*+\Z", re.ASCII)


def _unquoted(text: str) -> str:
    """A text without the percent escapes that could interrupt a marker or base64."""
    for escape, character in _PERCENT_ESCAPES.items() if "%" in text else ():
        text = text.replace(escape, character)
    return text


def unwrapped(text: str) -> str:
    """A JSON text in which base64 is on one line."""
    for gap in _WRAPPING:
        text = text.replace(gap, "")
    return text


def find_stored_marker(arguments: Any) -> str | None:
    """A marker that a tool could store: as it is, percent-encoded or in base64. It takes a few passes over the text."""
    if found := MARKER.search(text := _unquoted(dumps(arguments))):
        return found[0]
    text = unwrapped(text)
    if not any(form in text for form in _OPENINGS):
        return None
    letters = utf8(text).translate(_FROM_URL_SAFE, _NOT_BASE64) + b"AAAA"
    for start in range(4):  # It is not known where a group of four letters starts.
        decoded = b64decode(letters[start : len(letters) - (len(letters) - start) % 4])
        if found := MARKER.search(decoded.replace(b"\0", b"").decode("latin-1")):
            return found[0]
    return None


def holds_encoded_text(text: str) -> bool:
    return bool(compiled((ENCODED_TEXT_HINT,)).of(text))


def mask_encoded(value: Any, in_text: Hide, in_binary: Hide) -> Any:
    """A JSON value in which each string that is base64 or a `data:` URI is masked for what it encodes."""
    if isinstance(value, dict):
        return {name: mask_encoded(each, in_text, in_binary) for name, each in value.items()}
    if isinstance(value, list):
        return [mask_encoded(each, in_text, in_binary) for each in value]
    return mask_blob(value, in_text, in_binary) if isinstance(value, str) and _ENCODED.match(value) else value
