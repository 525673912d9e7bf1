"""Edits to TOML tables that leave all else in place."""

import tomllib
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import tomlkit

from swarmgate.onboarding.files import with_line_ends_of


def loads(text: str) -> Any:
    """Parse the text. Raises ValueError."""
    return tomllib.loads(text)


def rewritten(text: str, values: Mapping[tuple[str, ...], Any], earlier: str = "") -> str:
    """Write each table or top-level setting anew, or remove it if its value is None.

    A server's table that means what it did in the `earlier` text is written as it was there.
    """
    wordings = _tables_in(earlier)
    rest = _without(text, values.keys())
    settings: list[str] = []
    tables: list[str] = []
    for place, value in values.items():
        if value is None:
            continue
        is_setting = len(place) == 1 and not isinstance(value, dict | list)
        for key in reversed(place):
            value = {key: value}
        (settings if is_setting else tables).append(_worded(value, wordings.get(place, "")))
    # A plain setting must stand before every table. Editors look for the schema's comment on the first line.
    start = rest.find("\n") + 1 if rest.startswith("#:schema") else 0
    rest = rest[:start] + with_line_ends_of(text, "".join(settings)) + rest[start:]
    gap = "" if not rest or rest.endswith(("\n\n", "\n\r\n")) else "\n" if rest.endswith("\n") else "\n\n"
    return rest + with_line_ends_of(text, gap + "\n".join(tables)) if tables else rest


def _worded(value: dict[str, Any], wording: str) -> str:
    with suppress(ValueError):
        if loads(wording) == value:
            return wording.rstrip() + "\n"
    return tomlkit.dumps(value)


def _tables_in(text: str) -> dict[tuple[str, ...], str]:
    """Return the lines that `_without` would remove for each table of the second level, such as a server's."""
    lines: dict[tuple[str, ...], list[str]] = defaultdict(list)
    place: tuple[str, ...] = ()
    for line in text.replace("\r\n", "\n").splitlines(keepends=True):
        if (header := _header(line)) is not None:
            place = tuple(header[:2])
        if not line.lstrip().startswith("#"):
            lines[place].append(line)
    return {place: "".join(each) for place, each in lines.items() if len(place) == 2}


def _without(text: str, places: Collection[tuple[str, ...]]) -> str:
    """Remove top-level settings, and tables with those under them. Comments stay, as they may be about what follows."""
    kept, inside, is_top = [], False, True
    for line in text.splitlines(keepends=True):
        if (header := _header(line)) is not None:
            inside, is_top = any(tuple(header[: depth + 1]) in places for depth in range(len(header))), False
        elif is_top and (line.partition("=")[0].strip(),) in places:
            continue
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
