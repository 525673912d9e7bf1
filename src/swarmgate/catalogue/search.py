"""Ranking tools by a few words. A word counts for more the fewer tools have it, and in a name than in prose."""

import re
from collections.abc import Sequence
from math import log

Words = dict[str, float]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_IN_NAME = 3.0
_MAX_TEXT, _MAX_QUERY = 4000, 32


def _stems(text: str) -> list[str]:
    words = (word.lower() for word in _WORD.findall(text[:_MAX_TEXT]))
    return [re.sub(r"(?<=\w{3})(?:ing|ies|es|ed|s|e|y)$", "", word) for word in words]


def words_of(name: str, description: str) -> Words:
    return dict.fromkeys(_stems(description), 1.0) | dict.fromkeys(_stems(name), _IN_NAME)


def rank(query: str, tools: Sequence[Words]) -> list[int]:
    """The places of the tools that match at all: the best first, and among equals the one with least else to say."""
    scores: dict[int, float] = {}
    for word in list(dict.fromkeys(_stems(query)))[:_MAX_QUERY]:
        having = [place for place, words in enumerate(tools) if word in words]
        for place in having:
            scores[place] = scores.get(place, 0) + tools[place][word] * log(1 + len(tools) / len(having))
    return sorted(scores, key=lambda place: (-scores[place], len(tools[place]), place))
