"""Reading a YAML file into a model, with errors that give the file and the line, and never quote a value."""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from swarmgate.config.errors import Place, mistakes, show_place
from swarmgate.config.units import show_size
from swarmgate.errors import SwarmgateError

M = TypeVar("M", bound=BaseModel)

MAX_BYTES = 1024**2
MAX_VALUES = 100_000  # Aliases can make a small file stand for a huge tree.
_MAX_SHOWN = 20  # One message lists at most this many mistakes.
_TAG = "tag:yaml.org,2002:"
# The parser quotes values, as in "found undefined alias 'a-password'".
_QUOTED_WORD = re.compile(r""" (?:'[^']{3,}'|"[^"]{3,}")$""")
# These spaces come with text that is copied from a web page.
_ODD_SPACE = re.compile("\N{NO-BREAK SPACE}|\N{ZERO WIDTH SPACE}".encode())
# YAML takes these for part of an unquoted name or value. A rule about such a name would silently match nothing.
_PASTED = {
    re.compile(r"[\xa0\u2000-\u200b\u202f\u2060\ufeff]|\A\s|\s\Z"): (
        "holds a no-break or invisible space; retype it, or put it in quotes if that is meant"
    ),
    re.compile(r"\A(?:[\u201c-\u201e][^\u201c\u201d]*+[\u201c\u201d]?|\u2018(?:.*\u2019|[^\u2019]*+))\Z"): (
        "stands in curly quotes, which YAML takes for part of the text; write straight quotes"
    ),
}
# People and models read the values in these places, and nothing matches them.
_PROSE = re.compile(
    r"(?:.*\.)?(?:description|instructions?|message)|traps\.decoys\..*|rules\[\d+\]\.name"
    r"|tools\[\d+\]\.rules\[\d+\]|(?:prompts|resources)\[.*\.content|secrets\..*\.(?:label|placeholder|group)"
)
_SYNTAX_ADVICE = {
    "'\\t'": "use spaces, not tabs",
    "'`'": "remove Markdown's ``` lines, or put the value in quotes",
    "undefined alias": "put a value that starts with * in quotes",
    "tag handle": "put a value that starts with ! in quotes",
    "cannot start any token": "put the value in quotes",
    "but got '{'": "inside [ ] or { }, put a value that holds {name} or ${...} in quotes",
    "escape": "put a value that holds a backslash in single quotes",
    "mapping values are not allowed": "check the indentation, and put a value that holds ': ' in quotes",
    "<block end>": "check the indentation and the quotes",
    "another document": "remove the --- line",
}


