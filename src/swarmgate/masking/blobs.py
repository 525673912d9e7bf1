"""Masking the fields that should hold base64: a resource's `blob`, and the `data` of an image or a sound.

Servers also put plain text and `data:` URIs there, and wrap, cut or leave unpadded the base64 that they do send.
"""

import re
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Callable
from urllib.parse import quote, unquote, unquote_to_bytes

from swarmgate.masking.markers import MARKER

Hide = Callable[[str], str]

_WIDE = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}
_DATA_URI = re.compile(r"\s*+data:[^,\n]{0,256}?(;\s*base64\s*)?,", re.IGNORECASE)
_URI_SAFE = "/:[]@!$&'()*,;=?"
_ALPHABET = re.compile(r"[\w+/=\s-]*+", re.ASCII)
_UNPADDED = re.compile(r"[^=]++")
# As an encoder writes it: one line, lines of a usual width, or padded chunks one after another.
_AS_ENCODED = re.compile(r"\s*+(?:[\w+/-]{60,}+(?:\r?\n|==?))*+[\w+/-]*+={0,2}\s*+", re.ASCII)
# A key or a card number is valid base64 too, so a short field is also searched as it stands. A long one is not,
# because megabytes of base64 hold something that looks like a key by chance.
_SHORT = 4096


def mask_blob(blob: str, in_text: Hide, in_binary: Hide) -> str:
    """What a blob holds decides whether it is text, since servers label text as application/octet-stream."""
    if not (uri := _DATA_URI.match(blob)):
        return _mask_base64(blob, in_text, in_binary)
    payload = blob[uri.end() :]
    if uri[1]:
        encoded = unquote(payload)
        masked = _mask_base64(encoded, in_text, in_binary)
        return in_text(uri[0]) + (payload if masked == encoded else masked)
    hidden = _mask_bytes(unquote_to_bytes(payload.encode(errors="surrogatepass")), in_text, in_binary)
    return in_text(uri[0]) + (payload if hidden is None else quote(hidden, _URI_SAFE))


def mask_media(data: str, in_text: Hide, in_binary: Hide, would_show: Hide) -> str:
    """Encoded pictures and sounds are never opened. `would_show` masks a text without counting what it hides."""
    uri = _DATA_URI.match(data)
    start = uri.end() if uri and uri[1] else 0
    is_one_value = len(data) <= _SHORT and MARKER.fullmatch(would_show(data[start:]).strip())
    if _AS_ENCODED.fullmatch(data, start) and not is_one_value:
        return data
    return mask_blob(data, in_text, in_binary)


def _mask_base64(blob: str, in_text: Hide, in_binary: Hide) -> str:
    """It is decoded as leniently as a client might. If that shows nothing to hide, it may be plain text."""
    end = found.end() if (found := _ALPHABET.match(blob)) else 0
    runs = _UNPADDED.findall("".join(blob[:end].split()))
    raw = b"".join(urlsafe_b64decode((run[:-1] if len(run) % 4 == 1 else run) + "==") for run in runs)
    if (hidden := _mask_bytes(raw, in_text, in_binary)) is not None:
        return b64encode(hidden).decode() + in_text(blob[end:])
    return blob if len(blob) > _SHORT and _AS_ENCODED.fullmatch(blob) else in_text(blob)


def _mask_bytes(raw: bytes, in_text: Hide, in_binary: Hide) -> bytes | None:
    """Returns None if there is nothing to hide."""
    encoding = _WIDE.get(raw[:2]) if len(raw) % 2 == 0 else None
    encoding, errors = (encoding, "surrogatepass") if encoding else ("utf-8", "surrogateescape")
    text = raw.decode(encoding, errors)  # Bytes that are not UTF-8 come back as they were.
    masked = in_binary(text) if "\0" in text else in_text(text)
    return None if masked == text else masked.encode(encoding, errors)
