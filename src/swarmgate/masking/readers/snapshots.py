"""Reads labelled inputs in the accessibility trees that browser tools return, and in the code that they echo."""

import re
from collections.abc import Iterator

from swarmgate.masking.embedded import STRING, Container, string_at
from swarmgate.masking.readers.text import NamedValue, Place, Text

_ROLE = r"(?:textbox|searchbox|combobox|spinbutton)"
_STATES = r"(?:[ ]\[[^\]\n]{1,64}\])*+"
# Playwright writes the value after a colon, or as a child below the input's properties.
_VALUE = r"'?:(?:[ ]|(?:\r?\n[ ]++- /\w++:[^\n]*+)++\n[ ]++- text: )(?P<value>[^\r\n]++)"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf'[^"\n]{{0,200}}?\b{_ROLE} "(?P<name>(?:[^"\\\n]|\\.){{1,200}}+)"{_STATES}{_VALUE}',
        # An input without a label of its own goes by the text before it.
        rf"""[ ]*+- \w++{_STATES}:? "?(?P<name>[^"\n]{{1,64}}+)"?{_STATES}\r?\n[ ]*+- {_ROLE}{_STATES}{_VALUE}""",
        rf'[ ]*+- term{_STATES}: "?(?P<name>[^"\n]{{1,64}}+)"?\r?\n[ ]*+- definition{_STATES}{_VALUE}',
        # Chrome's tools write it as an attribute.
        rf'[^"\n]{{0,200}}?\b{_ROLE} "(?P<name>[^"\n]{{1,200}}+)"[^\n]{{0,200}}? value=(?P<value>"[^\n]*+)',
        r"""[^\n]{0,200}?(?:name: |ByLabel\(|ByPlaceholder\(|locator\()['"](?P<name>[^\n]{1,200}?)['"][^()\n]{0,32}\)"""
        r"""\.(?:fill|type|pressSequentially)\((?P<value>['"][^\n]*+)""",
    )
]
_STRING = re.compile(STRING)


def read(text: Text) -> Iterator[NamedValue]:
    source = text.source
    if not any(
        word in source for word in ("box", "- term", "spinbutton", ").fill(", ").type(", ").pressSequentially(")
    ):
        return
    for start, _ in text.all_lines:
        found = next(filter(None, (pattern.match(source, start) for pattern in _PATTERNS)), None)
        if not found or text.container_of(found.start("value") - 1) is Container.STRING:
            continue  # A snapshot in a string is read when that string is.
        if quoted := _STRING.match(source, *found.span("value")):
            string = string_at(source, *quoted.span())
            yield NamedValue(
                (found["name"],),
                string.start,
                string.end,
                string.text,
                text.place_at(start) if "(" in found[0][: found.start("value") - start] else Place.DATA,
                True,
            )
        else:
            yield NamedValue((found["name"],), *found.span("value"), found["value"], is_delimited=True)
