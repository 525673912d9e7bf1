"""Edits to TOML tables that leave all else in place, with the same functions as `jsonc`."""

import tomllib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import tomlkit

from swarmgate.onboarding.files import with_line_ends_of


def loads(text: str) -> Any:
    """Parse the text. Raises ValueError."""
    return tomllib.loads(text)


def put(text: str, place: Sequence[str], value: Any) -> str:
    if len(place) == 1 and not isinstance(value, dict | list):  # A plain setting must stand before every table.
        rest = remove(text, place)
        start = rest.find("\n") + 1 if rest.startswith("#:schema") else 0  # Editors look for this on the first line.
        return rest[:start] + with_line_ends_of(text, tomlkit.dumps({place[0]: value})) + rest[start:]
    for key in reversed(place):
        value = {key: value}
    rest = remove(text, place)
    gap = "" if not rest or rest.endswith(("\n\n", "\n\r\n")) else "\n" if rest.endswith("\n") else "\n\n"
    return rest + with_line_ends_of(text, gap + tomlkit.dumps(value))


def remove(text: str, place: Sequence[str]) -> str:
    """Remove a top-level setting, or a table and those under it. Comments stay, as they may be about the next table."""
    kept, inside, is_top = [], False, True
    for line in text.splitlines(keepends=True):
        if (header := _header(line)) is not None:
            inside, is_top = header[: len(place)] == list(place), False
        elif is_top and [line.partition("=")[0].strip()] == list(place):
            continue
        if not inside or line.lstrip().startswith("#"):
            kept.append(line)
    return "".join(kept)


@lru_cache(maxsize=16384)  # Every edit looks at all of a file's lines.
def _header(line: str) -> list[str] | None:
    if not line.lstrip().startswith("["):
        return None
    try:
        table = tomllib.loads(line)
    except ValueError:  # The line is part of an array or a string.
        return None
    keys = []
    while isinstance(table, dict) and table:
        [(key, table)] = table.items()
        keys.append(key)
    return keys
