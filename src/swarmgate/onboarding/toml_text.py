"""Edits to TOML tables that leave all else in place, with the same functions as `jsonc`."""

import tomllib
from collections.abc import Sequence
from typing import Any

import tomlkit

from swarmgate.onboarding.files import with_line_ends_of


def loads(text: str) -> Any:
    """Parse the text. Raises ValueError."""
    return tomllib.loads(text)


def put(text: str, place: Sequence[str], value: Any) -> str:
    for key in reversed(place):
        value = {key: value}
    rest = remove(text, place)
    gap = "" if not rest or rest.endswith(("\n\n", "\n\r\n")) else "\n" if rest.endswith("\n") else "\n\n"
    return rest + with_line_ends_of(text, gap + tomlkit.dumps(value))


def remove(text: str, place: Sequence[str]) -> str:
    """Remove the table and those under it. Lines of comment stay, as they may be about the next table."""
    kept, inside = [], False
    for line in text.splitlines(keepends=True):
        if (header := _header(line)) is not None:
            inside = header[: len(place)] == list(place)
        if not inside or line.lstrip().startswith("#"):
            kept.append(line)
    return "".join(kept)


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
