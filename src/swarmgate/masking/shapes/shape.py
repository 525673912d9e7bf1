"""What a shape is, and the contract that each one keeps."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

Span = tuple[int, int]
Find = Callable[[str], Iterator[Span]]


@dataclass(frozen=True)
class Shape:
    kind: str
    hint: str
    """An RE2 pattern over UTF-8 bytes that matches wherever `find` might find something.

    All hints share one automaton, which long counted repeats would blow up, so a hint is short.
    """
    find: Find
    """Yields spans in order and without overlap, in time linear in the text.

    No span holds a double quote, so replacing one never breaks a JSON string.
    """
    is_credential: bool = False


def spans_of(pattern: str) -> Find:
    """A `find` for a shape that one pattern describes in full."""
    finditer = re.compile(pattern, re.ASCII).finditer
    return lambda text: (match.span() for match in finditer(text))
