"""Texts inside texts: a CSV in a JSON string, JSON in an XML element, a query in a query.

Each is decoded and masked as a text of its own, so that no value can run past the quote that ends it. What is found is
then mapped back to the positions in the outer text, which keeps every escape around it as it was written.
"""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from swarmgate.masking.syntax import unescaped


@dataclass(frozen=True)
class Escaping:
    """One way of writing a text inside another."""

    escape: re.Pattern[str]
    meaning: Callable[[str], str]  # It gives the text that one escape stands for.
    written: dict[int, str]  # This says how to write a marker's quotes inside such a text.

    def decode(self, raw: str) -> str:
        if self is _BACKSLASHES and (decoded := unescaped(raw)) is not None:
            return decoded
        meaning = self.meaning
        return self.escape.sub(lambda escape: meaning(escape[0]), raw)

    def raw_positions(self, raw: str, positions: Iterable[int]) -> Iterator[int]:
        """Map the rising starts and ends of spans in the decoded text to positions in the raw one."""
        escapes, shift = self.escape.finditer(raw), 0
        escape = next(escapes, None)
        for index, position in enumerate(positions):
            # An escape that stands for nothing, such as a line's continuation, stays outside the span.
            while escape and escape.start() - shift < position + (index % 2 == 0 and not self.meaning(escape[0])):
                shift += len(escape[0]) - len(self.meaning(escape[0]))
                escape = next(escapes, None)
            yield position + shift


_NAMED_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}


@lru_cache(1024)
def _backslashed(escape: str) -> str:
    """Python, JSON and YAML agree on these. YAML also breaks long strings, with or without a backslash."""
    if "\n" in escape:
        return "" if escape[0] == "\\" else "\n" * (escape.count("\n") - 1) or " "
    if len(escape) == 2:
        return escape[1] if escape[0] != "\\" else _NAMED_ESCAPES.get(escape[1], escape[1])
    return unescaped(escape) or chr(int(escape[2:], 16))


_CODE_POINT = r"u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}"
_BACKSLASH = rf"""\\(?:{_CODE_POINT}|["'\\/nrtbf])"""
_FOLD = r"(?:\r?\n[ ]*+)++"
_QUOTES = {ord("\\"): "\\\\", ord('"'): '\\"'}

_VERBATIM = Escaping(re.compile(r"(?!)"), str, {})
_BACKSLASHES = Escaping(re.compile(_BACKSLASH), _backslashed, _QUOTES)
_BACKSLASHES_IN_SINGLE_QUOTES = Escaping(_BACKSLASHES.escape, _backslashed, {ord("\\"): "\\\\"})
_DOUBLED = {quote: Escaping(re.compile(quote * 2), _backslashed, {ord(quote): quote * 2}) for quote in "\"'"}
_FOLDED = {
    '"': Escaping(re.compile(rf"{_BACKSLASH}|\\ |\\\r?\n[ ]*+|{_FOLD}"), _backslashed, _QUOTES),
    "'": Escaping(re.compile(f"''|{_FOLD}"), _backslashed, {}),
}
ENTITIES = Escaping(
    re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,8});"), lru_cache(256)(html.unescape), {}
)
_ENTITIES_AND_QUOTES = Escaping(ENTITIES.escape, ENTITIES.meaning, {ord('"'): "&quot;"})
_PERCENT = Escaping(re.compile(r"%[0-7][0-9a-fA-F]"), lambda escape: chr(int(escape[1:], 16)), {ord('"'): "%22"})
BYTE_ORDER_MARK = Escaping(re.compile(r"\A\ufeff++"), lambda _: "", {})
NULS = Escaping(re.compile(r"\0"), lambda _: "", {})


class Container(Enum):
    STRING = auto()
    ELEMENT = auto()
    RUN = auto()  # Only its escapes show that it is embedded, as when its opening quote has been cut off.


@dataclass(slots=True)
class Embedded:
    start: int
    end: int
    container: Container
    escaping: Escaping
    text: str  # This is the embedded text, with its escapes decoded.


