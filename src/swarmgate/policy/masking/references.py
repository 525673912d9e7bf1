"""Putting a reference's value into the arguments that may have it, and keeping it out of what comes back."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from swarmgate.policy.masking.markers import MARKER, Tally
from swarmgate.policy.masking.masker import Masker
from swarmgate.protocol.jsonrpc import Json

_REFERENCE = re.compile(r"\[REDACTED:([a-z_]+):([a-z0-9]{8})\]")
_SHORTEST = 4  # hiding every "42" of a reply would shred it, and would give the value away


def replaced(arguments: Json, unmask: Mapping[str, str], value_of: Callable[[str, str], str]) -> Json:
    """The arguments, with `value_of(kind, id)` for each reference that stands where its kind is allowed."""
    for path, kind in unmask.items():
        arguments = _at(arguments, path.replace("[*]", "").split("."), kind, value_of)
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
        self._markers = {
            form.lower(): marker
            for value, marker in markers.items()
            for form in (value, json.dumps(value)[1:-1], quote(value), quote(value, ""))
            if len(value) >= _SHORTEST
        }
        longest_first = sorted(self._markers, key=len, reverse=True)
        self._echo = re.compile("|".join([f"({MARKER.pattern})", *map(re.escape, longest_first)]), re.IGNORECASE)

    def text(self, text: str, tally: Tally) -> str:
        return str(self._hide(super().text(text, tally), tally))

    def data(self, value: Any, tally: Tally) -> Any:
        return self._hide(super().data(value, tally), tally)

    def definition(self, entry: Json, tally: Tally) -> Json:
        return dict(self._hide(super().definition(entry, tally), tally))

    def _hide(self, value: Any, tally: Tally) -> Any:
        def marker(found: re.Match[str]) -> str:
            if found[1]:
                return found[1]
            shown = self._markers.get(found[0].lower(), "[REDACTED:custom]")
            kind = shown.strip("[]").split(":")[1]
            tally[kind] = tally.get(kind, 0) + 1
            return shown

        if isinstance(value, list):
            return [self._hide(item, tally) for item in value]
        if isinstance(value, dict):
            return {self._hide(key, tally): self._hide(item, tally) for key, item in value.items()}
        if isinstance(value, str) or (isinstance(value, int | float) and str(value) in self._markers):
            return self._echo.sub(marker, str(value))
        return value
