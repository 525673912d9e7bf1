"""The fast searches that decide where the slower readers and shapes run. A clean text costs one pass."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, lru_cache
from itertools import pairwise

import re2

from swarmgate.masking.names import CONNECTIVES, words_of

_MEMORY = 32 << 20  # This is a ceiling for RE2's automaton, which grows only as texts need it.
_SHORT = 4  # A name of up to this many letters must start a word, or `tel` would be found in every hotel.
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_GAP = r"[^a-zA-Z0-9\n]{0,3}"


def options() -> re2.Options:
    """Patterns run on UTF-8 as plain bytes, which spares RE2 the decoding."""
    chosen = re2.Options()
    chosen.encoding = re2.Options.Encoding.LATIN1
    chosen.max_mem = _MEMORY
    return chosen


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


class Hints:
    """Says which of several patterns occur in a text, in one pass."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._set = re2.Set.SearchSet(options())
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


def _letter(letter: str) -> str:
    """An accented letter is also found without its accent, decomposed, and as German spells it in ASCII."""
    if letter.isascii():
        return letter
    forms = {letter, letter.upper(), unicodedata.normalize("NFD", letter), "".join(words_of(letter))}
    forms |= {unicodedata.normalize("NFD", letter)[0] + "e"} if letter in "äöü" else set()
    return "(?:" + "|".join("".join(rf"\x{byte:02x}" for byte in utf8(form)) for form in sorted(forms) if form) + ")"


def _phrase(phrase: str, is_built_in: bool) -> str:
    *leading, last = phrase.split()
    pattern = ""
    for word in leading:
        spelled = "".join(map(_letter, word))
        if not is_built_in:
            pattern += spelled + _GAP
        else:
            pattern += f"(?:{spelled}{_GAP})?" if word in CONNECTIVES and pattern else f"{spelled}s?{_GAP}"
    pattern += "".join(map(_letter, last))
    if is_built_in and len(phrase) <= _SHORT:
        return rf"(?:[^a-zA-Z]|\A|\\[nrt]|%3[A-F])(?i:{pattern})|[a-zA-Z]{pattern[0].upper()}(?i:{pattern[1:]})"
    return f"(?i:{pattern})"


class NameSearch:
    """Finds where a text mentions one of the names. It finds more than the judge accepts, and never less."""

    def __init__(self, built_in: Iterable[str], operators: Iterable[str]) -> None:
        names = [*(_phrase(each, True) for each in built_in), *(_phrase(each, False) for each in operators)]
        self.hint = rf"(?:{'|'.join(names)})(?i:e?s)?(?:[^a-z]|\z)"

    @cached_property
    def _search(self) -> Callable[[bytes, int], re.Match[bytes] | None]:
        return re2.compile(self.hint.encode(), options()).search  # type: ignore[no-any-return]

    def mentions(self, text: str) -> list[int]:
        """The position of the last letter of each mention, in rising order."""
        search = self._search
        raw = utf8(text) + b"\n"
        ends = [0]
        while found := search(raw, ends[-1]):
            ends.append(max(found.end() - 1, ends[-1] + 1))
        if len(raw) == len(text) + 1:
            return [end - 1 for end in ends[1:]]
        characters, positions = 0, []
        for start, end in pairwise(ends):
            characters += len(raw[start:end].translate(None, _CONTINUATION_BYTES))
            positions.append(characters - 1)
        return positions