def _string(quote: str) -> str:
    """A pattern for a quoted string. Each try ends at the next such quote, so a search stays linear."""
    opening = rf"{quote}(?:(?<![A-Za-z0-9_\\{quote}]{quote})|(?<=\b[bfruEN]{quote})|(?<=\b[bfr][bfr]{quote}))"
    on_one_line = rf"[^{quote}\\\n]*+(?:\\.[^{quote}\\\n]*+)*+"
    doubled = rf"[^{quote}]*+(?:{quote}{quote}[^{quote}]*+)*+"
    folded = rf"[^{quote}\\]*+(?:\\[\s\S][^{quote}\\]*+)*+"
    starts_a_value = rf"(?:(?<![^\n,;:\t(\[=]{quote})|(?<=[:,=-] {quote}))"
    ends_a_value = rf"(?:{quote}(?=[,;\t\r\n)\]}}:])|{quote}?\Z)"
    return (
        rf"{opening}(?:{on_one_line}{quote}(?![A-Za-z0-9{quote}])|{on_one_line}\\?\Z"
        rf"|{starts_a_value}(?:{doubled}{ends_a_value}|{folded}\\?{ends_a_value}|{on_one_line}(?=\n)))"
    )


STRING = f"""(?:{_string('"')}|{_string("'")})"""
_ELEMENT = r"""(?:>(?<=[\w"'/]>)(?:\s*+<!\[CDATA\[(?:[^\]]++|\](?!\]>))*+|[^<>]*+(?=</|<?\Z)))"""
_CONTAINER = re.compile(f"{STRING}|{_ELEMENT}")
# This passes over whole containers, and stops at one that is still open where the search ends.
_PASS_OVER = re.compile(rf"""(?:[^"'>]++|(?>{_CONTAINER.pattern})(?!\Z)|(?!{_CONTAINER.pattern}).)*+""")
_IS_MARKUP = re.compile(r"</|^[ ]*+<[^<>@]++\Z|><", re.MULTILINE)
_CUT_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{0,3}\.{0,3})?\Z")
_BARE_QUOTE = {quote: re.compile(rf"(?<!\\){quote}") for quote in "\"'"}
_YAML_VALUE = re.compile(r"""(?:[^"']: |- |^)\Z""")
_INDENTED = re.compile(r"[^\n]*+(?:\n[ \r\n][^\n]*+|\n\Z)++|[^\n]*+\n")
_ESCAPED_LINE = re.compile(r'[^"\\\n]*+(?:\\.[^"\\\n]*+)*+')
_ESCAPED_LINE_BACKWARDS = re.compile(r'(?:[^"\n]++|"\\)*+')
_MARKUP_ENTITY = re.compile(r"&(?:amp;)?(?:#\w+|quot|apos|lt|commat|[a-z](?:acute|tilde|uml|cedil));")
_PERCENT_SEPARATOR = re.compile(r"[\w-]{1,32}(?:%22|%5D)?%3[ADad]")
_PERCENT_RUN = re.compile(r"[\w%.+~*-]*+")
ESCAPE = re.compile(rf"\\|{_MARKUP_ENTITY.pattern}")


def string_at(source: str, start: int, end: int) -> Embedded:
    """The content of the string that `STRING` has matched from `start` to `end`."""
    quote, start = source[start], start + 1
    raw = source[start:end]
    if (raw[-1:] == quote and (raw[-2:-1] not in (quote, "\\") or _is_closed(raw, quote))) or raw.endswith("\r"):
        raw = raw[:-1]
    elif (cut := _CUT_ESCAPE.search(raw, max(len(raw) - 8, 0))) and _is_odd(raw[: cut.start() + 1], "\\"):
        raw = raw[: cut.start()]
    escaping = _escaping_of(raw, quote, source[max(start - 4, 0) : start - 1])
    return Embedded(start, start + len(raw), Container.STRING, escaping, escaping.decode(raw))


def _is_odd(text: str, last: str) -> bool:
    return (len(text) - len(text.rstrip(last))) % 2 == 1


