"""Fills in `{{name}}` and `${SECRETS.KEY}`. A text is filled in one pass, so no value is read as a placeholder."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from swarmgate.connectors.rest.request import as_text, in_path, literal_path
from swarmgate.protocol.jsonrpc import Json

PLACEHOLDER = re.compile(r"\{\{\s*(?P<name>[\w.-]+)\s*\}\}|\$\{\s*SECRETS\.(?P<secret>[\w.-]+)\s*\}")
BUILT_IN = ("__NOW_ISO__", "__NOW_EPOCH__", "__REQUEST_ID__")
ABSENT: Any = object()


def built_ins(now: float) -> Json:
    iso = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return dict(zip(BUILT_IN, (iso, int(now), str(uuid4())), strict=True))


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


@dataclass(frozen=True)
class Values:
    """The arguments and secrets of one call, with methods that fill them into templates."""

    arguments: Json
    secret: Callable[[str], str | None]

    def _value_of(self, match: re.Match[str]) -> Any:
        value = self.secret(match["secret"]) if match["secret"] else self.arguments.get(match["name"])
        return ABSENT if value is None else value

    def text(self, template: str) -> str:
        return PLACEHOLDER.sub(
            lambda match: "" if (value := self._value_of(match)) is ABSENT else as_text(value), template
        )

    def is_absent(self, template: str) -> bool:
        """Return whether the template has placeholders, and none of them has a value."""
        return {self._value_of(match) is ABSENT for match in PLACEHOLDER.finditer(template)} == {True}

    def tree(self, template: Any) -> Any:
        """Fill in a JSON template. A lone placeholder keeps its value's type, or is left out if it has no value."""
        if isinstance(template, dict):
            return {key: value for key, item in template.items() if (value := self.tree(item)) is not ABSENT}
        if isinstance(template, list):
            return [value for item in template if (value := self.tree(item)) is not ABSENT]
        if not isinstance(template, str):
            return template
        return self._value_of(alone) if (alone := PLACEHOLDER.fullmatch(template)) else self.text(template)

    def path(self, template: str, encoded_slashes: bool) -> str:
        path, end = "", 0
        for match in PLACEHOLDER.finditer(template):
            value = None if (found := self._value_of(match)) is ABSENT else found
            name, slashes = match["name"] or match["secret"], encoded_slashes or bool(match["secret"])
            path += literal_path(template[end : match.start()]) + in_path(name, value, slashes)
            end = match.end()
        return path + literal_path(template[end:])
