"""Keys of shared state, and how they relate.

A key is a tuple of segments. `*` stands for one segment and `**` for any number. Data is escaped, so that it can
never be either.
"""

import hashlib
import unicodedata
from functools import lru_cache

Key = tuple[str, ...]
ONE, MANY = "*", "**"

_ESCAPES = str.maketrans({"%": "%25", ".": "%2e", "*": "%2a"})
_MAX_SEGMENT = 200


def segment(text: str) -> str:
    """Spellings that an upstream may take for the same thing become one segment."""
    folded = unicodedata.normalize("NFC", text.casefold()).translate(_ESCAPES)
    if len(folded) > _MAX_SEGMENT:
        return f"{folded[:100]}%{hashlib.sha256(folded.encode()).hexdigest()[:32]}"
    return folded


def show(key: Key) -> str:
    return ".".join(key).replace("%2e", ".").replace("%25", "%")


def is_concrete(key: Key) -> bool:
    return ONE not in key and MANY not in key


def stem(key: Key) -> Key:
    """The segments before the first wildcard."""
    if ONE in key:
        key = key[: key.index(ONE)]
    return key[: key.index(MANY)] if MANY in key else key


def overlaps(a: Key, b: Key) -> bool:
    """Whether some concrete key fits both."""
    if MANY in a or MANY in b:
        return _overlaps(a, b)
    if len(a) != len(b):
        return False
    for x, y in zip(a, b, strict=True):  # noqa: SIM110  # Every guarded write comes here, and `all` costs twice as much.
        if x != y and x != ONE and y != ONE:
            return False
    return True


@lru_cache(maxsize=1024)
def _overlaps(a: Key, b: Key) -> bool:
    if not a or not b:
        return all(each == MANY for each in a + b)
    if MANY in (a[0], b[0]):
        return _overlaps(a[1:], b) or _overlaps(a, b[1:])
    return (a[0] == b[0] or ONE in (a[0], b[0])) and _overlaps(a[1:], b[1:])


def covers(wide: Key, narrow: Key) -> bool:
    """Whether every concrete key that fits `narrow` fits `wide`."""
    if MANY in wide:
        return _covers(wide, narrow)
    return len(wide) == len(narrow) and all(x in (y, ONE) and y != MANY for x, y in zip(wide, narrow, strict=True))


@lru_cache(maxsize=1024)
def _covers(wide: Key, narrow: Key) -> bool:
    if not wide or not narrow:
        return not narrow and all(each == MANY for each in wide)
    if wide[0] == MANY:
        return _covers(wide[1:], narrow) or _covers(wide, narrow[1:])
    return narrow[0] != MANY and wide[0] in (narrow[0], ONE) and _covers(wide[1:], narrow[1:])
