"""Finding the markers in a call's arguments, and deciding which of them may be turned back into their values.

A marker that carries a *reference*, as in `[REDACTED:email:k3f7x2ab]`, stands for a value that the gateway has kept.
It is restored in an argument that the tool's `unmask` rule names, or on a *round trip*: in a call to the connector
that it came from, as the whole value of a declared property whose name is of its kind.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from typing import Any

import msgspec

from swarmgate.masking.markers import KIND, OPENING
from swarmgate.masking.names import kind_of
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.schemas import follow_ref, item_schema, parts_of, properties_of

Path = tuple[str | int, ...]  # The keys and list positions that lead to a value.

REFERENCE = re.compile(rf"\[REDACTED:({KIND}):([a-z0-9]{{8}})\]")
# Credentials and cards are left out, and so are the operator's own kinds, which may be either.
ROUND_TRIP_KINDS = frozenset(
    {"email", "phone", "ssn", "date_of_birth", "bank_account", "iban", "passport", "driving_licence"}
)


def steps_of(path: str) -> tuple[str, ...]:
    """The keys of an `unmask` path. Lists are looked through."""
    return tuple(path.replace("[*]", "").split("."))


def keys_of(path: Path) -> tuple[str, ...]:
    return tuple(step for step in path if isinstance(step, str))


def marked_strings(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Each string in a JSON value that may hold a marker. The path of such a key ends in the empty string."""
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(step, str) and OPENING in step:
            yield (*path, step, ""), step
        if isinstance(item, dict | list):
            yield from marked_strings(item, (*path, step))
        elif isinstance(item, str) and OPENING in item:
            yield (*path, step), item


def with_values(arguments: Json, values: Mapping[Path, Any]) -> Json:
    """A copy of the arguments with the given values in their places. What does not change is shared."""
    changed = dict(arguments)
    for path, value in values.items():
        original: Any = arguments
        holder: Any = changed
        for step in path[:-1]:
            original = original[step]
            if holder[step] is original:
                holder[step] = copy(original)
            holder = holder[step]
        holder[path[-1]] = value
    return changed


def may_round_trip(kind: str, schema: Json, arguments: Json, path: Path) -> bool:
    """Whether the argument at `path` is declared, under a name of this kind. A list passes its name to its items."""
    return kind in ROUND_TRIP_KINDS and kind_of(keys_of(path)[-1]) == kind and bool(_declared(schema, arguments, path))


def as_declared(value: str, schema: Json, arguments: Json, path: Path) -> str | int | float:
    """A restored value, as a number if its property takes only numbers and no digit is lost on the way."""
    types: list[Any] = []
    for each in _declared(schema, arguments, path):
        types += named if isinstance(named := each.get("type"), list) else [named]
    if "string" not in types and ("integer" in types or "number" in types):
        with suppress(msgspec.DecodeError):
            number = msgspec.json.decode(value)
            if type(number) in (int, float) and str(number) == value:
                return int(number) if "number" not in types and number == int(number) else number
    return value


def _declared(root: Json, arguments: Json, path: Path) -> list[Json]:
    """The schemas of the value at `path`. There are none if some key on the way is not listed in `properties`.

    The walk follows the arguments and not the schema, so a recursive schema does not make it longer.
    """
    value: Any = arguments
    schemas = _expanded(root, [root], value)
    for step in path:
        value = value[step]
        if isinstance(step, str):
            inner = [properties_of(each).get(step) for each in schemas]
        else:
            inner = [item_schema(each, step) for each in schemas]
        schemas = _expanded(root, [{} if each is True else each for each in inner], value)
    return schemas


def _expanded(root: Json, schemas: list[Any], value: Any) -> list[Json]:
    """The parts of the schemas that may describe this value."""
    return list(parts_of(root, schemas, lambda branches: _chosen(root, branches, value)))


def _chosen(root: Json, branches: list[Any], value: Any) -> list[Any]:
    """The branches of a union, without those of a tagged union that the value's tag rules out."""
    if not isinstance(value, dict):
        return branches
    fits = [_fits_tags(root, branch, value) for branch in branches]
    return [branch for branch, fit in zip(branches, fits, strict=True) if fit or not any(fits)]


def _fits_tags(root: Json, branch: Any, value: Json) -> bool:
    if isinstance(branch, dict) and "$ref" in branch:
        branch = follow_ref(root, branch["$ref"])
    if isinstance(branch, dict) and branch.get("type", "object") in ("null", "string", "array"):
        return False
    for name, field in properties_of(branch).items():
        if name in value and isinstance(field, dict):
            tags = [field["const"]] if "const" in field else field.get("enum")
            if isinstance(tags, list) and len(tags) == 1 and tags[0] != value[name]:
                return False
    return True
