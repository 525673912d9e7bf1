"""What a reader is given, and what it reports."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Protocol

import re2

from swarmgate.masking import hints
from swarmgate.masking.embedded import Container, Embedded
from swarmgate.masking.names import LONGEST_NAME

Span = tuple[int, int]


class Place(Enum):
    """Where a value stands, which says how sure its reader is that it is a value at all."""

    DATA = auto()  # It stands in a JSON member, a table cell or a line of an env file.
    CODE = auto()  # It stands in source code, where a bare word is a variable.
    PROSE = auto()  # It follows a label in a sentence or a log line, and may be just the rest of that sentence.
    NEARBY = auto()  # It only stands next to the name, as in "password hunter2".


class NamedValue(NamedTuple):
    names: tuple[str, ...]  # These lead to the value from the outside in, so its own name is the last.
    start: int
    end: int
    value: str  # It is decoded if `is_delimited`, and otherwise exactly as it stands in the text.
    place: Place = Place.DATA
    is_delimited: bool = False  # Quotes, tags or a table's column mark where it ends.
    is_bare_json: bool = False  # It is a JSON value without quotes, so a marker in its place needs them.
    is_item: bool = False  # It is one item of the list that has the name.
    is_container: bool = False  # It is a whole list or object, and `value` is empty.


class Vocabulary(Protocol):
    """The names that are looked for. Readers ask only so that they can skip what nobody would hide."""

    def is_name(self, written: str) -> bool: ...

    @property
    def needs_parents(self) -> Callable[[str], bool]:
        """It says whether a name's meaning depends on the names that lead to it."""


# This is what `cat -n`, `grep -n` and a diff put before each line of a file.
MARGIN = r"(?:[ ]*+\d++[\t→]|[\w/.-]{0,200}\.[a-z]{1,8}[:-]\d++[:-]|\+(?![-+=\d]))?"

_LINES_OF_CODE = (
    r"(?:async )?def \w+\(|class \w+.*[:{]$|from [\w.]+ import |import [\w{*\"(]|raise \w+\(|func [\w(]|fn \w",
    r"(?:export )?(?:declare )?(?:const|let|var|function|interface|type|enum) [\w{\[$].*[=({;]",
    r"(?:public|private|protected) \w.*[;{]$|(?:if|elif|for|while) .*(?:[\w)\]]:|\{)$|return [\w\"'({\[]",
    r"[\w.]+ = (?:[\w.]+\((?:\D|\d+,|$)|\w+ \+ )|\)[,;:]?$|['\"]\w+['\"]: \(.*\),$",
    r"\w+: typing\.|(?:[A-Z_]+: [A-Z][a-z]\w+$\n *){3}|(?:[a-z_]+: \"[A-Z][a-z]+[A-Z]\w+\"$\n *){3}",
    r"/\*\*|\*/|\* @\w|:(?:param|type|ivar) |(?:Args|Returns|Raises|Attributes):$|\"\"\"|>>> ",
)
_PIECES_OF_CODE = (
    r"\b(?:self|this)\.\w|[a-z_]\([^()\n]*\);$|\) ?(?:=>|-> \w|\{$)|\bfunction ?\(|\w\??: [\w\[\]<>| ]+;$",
    r"[;{}](?:let |var |const |if\(|return\b)",  # This is minified JavaScript.
    r"\.(?:py|[jt]sx?|go|rb|rs|java|kt|cs|php)[:-]\d+[:-]",  # This is a line that `grep -n` found in a source file.
)
_CODE = re2.compile(
    rf"(?m)^(?: *\d+(?:\t|→))?[ \t+-]*(?:{'|'.join(_LINES_OF_CODE)})|{'|'.join(_PIECES_OF_CODE)}".encode(),
    hints.options(),
)
_EXAMPLE = re.compile(r"[ ]*+(?:\*|>>>|\.\.\.)[ ]")
_LONG_STRING = re.compile(r'(^[ ]*+r?")?(?(1)""|""")(?:[^"]++|"(?!""))*+"""', re.MULTILINE)
_SECTION_BREAK = re.compile(r"^(?:```|~~~|---\r?$|==> |diff --git )", re.MULTILINE)
_WINDOW = 1024  # Code is looked for in the block of this many characters around a position, and in its two neighbours.


