"""The shapes that an operator adds with `mask.patterns`."""

from collections.abc import Iterator, Mapping, Sequence

import re2

from swarmgate.config.kinds import checked_pattern, without_boundaries
from swarmgate.masking.hints import utf8
from swarmgate.masking.markers import MARKER
from swarmgate.masking.shapes.shape import Shape, Span

# No pattern matches this byte, since UTF-8 never has it. It is put in place of what a match must not cross.
_WALL = b"\xff"
_WALLS = bytes.maketrans(b'"\0', _WALL * 2)
_LONGEST_HINT = 8


def pattern_shapes(patterns: Mapping[str, str | Sequence[str]]) -> list[Shape]:
    """One shape for each pattern, in the order given. Raises `ValueError` for a pattern that cannot be used."""
    return [
        _shape(kind, checked_pattern(pattern))
        for kind, given in patterns.items()
        for pattern in ([given] if isinstance(given, str) else given)
    ]


def _shape(kind: str, pattern: str) -> Shape:
    finditer = re2.compile(utf8(pattern)).finditer

    def find(text: str) -> Iterator[Span]:
        data = utf8(text)
        walled = utf8(MARKER.sub(lambda marker: '"' * len(utf8(marker[0])), text)).translate(_WALLS)
        done = end = 0  # The first counts bytes, and the second counts characters.
        for match in finditer(walled):
            first, last = match.span()
            start = end + len(data[done:first].decode("utf-8", "surrogatepass"))
            done, end = last, start + len(data[first:last].decode("utf-8", "surrogatepass"))
            yield start, end

    return Shape(kind, _hint(pattern), find)


def _hint(pattern: str) -> str:
    """The bytes that every match starts with, and the range of the next one.

    The pattern itself is no hint, because it is written for characters, and could blow up the shared automaton.
    """
    try:
        lowest, highest = re2.compile(utf8(without_boundaries(pattern))).possiblematchrange(_LONGEST_HINT)
    except re2.error:  # RE2 can give no bounds, so every text is searched.
        return ""
    hint = ""
    for low, high in zip(lowest, highest, strict=False):
        hint += rf"[\x{low:02x}-\x{high:02x}]"
        if low != high:
            break
    return hint