class YamlFile:
    """A parsed YAML file, in which every scalar is kept as the text that was typed. The model decides its type.

    So `007`, `1.10` and `no` reach a child's environment as they were written. In the places that are `typed`, which no
    model describes, a plain number or boolean keeps its type if JSON would spell it so.
    """

    def __init__(
        self,
        path: Path,
        scalar: Callable[[Place, str], Any] = lambda place, text: text,
        typed: Callable[[Place], bool] = lambda place: False,
    ) -> None:
        self.path = path
        self._scalar = scalar
        self._typed = typed
        self._lines: dict[Place, int] = {}
        self._values = 0
        try:
            with path.open("rb") as file:
                self._content = file.read(MAX_BYTES + 1)
            root = self._compose()
            self.data = None if root is None else self._value(root, ())
        except OSError as error:
            raise SwarmgateError(f"Cannot read {path}: {error.strerror}.") from None
        except RecursionError:
            raise SwarmgateError(f"{path}: nests too deeply, or an alias contains itself.") from None
        except MarkedYAMLError as error:
            raise SwarmgateError(self._syntax(error)) from None
        except YAMLError:
            raise SwarmgateError(f"{path}: is not UTF-8 text, or holds a control character.") from None

    def _compose(self) -> Node | None:
        if len(self._content) > MAX_BYTES:
            raise SwarmgateError(f"{self.path}: is larger than {show_size(MAX_BYTES)}.")
        with warnings.catch_warnings(action="ignore"):  # The parser's warnings quote lines of the file.
            root: Node | None = YAML(typ="safe", pure=True).compose(self._content)
        return root

    def _syntax(self, error: MarkedYAMLError) -> str:
        problem, line = str(error.problem), error.problem_mark.line + 1
        advice = next((f"; {advice}" for sign, advice in _SYNTAX_ADVICE.items() if sign in problem), "")
        if pasted := _ODD_SPACE.search(self._content):
            advice += f"; line {len(self._content[: pasted.end()].splitlines())} holds a no-break or invisible space"
        if "alias" in problem or "tag" in problem:
            problem = _QUOTED_WORD.sub("", problem)
        if error.context_mark and error.context_mark.line + 1 != line:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
        return f"{self.path}:{line}: not valid YAML: {problem.removeprefix('but ')}{advice}"

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise SwarmgateError(f"{self.path}: holds more than {MAX_VALUES:,} values once its aliases are expanded.")

    def _value(self, node: Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if not str(node.tag).startswith(_TAG):  # Otherwise the password !abc would be read as empty.
            raise SwarmgateError(
                self.describe(place, "YAML tags are not read; put a value that starts with ! in quotes")
            )
        if isinstance(node, SequenceNode):
            self._count(len(node.value))
            return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            pairs = self._pairs(node, place)
            self._lines |= {(*place, name): key.start_mark.line + 1 for name, (key, _) in pairs.items()}
            return {name: self._value(value, (*place, name)) for name, (_, value) in pairs.items()}
        if node.tag == _TAG + "null":
            return None
        if node.tag in (_TAG + "int", _TAG + "float", _TAG + "bool") and self._typed(place):
            with suppress(ValueError):
                return json.loads(node.value.lower())
        if not node.value.isascii() and not _PROSE.fullmatch(show_place(place)):
            self._refuse_pasted(node, place)
        try:
            return self._scalar(place, node.value)
        except (ValueError, SwarmgateError) as error:
            raise SwarmgateError(self.describe(place, str(error))) from None

    def _refuse_pasted(self, node: Node, place: Place) -> None:
        if isinstance(node, ScalarNode) and node.style is None and not node.value.isascii():
            for pattern, problem in _PASTED.items():
                if pattern.search(node.value):
                    self._lines[place] = node.start_mark.line + 1
                    raise SwarmgateError(self.describe(place, problem))

    def _pairs(self, node: MappingNode, place: Place) -> dict[str, tuple[Node, Node]]:
        """Return a mapping's keys and values, with its merges (`<<`) applied."""
        merged: dict[str, tuple[Node, Node]] = {}
        own: dict[str, tuple[Node, Node]] = {}
        self._count(len(node.value) + 1)
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise SwarmgateError(self.describe(place, "a key must be plain text; put a value with { in quotes"))
            self._refuse_pasted(key, (*place, key.value))
            sources = value.value if isinstance(value, SequenceNode) else [value]
            if key.tag == _TAG + "merge" and all(isinstance(each, MappingNode) for each in sources):
                for source in sources:
                    merged = self._pairs(source, place) | merged
            elif key.value in own:
                self._lines[(*place, key.value)] = key.start_mark.line + 1
                first = own[key.value][0].start_mark.line + 1
                raise SwarmgateError(self.describe((*place, key.value), f"this key is already on line {first}"))
            else:
                own[key.value] = key, value
        return merged | own

    def _line(self, place: Place) -> int:
        return next((self._lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in self._lines), 0)

    def describe(self, place: Place, problem: str) -> str:
        line = self._line(place)
        return ": ".join(filter(None, (f"{self.path}:{line}" if line else str(self.path), show_place(place), problem)))

    def parse(self, model: type[M], advice: Mapping[str, str] | None = None) -> M:
        """Validate the file as `model`. `advice` has messages for unknown keys that come from other programs' files."""
        try:
            return model.model_validate(self.data)
        except ValidationError as invalid:
            found = sorted(mistakes(model, invalid, advice or {}), key=lambda mistake: self._line(mistake[0]))
        lines = [self.describe(*mistake) for mistake in found[:_MAX_SHOWN]]
        lines += [f"and {len(found) - _MAX_SHOWN} more"] if len(found) > _MAX_SHOWN else []
        raise SwarmgateError("\n".join(lines))
