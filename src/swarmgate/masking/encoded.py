"""Text that an agent has encoded in a call's arguments, as it does to upload a file: in base64, or as a `data:` URI."""

import asyncio
import re
from base64 import b64decode
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from string import ascii_letters, digits
from typing import Any

from swarmgate.masking.archives import TooLarge, unpacked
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
_ARCHIVE = re.compile(r"(?:H4sI[A-H]|UEsDB)[\w+/-]*+", re.ASCII)  # A gzip or a zip file starts so in base64.
_TELLTALES = (*_OPENINGS, "H4sI", "UEsDB")

# These are reported in place of a marker, since a file that has not been searched may hold one.
PACKED = "a compressed file"
UNSEARCHED = "a compressed file that is too large to search for a marker"

# A small request can take long to unpack, so that happens where neither the event loop nor a large result waits for it.
_unpacking = ThreadPoolExecutor(1, "archives")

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
    """A marker that a tool could store: as it is, percent-encoded or in base64. It takes a few passes over the text.

    If there is none but there is a gzip or zip file in base64, it returns `PACKED`, and `find_packed_marker` must look.
    """
    if found := MARKER.search(text := _unquoted(dumps(arguments))):
        return found[0]
    text = unwrapped(text)
    if not any(map(text.__contains__, _TELLTALES)):
        return None
    return _marker_in_base64(text) or (PACKED if _ARCHIVE.search(text) else None)


async def find_packed_marker(arguments: Any) -> str | None:
    """A marker in the arguments' compressed files, or `UNSEARCHED` if those unpack to more than their limit."""
    return await asyncio.get_running_loop().run_in_executor(_unpacking, _marker_in_archives, arguments)


def _marker_in_base64(text: str) -> str | None:
    if not any(form in text for form in _OPENINGS):
        return None
    letters = _letters(text)
    # It is not known where a group of four letters starts.
    return _marker_in(_decoded(letters[start:]) for start in range(4))


def _marker_in_archives(arguments: Any) -> str | None:
    text = unwrapped(_unquoted(dumps(arguments)))
    try:
        return _marker_in(unpacked(_decoded(_letters(found[0])) for found in _ARCHIVE.finditer(text)))
    except TooLarge:
        return UNSEARCHED


def _letters(text: str) -> bytes:
    return utf8(text).translate(_FROM_URL_SAFE, _NOT_BASE64)


def _decoded(letters: bytes) -> bytes:
    return b64decode(letters + b"A" * (-len(letters) % 4))


def _marker_in(files: Iterable[bytes]) -> str | None:
    """NULs are dropped, so that text in UTF-16 is read too."""
    found = (MARKER.search(each.replace(b"\0", b"").decode("latin-1")) for each in files)
    return next((match[0] for match in found if match), None)


def holds_encoded_text(text: str) -> bool:
    return bool(compiled((ENCODED_TEXT_HINT,)).of(text))


def mask_encoded(value: Any, in_text: Hide, in_binary: Hide) -> Any:
    """A JSON value in which each string that is base64 or a `data:` URI is masked for what it encodes."""
    if isinstance(value, dict):
        return {name: mask_encoded(each, in_text, in_binary) for name, each in value.items()}
    if isinstance(value, list):
        return [mask_encoded(each, in_text, in_binary) for each in value]
    return mask_blob(value, in_text, in_binary) if isinstance(value, str) and _ENCODED.match(value) else value
