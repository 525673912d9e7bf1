"""The names under which tools and prompts are listed."""

import hashlib
import re
from collections import Counter

SEPARATOR = "__"
RESERVED_PREFIX = "gateway__"
MAX_LENGTH = 64  # The main model APIs refuse a longer name.
COMFORTABLE_LENGTH = 48  # A name of this length still fits once a client has added a prefix of its own.

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


def listed_names(connector: str | None, names: list[str]) -> dict[str, str]:
    """Map a connector's own names to listed ones. The result depends on no other connector."""
    prefix = connector + SEPARATOR if connector else ""
    listed = {name: prefix + _UNSAFE.sub("_", name) for name in names}
    uses = Counter(listed.values())
    for name, plain in listed.items():
        if len(plain) > MAX_LENGTH or (uses[plain] > 1 and plain != prefix + name):
            suffix = "_" + hashlib.sha256(name.encode()).hexdigest()[:8]
            listed[name] = plain[: MAX_LENGTH - len(suffix)] + suffix
    return listed
