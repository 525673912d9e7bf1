"""Putting a reference's value into the arguments that may have it, and keeping it out of what comes back."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import re2

from swarmgate.masking.markers import MARKER, Tally
from swarmgate.masking.masker import Masker
from swarmgate.protocol.jsonrpc import Json

_REFERENCE = re.compile(r"\[REDACTED:([a-z_]+):([a-z0-9]{8})\]")
_SHORTEST = 4  # hiding every "42" of a reply would shred it, and would give the value away
_LONGEST_FOLDED = 256  # a longer value is found only in its own case, as it would swell the automaton
_MEMORY = 32 << 20  # a ceiling for RE2's automaton, which grows only as texts need it


def steps_of(path: str) -> list[str]:
    return path.replace("[*]", "").split(".")


def replaced(arguments: Json, unmask: Mapping[str, str], value_of: Callable[[str, str], str]) -> Json:
    """The arguments, with `value_of(kind, id)` for each reference that stands where its kind is allowed."""
    for path, kind in unmask.items():
        arguments = _at(arguments, steps_of(path), kind, value_of)
    return arguments


def _at(node: Any, steps: Sequence[str], kind: str, value_of: Callable[[str, str], str]) -> Any:
    if isinstance(node, list):
        return [_at(item, steps, kind, value_of) for item in node]
    if steps and isinstance(node, dict) and steps[0] in node:
        return {**node, steps[0]: _at(node[steps[0]], steps[1:], kind, value_of)}
    if not steps and isinstance(node, str):
        return _REFERENCE.sub(lambda found: value_of(kind, found[2]) if found[1] == kind else found[0], node)
    return node


class Concealing(Masker):
    """A masker that also hides one call's restored values, which its own rules may not know by sight."""

    def __init__(self, masker: Masker, markers: Mapping[str, str]) -> None:
        """`markers` has the marker that each value was restored from."""
        vars(self).update(vars(masker))
        forms = {
            form: marker
            for value, marker in markers.items()
            for form in (value, json.dumps(value)[1:-1], quote(value), quote(value, ""))
            if len(value) >= _SHORTEST
        }
        self._markers = {form.lower(): marker for form, marker in forms.items()}
        self._long = sorted((form for form in forms if len(form) > _LONGEST_FOLDED), key=len, reverse=True)
        options = re2.Options()
        options.longest_match, options.max_mem, options.log_errors = True, _MEMORY, False
        values = (b"(?i:%b)" % re2.escape(form.encode()) for form in sorted(forms.keys() - self._long))
        self._echo = re2.compile(b"|".join([MARKER.pattern.encode(), *values]), options)

    def text(self, text: str, tally: Tally) -> str:
        return str(self._hide(super().text(text, tally), tally))

    def data(self, value: Any, tally: Tally) -> Any:
        return self._hide(super().data(value, tally), tally)

    def definition(self, entry: Json, tally: Tally) -> Json:
        return dict(self._hide(super().definition(entry, tally), tally))

    def _marker(self, echo: str, tally: Tally, times: int = 1) -> str:
        if MARKER.fullmatch(echo):
            return echo
        shown = self._markers.get(echo.lower(), "[REDACTED:custom]")
        kind = shown.strip("[]").split(":")[1]
        tally[kind] = tally.get(kind, 0) + times
        return shown

    def _without_echoes(self, text: str, tally: Tally) -> str:
        for form in self._long if len(text) > _LONGEST_FOLDED else ():
            if times := text.count(form):
                text = text.replace(form, self._marker(form, tally, times))
        raw = text.encode(errors="surrogatepass")
        hidden: bytes = self._echo.sub(lambda found: self._marker(found[0].decode(), tally).encode(), raw)
        return hidden.decode(errors="surrogatepass")

    def _hide(self, value: Any, tally: Tally) -> Any:
        if isinstance(value, list):
            return [self._hide(item, tally) for item in value]
        if isinstance(value, dict):
            return {self._hide(key, tally): self._hide(item, tally) for key, item in value.items()}
        if isinstance(value, str) or (isinstance(value, int | float) and str(value) in self._markers):
            return self._without_echoes(str(value), tally)
        return value
