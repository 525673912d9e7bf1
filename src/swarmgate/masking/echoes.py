"""Keeping the values that the gateway restored in a call out of what comes back.

A tool often repeats its arguments, under names and in forms that the masking rules do not know. So for that one call
the values themselves are searched for, and each is replaced by the marker that it was restored from.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

import re2

from swarmgate.masking.encoded import holds_encoded_text
from swarmgate.masking.markers import MARKER, Edit, Tally, edited, number_keys
from swarmgate.masking.masker import Masker
from swarmgate.masking.syntax import dumps, loads
from swarmgate.protocol.jsonrpc import Json

_SHORTEST = 4  # Hiding every "42" of a reply would shred it, and would give the value away.
_LONGEST_FOLDED = 256  # A longer value is found only in its own case, as it would swell the automaton.
_MEMORY = 32 << 20  # This is a ceiling for RE2's automaton, which grows only as texts need it.
_DEEPEST = 12  # JSON in a string is followed to this depth. Below it, text is treated as prose.
_WHOLE_NUMBER = re.compile(r"[+-]?0*+([0-9]{1,64})(?:\.0+)?")
_JSON_TOKEN = re.compile(
    r'(?P<string>(?<![\w\\])"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+")'
    r"|(?<=[:,\[])\s*+(?P<scalar>-?[0-9]++(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?|true|false|null)(?=\s*+(?:[,\]}]|\Z))"
    r"|(?P<opening>[\[{])|(?P<closing>[\]}])"
)


class Concealing(Masker):
    """Wraps a masker, and hides one call's restored values in all that the masker lets through."""

    def __init__(self, masker: Masker, markers: Mapping[str, str]) -> None:
        """`markers` has the marker that each value was restored from."""
        self._masker = masker
        self._echoes = Echoes(markers)
        self.weak_words = masker.weak_words

    def text(self, text: str, tally: Tally) -> str:
        return self._echoes.hide(self._masker.text(text, tally), tally)

    def credentials(self, text: str, tally: Tally) -> str:
        return self._echoes.hide(self._masker.credentials(text, tally), tally)

    def data(self, value: Any, tally: Tally) -> Any:
        return self._hide_in(self._masker.data(value, tally), tally)

    def encoded_data(self, value: Any, text: str) -> str:
        return dumps(self.data(self._with_files_masked(value) if holds_encoded_text(text) else value, {}))

    def definition(self, entry: Json, tally: Tally) -> Json:
        hidden: Json = self._hide_in(self._masker.definition(entry, tally), tally)
        return hidden

    def _hide_in(self, value: Any, tally: Tally) -> Any:
        text = dumps([value])
        hidden = self._echoes.hide(text, tally)
        return value if hidden == text else loads(hidden)[0]


class Echoes:
    """Finds given values in a text, and replaces them so that any JSON in the text stays valid."""

    def __init__(self, markers: Mapping[str, str]) -> None:
        forms = {form: marker for value, marker in markers.items() for form in _other_forms(value)} | dict(markers)
        forms = {form: marker for form, marker in forms.items() if len(form) >= _SHORTEST}
        self._markers = {form.lower(): marker for form, marker in forms.items()}
        self._long = [form for form in forms if len(form) > _LONGEST_FOLDED]
        options = re2.Options()
        options.longest_match, options.max_mem, options.log_errors = True, _MEMORY, False
        short = (f"(?i:{re2.escape(form)})" for form in sorted(forms.keys() - self._long))
        self._short = re2.compile("|".join([MARKER.pattern, *short]), options)  # A marker is matched to be skipped.

    def hide(self, text: str, tally: Tally, depth: int = 0) -> str:
        if len(text) < _SHORTEST or ("\\" not in text and not self._spans(text)):
            return text
        if depth > _DEEPEST:
            return self._replaced(text, self._spans(text), tally)
        hidden = edited(text, self._json_edits(text, tally, depth))
        if (left := self._spans(hidden)) and not _is_json(hidden):
            hidden = self._replaced(hidden, _outside_json_values(hidden, left), tally)
        if hidden != text:
            while (numbered := number_keys(hidden)) != hidden:  # A new number may be one that the masker has given.
                hidden = numbered
        return hidden

    def _json_edits(self, text: str, tally: Tally, depth: int) -> Iterator[Edit]:
        """A string is decoded and searched like any text. A number that holds a value becomes a string."""
        for start, end, value in _json_values(text):
            if value and (hidden := self.hide(value, tally, depth + 1)) != value:
                yield start, end, json.dumps(hidden, ensure_ascii=text[start:end].isascii())

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Where the values stand, in order. They may overlap."""
        searched = text if text.isascii() else text.encode(errors="replace").decode()  # RE2 takes no lone surrogate.
        spans = [found.span() for found in self._short.finditer(searched) if not MARKER.fullmatch(found[0])]
        for form in self._long if len(text) > _LONGEST_FOLDED else ():
            end = 0
            while (start := text.find(form, end)) >= 0:
                spans.append((start, end := start + len(form)))
        return sorted(spans, key=lambda span: (span[0], -span[1]))

    def _replaced(self, text: str, spans: list[tuple[int, int]], tally: Tally) -> str:
        edits: list[Edit] = []
        done = 0
        for start, end in spans:
            if end > done:
                marker = self._markers.get(text[start:end].lower(), "[REDACTED:custom]")
                kind = marker.strip("[]").split(":")[1]
                tally[kind] = tally.get(kind, 0) + 1
                edits.append((max(start, done), done := end, marker))
        return edited(text, edits)


def _other_forms(value: str) -> list[str]:
    """How a value looks once it is escaped, or once a program has read it as a number and written it again."""
    if len(value) < _SHORTEST:
        return []
    forms = [json.dumps(value)[1:-1], quote(value), quote(value, ""), quote_plus(value)]
    if number := _WHOLE_NUMBER.fullmatch(value):
        digits, power = number[1], len(number[1]) - 1
        mantissa = f"{digits[0]}.{digits[1:]}".rstrip("0").rstrip(".")
        forms += [digits, f"{mantissa}e{power}", f"{mantissa}e+{power}", f"{mantissa}e+{power:02}"]
    return forms


def _json_values(text: str) -> Iterator[tuple[int, int, str]]:
    """The span and the decoded text of each JSON string, and of each number in an object or a list.

    The JSON may stand among prose, and may be cut short. `true`, `false` and `null` are given with no text.
    """
    depth = 0
    for token in _JSON_TOKEN.finditer(text):
        if token.lastgroup == "string":
            with suppress(ValueError):  # Quoted prose need not follow JSON's rules for escapes.
                yield *token.span(), json.loads(token[0])
        elif token.lastgroup != "scalar":
            depth = depth + 1 if token.lastgroup == "opening" else max(depth - 1, 0)
        elif depth:
            yield *token.span("scalar"), "" if token["scalar"].isalpha() else token["scalar"]


def _outside_json_values(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """A match that is left inside a JSON value is syntax, such as the digits of a Unicode escape."""
    values = [(-1, -1), *((start, end) for start, end, _ in _json_values(text))]
    return [span for span in spans if values[bisect_right(values, (span[0], len(text))) - 1][1] < span[1]]


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False
