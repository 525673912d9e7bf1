"""Makes text safe for a person to read, in the console and on the command line alike."""

import re

_RAW_BYTE = re.compile(r"[\udc80-\udcff]")  # This is how Python keeps a byte that is not UTF-8.
_UNUSUAL = re.compile(r"[^\t\n -~]")
# Python calls these printable, but they leave no mark: joiners, fillers, variation selectors and blank symbols.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """Escape each character that cannot be seen, that changes the direction of text or that a terminal would obey."""
    return _UNUSUAL.sub(_shown, text)


def escape_raw_bytes(text: str) -> str:
    """Write each byte of a header that is not UTF-8 as a URL would, such as `%E9`. JSON could not carry it."""
    return _RAW_BYTE.sub(lambda found: f"%{ord(found[0]) & 0xFF:02X}", text)


def _shown(found: re.Match[str]) -> str:
    char = found[0]
    return char if char.isprintable() and not _BLANK.match(char) else ascii(char)[1:-1]
