"""One pass over a text that says which of the slower passes could find anything in it."""

from collections.abc import Collection
from functools import lru_cache

import re2

from swarmgate.masking.markers import OPENING

_MEMORY = 32 << 20  # a ceiling for RE2's automaton, which grows only as texts need it


def key_hint(names: Collection[str]) -> str:
    """Matches the end of any key that ends in one of the names, whatever its case and separators."""
    if not all(name.isascii() for name in names):
        return ""
    gap = '[^a-z0-9"]{0,3}'
    return f'(?i:{"|".join(gap.join(name) for name in names)})[^a-zA-Z",:=\\n]*'


def _not_a_marker() -> str:
    """Matches the start of any JSON value but a marker in quotes. RE2 has no look-ahead, so it is spelled out."""
    rest = r'[a-z_]{33}|[a-z_]*(?:[^a-z_\]]|\z|\](?:[^"]|\z))'
    for char in map(re2.escape, reversed(OPENING)):
        rest = rf"[^{char}]|\z|{char}(?:{rest})"
    return rf'(?:[^ "]|\z| (?:[^"]|\z)| ?"(?:{rest}))'


NOT_A_MARKER = _not_a_marker()


class Hints:
    def __init__(self, patterns: tuple[str, ...]) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.max_mem = _MEMORY
        self._set = re2.Set.SearchSet(options)
        # RE2 reports running out of memory as no match at all. The last pattern always matches, to tell them apart.
        for pattern in (*patterns, r"\A"):
            self._set.Add(pattern.encode())
        self._set.Compile()
        self._all = range(len(patterns) + 1)

    def of(self, text: str) -> Collection[int]:
        """The places of the patterns that match. It is empty if none does, and may hold one past the last."""
        found: list[int] | None = self._set.Match(text.encode("utf-8", "surrogatepass"))
        if found is None:
            return self._all
        return found if len(found) > 1 else ()


compiled = lru_cache(64)(Hints)