def _is_closed(raw: str, quote: str) -> bool:
    """Whether the last quote of a string ends it, or is an escaped one in a string that was cut short."""
    if quote * 2 in raw.replace("\\\\", "").replace("\\" + quote, ""):
        return _is_odd(raw, quote)
    return not _is_odd(raw[:-1], "\\")


def _escaping_of(raw: str, quote: str, before: str) -> Escaping:
    if "\n" in raw and _YAML_VALUE.search(before) and _INDENTED.fullmatch(raw):
        return _FOLDED[quote]
    if quote in raw and _BARE_QUOTE[quote].search(raw):
        return _DOUBLED[quote]
    if "\\" not in raw or "\n" in raw:
        return _VERBATIM
    if quote == '"' or '"' not in raw:
        return _BACKSLASHES if quote == '"' else _BACKSLASHES_IN_SINGLE_QUOTES
    # SQL and YAML leave the escapes of JSON in single quotes as they are, where Python would double them.
    if not _BARE_QUOTE['"'].search(raw):
        return _BACKSLASHES
    return _VERBATIM if '\\"' in raw.replace("\\\\", "") else _BACKSLASHES_IN_SINGLE_QUOTES


def _container_at(source: str, start: int) -> tuple[Embedded, int] | None:
    """The string or the element's text that opens at `start`, and where it closes."""
    if not (match := _CONTAINER.match(source, start)):
        return None
    if source[start] != ">":
        return string_at(source, start, match.end()), match.end()
    _, is_cdata, raw = match[0][1:].partition("<![CDATA[")
    if not (is_cdata or source.startswith("</", match.end()) or _IS_MARKUP.search(source, max(start - 512, 0), start)):
        return None  # The text ends with no closing tag, and nothing shows that it is markup that was cut short.
    raw = raw if is_cdata else match[0][1:]
    escaping = _VERBATIM if is_cdata else _ENTITIES_AND_QUOTES if "&quot;" in raw else ENTITIES
    return Embedded(match.end() - len(raw), match.end(), Container.ELEMENT, escaping, escaping.decode(raw)), match.end()


def _run_at(source: str, at: int, earliest: int) -> Embedded | None:
    """The run of escaped text around `at`, which lies in no container. It starts no sooner than `earliest`."""
    if source.startswith(('\\"', "\\u00"), at):
        start = at - end_of(_ESCAPED_LINE_BACKWARDS, source[earliest:at][::-1], 0)
        end, escaping = end_of(_ESCAPED_LINE, source, start), _BACKSLASHES
    elif _MARKUP_ENTITY.match(source, at):
        start, escaping = max(source.rfind(">", earliest, at) + 1, earliest), _ENTITIES_AND_QUOTES
        end = end if (end := source.find("<", at)) >= 0 else len(source)
    elif _PERCENT_SEPARATOR.match(source, at):
        start = at - end_of(_PERCENT_RUN, source[max(at - 256, earliest) : at][::-1], 0)
        end, escaping = end_of(_PERCENT_RUN, source, at), _PERCENT
    else:
        return None
    return Embedded(start, max(end, at + 1), Container.RUN, escaping, escaping.decode(source[start : max(end, at + 1)]))


def end_of(pattern: re.Pattern[str], source: str, start: int) -> int:
    """Where a pattern that is tried at `start` ends. That is `start` if it does not match."""
    match = pattern.match(source, start)
    return match.end() if match else start


def embedded_at(source: str, positions: Iterable[int]) -> list[Embedded]:
    """The embedded texts that hold any of the rising positions, in order."""
    found: list[Embedded] = []
    passed = taken = 0
    for at in positions:
        while taken <= at and (passed := _end_of_pass(source, passed, at)) <= at:
            if (container := _container_at(source, passed)) is None:
                passed += 1
                continue
            passed = container[1]
            if passed > at:
                found.append(container[0])
                taken = passed
        if taken <= at and (run := _run_at(source, at, taken)):
            found += [run] if len(run.text) < run.end - run.start else []
            passed = taken = run.end
    return found


def _end_of_pass(source: str, start: int, at: int) -> int:
    match = _PASS_OVER.match(source, start, at + 1) if start <= at else None
    return match.end() if match else start
