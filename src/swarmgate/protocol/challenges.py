"""Reads the challenges in a reply's WWW-Authenticate headers (RFC 9110, section 11.6.1)."""

import re
from collections.abc import Iterable

from swarmgate.display import escape_raw_bytes

_SIZE = 8192  # A challenge is small, so no more than this is parsed.
# This matches a parameter or, if no value follows the word, the name of a scheme.
_PART = re.compile(r'([^\s,="]+)(?:[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]*)))?')


def bearer_challenge(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the Bearer challenge's parameters under lower-case names. Other challenges fill in what it lacks."""
    text = ", ".join(value for name, value in headers if name == "www-authenticate")[:_SIZE]
    bearer: dict[str, str] = {}
    others: dict[str, str] = {}
    current = others
    for part in _PART.finditer(escape_raw_bytes(text)):
        name, quoted, bare = part.groups()
        if quoted is None and bare is None:
            current = bearer if name.lower() == "bearer" else others
        else:
            current[name.lower()] = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
    return others | bearer
