"""Reading a YAML file into a model, with errors that give the file, the line and the nearest valid key."""

from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from swarmgate.errors import SwarmgateError

M = TypeVar("M", bound=BaseModel)
Place = tuple[str | int, ...]

_MAX_NODES = 1_000_000  # aliases can make a small file stand for a huge tree
_PLAIN_WORDS = {
    "missing": "is required",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list, such as [a, b]",
    "list_type": "must be a list, such as [a, b]",
    "string_type": "must be text; put it in quotes",
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
}


class YamlFile:
    """Every scalar is kept as the text that was typed, and the model decides its type.

    So `007`, `1.10` and `no` reach a child's environment as they were written.
    """

    def __init__(self, path: Path, scalar: Callable[[Place, str], Any] = lambda place, text: text) -> None:
        self.path = path
        self._scalar = scalar
        self._lines: dict[Place, int] = {}
        self._nodes = 0
        try:
            root = YAML(typ="safe", pure=True).compose(path.read_bytes())
            self.data = {} if root is None else self._value(root, ())
        except OSError as error:
            raise SwarmgateError(f"Cannot read {path}: {error.strerror}.") from None
        except RecursionError:
            raise SwarmgateError(f"{path}: nests too deeply, or an alias contains itself.") from None
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or "it must be UTF-8 text"
            problem += "; indent with spaces, not tabs" if "'\\t'" in problem else ""
            raise SwarmgateError(f"{path}{f':{mark.line + 1}' if mark else ''}: not valid YAML: {problem}") from None

    def _value(self, node: Node, place: Place) -> Any:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise SwarmgateError(f"{self.path}: holds more than {_MAX_NODES:,} values once its aliases are expanded.")
        self._lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, SequenceNode):
            return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, place)
        if node.tag == "tag:yaml.org,2002:null":
            return None
        try:
            return self._scalar(place, node.value)
        except (ValueError, SwarmgateError) as error:
            raise SwarmgateError(self.describe(place, str(error))) from None

    def _mapping(self, node: MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise SwarmgateError(self.describe(place, "a key must be plain text; put a value with { in quotes"))
            self._lines[(*place, key.value)] = key.start_mark.line + 1
            sources = value.value if isinstance(value, SequenceNode) else [value]
            if key.tag == "tag:yaml.org,2002:merge" and all(isinstance(each, MappingNode) for each in sources):
                for source in sources:
                    merged = self._value(source, place) | merged
            elif key.value in own:
                raise SwarmgateError(self.describe((*place, key.value), "this key appears twice"))
            else:
                own[key.value] = self._value(value, (*place, key.value))
        return merged | own

    def describe(self, place: Place, problem: str) -> str:
        known = next((place[:end] for end in range(len(place), 0, -1) if place[:end] in self._lines), None)
        line = f":{self._lines[known]}" if known else ""
        name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
        return f"{self.path}{line}: {name}{': ' if name else ''}{problem}"

    def parse(self, model: type[M]) -> M:
        try:
            return model.model_validate(self.data)
        except ValidationError as invalid:
            raise SwarmgateError("\n".join(self._explain(model, error) for error in invalid.errors())) from None

    def _explain(self, model: type[BaseModel], error: ErrorDetails) -> str:
        place = self._place(error["loc"], keep_last=error["type"] == "missing")
        problem = _PLAIN_WORDS.get(error["type"], error["msg"].removeprefix("Value error, "))
        if error["type"] == "extra_forbidden":
            problem = "unknown key" + _nearest(str(place[-1]), _keys_beside(model, error["loc"]))
        elif error["type"] == "connector_kind" and isinstance(error["input"], dict):
            problem += f" (it has: {', '.join(error['input']) or 'nothing'})"
        return self.describe(place, problem)

    def _place(self, loc: Place, keep_last: bool) -> Place:
        """Pydantic's location without the steps that are not in the file, such as a union's tag."""
        place: Place = ()
        for index, step in enumerate(loc):
            last = index == len(loc) - 1
            longer = (*place, step)
            if last:
                return longer if keep_last or longer in self._lines else place
            if any(known[:-1] == longer for known in self._lines) or (keep_last and longer in self._lines):
                place = longer
        return place


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _keys_beside(root: type[BaseModel], loc: Place) -> list[str]:
    models, skip = [root], False
    for step in loc[:-1]:
        tagged = [model for model in models if len(models) > 1 and getattr(model, "kind", None) == step]
        fields = [model.model_fields[step] for model in models if step in model.model_fields]
        if skip or not (tagged or fields):  # a name that the user chose, or an index
            skip = False
        elif tagged:
            models = tagged
        else:
            models = list(_models_in(fields[0].annotation))
            skip = getattr(fields[0].annotation, "__origin__", None) is dict
    return [field.alias or name for model in models for name, field in model.model_fields.items()]


def _nearest(key: str, valid: Sequence[str]) -> str:
    close = get_close_matches(key.lower().replace("-", "_"), valid, n=1, cutoff=0.6)
    return f"; did you mean {close[0]!r}?" if close else f"; the keys here are: {', '.join(valid)}"
