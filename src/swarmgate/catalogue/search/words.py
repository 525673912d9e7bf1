"""Ranks tools by the words of a query, with BM25 over each tool's name, its summary and all of its text."""

import re
import sys
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import log

from snowballstemmer import stemmer

_RUN = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")  # Chinese and Japanese put no spaces between words.
_PART = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[^\W\d_A-Z]+|[A-Z]|\d+")
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
_FILLER = """a about am an and any are as at be been but by can could did do does for from had has have how i if in into
is it its m me my of on or our please s should so some t than that the their them then there these they this those to
us was we were what when where which who why will with would you your"""
_STOP_WORDS = frozenset(_FILLER.split())
# Tools that work on the same thing differ in their verb, and an agent seldom guesses which synonym the author chose.
_ACTIONS = (
    "get read fetch retrieve show view download",
    "list enumerate",
    "search find lookup",
    "create add make insert post",
    "update edit modify change patch set",
    "delete remove erase destroy",
)
_K1, _B = 1.2, 0.75  # These are the usual constants of BM25.
_IN_NAME = 2.0  # A word in the name counts this many times more, on top of its place in the text.
_IN_SUMMARY = 1.0
_SAME_ACTION = 1.3  # The score is multiplied by this if the name has the query's verb, or a synonym.
_PASSING_VERB = 0.25  # Outside the name and the summary, a verb is mostly an aside, as in "needs read access".
_MAX_TERMS = 32  # Only this many different words of a query count.

_stemmer, _stemming = stemmer("english"), threading.Lock()  # A stemmer must not be used by two threads at once.


def split(text: str) -> list[str]:
    """The words of a text or an identifier, such as `list`, `pull` and `requests` for `listPullRequests`."""
    return _PART.findall(text)


def _stems(text: str, forms: bool = False) -> list[str]:
    """A word in mixed case counts both whole and in parts, so `github` finds `GitHub` and `user` finds `getUser`.

    With `forms`, a word that loses a suffix is also kept, so `customer` finds `customers` ahead of `custom`.
    """
    words: list[str] = []
    for run in _RUN.findall(unicodedata.normalize("NFKC", text)):
        words.append(run.casefold())
        if not (run.isalpha() and run.islower()) and len(parts := split(run)) > 1:
            words += map(str.casefold, parts)
    words = [word for word in words if word not in _STOP_WORDS]
    with _stemming:
        stems = _stemmer.stemWords(words)
    if forms:
        singular = (word.removesuffix("s") for word in words)
        stems += [form for form, stem in zip(singular, stems, strict=True) if len(form) > len(stem) + 1]
    return list(map(sys.intern, stems))


_ACTION_OF = {stem: verbs for verbs in _ACTIONS for stem in _stems(verbs)}


def _action(stems: Sequence[str]) -> str | None:
    return next((_ACTION_OF[stem] for stem in stems if stem in _ACTION_OF), None)


@dataclass(frozen=True, slots=True)
class Terms:
    """The stems of one tool."""

    name: tuple[str, ...]
    summary: tuple[str, ...]  # These are from the first sentence, which says what the tool is for.
    counts: dict[str, int]  # These cover the name and the summary too.
    length: int
    action: str | None


def terms_of(name: str, text: str) -> Terms:
    first = _SENTENCE_END.split(text, 1)[0]
    in_name, summary = _stems(name, forms=True), _stems(first, forms=True)
    stems = in_name + summary + _stems(text[len(first) :])
    return Terms(tuple(in_name), tuple(summary), dict(Counter(stems)), len(stems), _action(in_name))


def scores(query: str, tools: Sequence[Terms]) -> dict[int, float]:
    """The score of each tool that has a word of the query, by its place in `tools`."""
    found: dict[int, float] = {}
    stems = list(dict.fromkeys(_stems(query, forms=True)))[:_MAX_TERMS]
    per_word = _B * len(tools) / (sum([tool.length for tool in tools]) or 1)
    per_name_word = _B * len(tools) / (sum([len(tool.name) for tool in tools]) or 1)
    per_summary_word = _B * len(tools) / (sum([len(tool.summary) for tool in tools]) or 1)
    for stem in stems:
        having = [place for place, tool in enumerate(tools) if stem in tool.counts]
        rarity = log(1 + (len(tools) - len(having) + 0.5) / (len(having) + 0.5))
        weight = _PASSING_VERB if stem in _ACTION_OF else 1
        for place in having:
            tool = tools[place]
            count = weight * tool.counts[stem] / (1 - _B + per_word * tool.length)
            if stem in tool.name:
                count += _IN_NAME / (1 - _B + per_name_word * len(tool.name))
            if stem in tool.summary:
                count += _IN_SUMMARY / (1 - _B + per_summary_word * len(tool.summary))
            found[place] = found.get(place, 0) + rarity * count / (count + _K1)
    if action := _action(stems):
        for place in found:
            if tools[place].action is action:
                found[place] *= _SAME_ACTION
    return found
