"""Readers find named values in a text, and report each with its name and its exact span. They decide nothing.

A reader is a function from a `Text` to `NamedValue`s. It starts from the places where the text mentions a private name,
and it never fails: real output is cut short, and mixes formats. Several readers may report the same value. A reader
must take time in proportion to the text, whatever the text holds.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache

from swarmgate.masking.hints import NameSearch
from swarmgate.masking.names import phrases
from swarmgate.masking.readers import commands
from swarmgate.masking.readers.text import NamedValue, Text

_NUMBERED = ("account #", "acct #", "card #")  # The first word is a private name only with the sign after it.
_COOKIE = re.compile(r"""(?:^|;)\s*+([^=;\s]++)=(?:\\?")?([^;\s"'\\]*+)""")
_COOKIE_ATTRIBUTES = frozenset({"path", "domain", "expires", "max-age", "samesite", "priority"})


@lru_cache(16)
def name_search(personal_too: bool, operators: tuple[str, ...]) -> NameSearch:
    numbered = _NUMBERED if personal_too else ()
    return NameSearch([*phrases(credentials_only=not personal_too), *commands.COMMANDS, *numbered], operators)


@cache
def _readers(is_json: bool) -> list[Callable[[Text], Iterable[NamedValue]]]:
    """Import the readers when a text first needs them, since compiling their patterns would slow every start."""
    from swarmgate.masking.readers import literals

    if is_json:
        return [literals.read]
    from swarmgate.masking.readers import assignments, markup, snapshot_tables, snapshots, sql, tables, yaml

    readers = (literals, assignments, commands, tables, yaml, markup, sql, snapshots, snapshot_tables)
    return [reader.read for reader in readers]


def named_values(text: Text) -> Iterator[NamedValue]:
    for read in _readers(text.is_json):
        for found in read(text):
            if "=" in found.value and found.names[-1].lower().endswith(("cookie", "cookies")):
                yield from _cookies(text, found)
            else:
                yield found


def _cookies(text: Text, header: NamedValue) -> Iterator[NamedValue]:
    """A cookie header holds several named values of its own, whichever reader found it."""
    start = header.start
    for cookie in _COOKIE.finditer(text.source[start : header.end]):
        if cookie[1].lower() not in _COOKIE_ATTRIBUTES:
            name = cookie[1] if text.is_name(cookie[1]) else "cookie"
            yield NamedValue((name,), start + cookie.start(2), start + cookie.end(2), cookie[2], is_delimited=True)
