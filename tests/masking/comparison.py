"""Compares a masked text with its original, to tell which private values leaked and what else was damaged.

It knows only what a marker looks like, and takes nothing from the masker.
"""

import re
from bisect import bisect_right
from dataclasses import dataclass

# A marker may gain or lose quotes, as when it stands for a JSON number. Quotes may be escaped many times over.
_QUOTING = r"""(?:["'\\]|&(?:amp;)*(?:quot|#x27|#39);)"""
# An object key that masking made like another is numbered.
_MARKER = re.compile(rf"""{_QUOTING}*\[REDACTED:[a-z_]+\](?: #\d+(?=\\*"))?{_QUOTING}*""")
_BEFORE = re.compile(rf"{_QUOTING}*(?:(?:datetime\.)?date\()?\Z")
_AFTER = re.compile(rf"{_QUOTING}*")
_LAYOUT = re.compile(rf"\\+n|\s|{_QUOTING}")


@dataclass
class Comparison:
    leaked: list  # The private spans of which something is still visible.
    damaged: list  # The replaced spans that reach outside every private span.


def compare(original, masked, private):
    """`private` is an ordered list of (start, end). Text that changed without a marker damages the whole."""
    allowed = [_with_quotes(original, *span) for span in private]
    replaced = _replaced_spans(original, masked, allowed)
    if replaced is None:
        return Comparison([span for span in private if original[slice(*span)] in masked], [(0, len(original))])
    visible = list(original)
    for start, end in replaced:
        visible[start:end] = " " * (end - start)
    return Comparison(
        [(start, end) for start, end in private if _LAYOUT.sub("", "".join(visible[start:end]))],
        [(start, end) for start, end in replaced if end > _end_of_span_at(allowed, start)],
    )


def excerpt(text, span, margin=60):
    """A span in «», with its surroundings, on one line."""
    start, end = span
    inside = text[start:end] if end - start < 200 else f"{text[start : start + 100]}…{text[end - 60 : end]}"
    return repr(f"{text[max(0, start - margin) : start]}«{inside}»{text[end : end + margin]}")


def _with_quotes(text, start, end):
    before = _BEFORE.search(text, max(0, start - 80), start)
    end += before[0].endswith("date(") and text.startswith(")", end)
    return before.start(), _AFTER.match(text, end).end()


def _end_of_span_at(spans, position):
    index = bisect_right(spans, position, key=lambda span: span[0])
    return spans[index - 1][1] if index and position < spans[index - 1][1] else -1


def _replaced_spans(original, masked, expected):
    """The span of `original` that each marker stands for, or None if the text between markers is not the original's.

    The text after a marker may fit in several places, as a comma does. The search tries the end of an expected span
    first, then each place in turn, and goes back when the rest does not fit.
    """
    first, *pieces = _MARKER.split(masked)
    if not pieces or not original.startswith(first):
        return [] if masked == original else None

    def ends(start, index):
        piece = pieces[index]
        if index == len(pieces) - 1:
            if original.endswith(piece, start + 1):
                yield len(original) - len(piece)
            return
        if (end := _end_of_span_at(expected, start)) > 0 and original.startswith(piece, end):
            yield end
        while (start := original.find(piece, start + 1)) >= 0:
            yield start

    spans, searches, tried = [], [(len(first), ends(len(first), 0))], set()
    while searches:
        index, (start, candidates) = len(searches) - 1, searches[-1]
        end = next((end for end in candidates if (index, end) not in tried), None)
        del spans[index:]
        if end is None:
            searches.pop()
            continue
        tried.add((index, end))
        spans.append((start, end))
        if len(spans) == len(pieces):
            return spans
        following = end + len(pieces[index])
        searches.append((following, ends(following, index + 1)))
    return None