class Text:
    """A text that mentions some private name, with the positions at which readers should look."""

    def __init__(
        self, source: str, mentions: list[int], embedded: list[Embedded], vocabulary: Vocabulary, is_json: bool
    ) -> None:
        self.source, self.is_json = source, is_json
        self.is_name, self.needs_parents = vocabulary.is_name, vocabulary.needs_parents
        self._mentions, self._embedded = mentions, embedded
        self._is_code: dict[tuple[int, int], bool] = {}
        self.labels = [
            each
            for each in embedded
            if each.container is not Container.RUN and len(each.text) <= LONGEST_NAME and self.is_name(each.text)
        ]
        """The strings and elements whose whole text is a private name."""

    @cached_property
    def _starts(self) -> list[int]:
        return [each.start for each in self._embedded]

    def container_of(self, at: int) -> Container | None:
        """What holds this position, if that is masked as a text of its own."""
        index = bisect_right(self._starts, at) - 1
        return self._embedded[index].container if index >= 0 and at < self._embedded[index].end else None

    def mentions_a_name(self, start: int, end: int) -> bool:
        """A quick test that spares most spans the slower `is_name`. An escape may hide a name from the search."""
        return (
            bisect_left(self._mentions, start) < bisect_left(self._mentions, end)
            or self.container_of(start) is not None
        )

    @cached_property
    def mentions(self) -> list[int]:
        """The position of the last letter of each name that stands in this text itself."""
        return [at for at in self._mentions if self.container_of(at) is None]

    @cached_property
    def lines(self) -> list[tuple[int, int]]:
        """The span of each line that has a mention or a label. Several rows of a table may be in one escaped run."""
        in_lines = (at for at in self._mentions if self.container_of(at) in (None, Container.RUN))
        return self._lines_of(sorted([*in_lines, *(each.start for each in self.labels)]))

    @cached_property
    def all_lines(self) -> list[tuple[int, int]]:
        """The span of each line that mentions a name at all, even inside a string."""
        return self._lines_of(self._mentions)

    def _lines_of(self, positions: list[int]) -> list[tuple[int, int]]:
        lines, end = [], -1
        for at in positions:
            if at > end:
                lines.append((self.source.rfind("\n", 0, at) + 1, end := self.line_end(at)))
        return lines

    def line_end(self, at: int) -> int:
        return end if (end := self.source.find("\n", at)) >= 0 else len(self.source)

    @cached_property
    def _sections(self) -> list[int]:
        return [0, *(each.start() for each in _SECTION_BREAK.finditer(self.source)), len(self.source) + 1]

    def is_code(self, at: int) -> bool:
        """Whether the lines around a position look like source code. Code beyond a fence does not count."""
        if self.is_json:
            return False
        block, section = key = at // _WINDOW, bisect_right(self._sections, at)
        if key not in self._is_code:
            start = max((block - 1) * _WINDOW, self._sections[section - 1])
            end = min((block + 2) * _WINDOW, self._sections[section])
            self._is_code[key] = _CODE.search(hints.utf8(self.source[start:end].replace("\r", ""))) is not None
        return self._is_code[key]

    def place_at(self, at: int) -> Place:
        """The place of a literal. One in a docstring or a documentation comment is an example, and seldom a secret."""
        if not self.is_code(at):
            return Place.DATA
        line = self.source.rfind("\n", max(at - 256, 0), at)
        is_example = (line >= 0 and _EXAMPLE.match(self.source, line + 1)) or bisect_right(self._docstrings, at) % 2
        return Place.NEARBY if is_example else Place.CODE

    @cached_property
    def _docstrings(self) -> list[int]:
        """Where each of Python's docstrings starts and ends, in turn."""
        return [edge for string in _LONG_STRING.finditer(self.source) if string[1] for edge in string.span()]
