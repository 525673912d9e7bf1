"""Makes sure that the gateway and the server read a call's arguments in the same way.

Some clients send `"5"` for a number, or an array as a text of JSON, and many servers accept that. So such a text is
converted here, before any guard judges it. Where a guard's verdict rests on the arguments, whatever a server could
still read in a second way is refused.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import product
from typing import Any

from swarmgate.protocol.jsonrpc import Json, RpcError, decode
from swarmgate.protocol.schemas import follow_ref, item_schema, parts_of, properties_of

_ANY = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
_CONTAINERS = frozenset({"array", "object"})
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,100})?(?:[eE][+-]?[0-9]{1,2})?")
_ANY_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?")  # It may not convert exactly.
_WORDS = {"true": True, "false": False, "null": None}
_MAX_STEPS = 200_000  # One call may visit this many parts of a schema.
_MAX_NESTING = 60


class Unreadable(Exception):
    """The arguments have no single reading. The message never quotes a value."""


@dataclass(frozen=True)
class Judged:
    """What a tool's rules read of its arguments."""

    arguments: frozenset[str] | None  # It is None if a rule reads them as a whole.
    fields: frozenset[str]  # The rules spell these names, at any depth.


def read_arguments(schema: Json, arguments: Json, strict: bool, max_depth: int, judged: Judged | None = None) -> Json:
    """The arguments with their texts converted, or the very same object if there is nothing to convert.

    With `strict`, a name that differs from a declared one only in case, and a text that is also JSON of another
    allowed type, raise `Unreadable`. With `judged`, the same holds for what the schema leaves open.
    """
    reader = _Reader(schema, strict, max_depth)
    converted: Json = reader.read(arguments, top := reader.place([schema]), ())
    if judged:
        _OpenParts(reader, judged).check(converted, top, (), is_read=judged.arguments is None)
    return converted


def plain_arguments(schema: Json) -> frozenset[tuple[str, type]]:
    """Each name and type of an argument that `read_arguments` would neither convert nor refuse, whatever its value."""
    reader, plain = _Reader(schema, True, 0), set[tuple[str, type]]()
    with suppress(Unreadable):
        if top := reader.place([schema]):
            for name in top.names:
                place = reader.inner(top, name)
                texts: list[type] = [str] if place and place.types == {"string"} else []
                plain.update(product([name], [int, float, bool, type(None), *texts]))
    return frozenset(plain)


def read_fixed(schema: Json, fixed: Json, max_depth: int) -> Json:
    """An operator's values in the types that the schema wants. In YAML, `2048` is a number even where text is meant."""
    reader = _Reader(schema, False, max_depth)
    top = reader.place([schema])
    converted: Json = reader.read(reader.with_texts(fixed, top), top, ())
    return converted


def _type_of(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "null")


class _Place:
    """What a schema says about one place in the arguments."""

    def __init__(self, types: frozenset[str], schemas: list[Json]) -> None:
        self.types = types
        self.schemas = schemas
        self.names = {name for each in schemas for name in properties_of(each)}
        self.folded = {name.casefold(): name for name in self.names}
        tuples = (each.get(keyword) for each in schemas for keyword in ("prefixItems", "items"))
        self.positions = max((len(each) for each in tuples if isinstance(each, list)), default=0)
        self.inner: dict[str | int | None, _Place | None] = {}


class _Reader:
    def __init__(self, root: Json, strict: bool, max_depth: int) -> None:
        self._root = root
        self._strict = strict
        self._max_depth = max_depth
        self._types: dict[int, frozenset[str]] = {}
        self._places: dict[tuple[int, ...], _Place] = {}
        self._steps = 0

    def read(self, value: Any, place: _Place | None, path: tuple[str | int, ...]) -> Any:
        if place is None:
            return value
        if isinstance(value, str):
            value = self._read_text(value, place, path)
        if not isinstance(value, dict | list):
            return value
        changed = {}
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            if self._strict and isinstance(step, str) and step not in place.names and step.casefold() in place.folded:
                raise _in_another_case((*path, place.folded[step.casefold()]))
            is_plain = not isinstance(member, str | dict | list)
            if not is_plain and (read := self.read(member, self.inner(place, step), (*path, step))) is not member:
                changed[step] = read
        if not changed:
            return value
        return value | changed if isinstance(value, dict) else [changed.get(*each) for each in enumerate(value)]

    def with_texts(self, value: Any, place: _Place | None) -> Any:
        """The value with each integer and boolean written as a text, where the schema allows that and not its type."""
        if place is None:
            return value
        if isinstance(value, dict):
            return {name: self.with_texts(each, self.inner(place, name)) for name, each in value.items()}
        if isinstance(value, list):
            return [self.with_texts(each, self.inner(place, index)) for index, each in enumerate(value)]
        is_text = isinstance(value, int) and "string" in place.types and _type_of(value) not in place.types
        return str(value).lower() if is_text else value

    def _read_text(self, text: str, place: _Place, path: tuple[str | int, ...]) -> Any:
        if "string" not in place.types:
            return self._parsed(text, place.types, path)
        # Where any type is allowed, servers leave "5" and "true" as texts, but some parse arrays and objects.
        others = _CONTAINERS if place.types == _ANY else place.types - {"string"}
        if self._strict and others and (parsed := self._parsed(text, others, path)) is not text:
            raise _also_json(path, _type_of(parsed))
        return text

    def other_type(self, text: str, place: _Place | None, path: tuple[str | int, ...]) -> str | None:
        """The allowed type as which a server could read the text, even if it had to round a number."""
        others = (place.types if place else _ANY) - {"string"}
        if "number" in others and _ANY_NUMBER.fullmatch(text.strip()):
            return "number"
        return None if (parsed := self._parsed(text, others, path)) is text else _type_of(parsed)

    def _parsed(self, text: str, types: frozenset[str], path: tuple[str | int, ...]) -> Any:
        """The value of one of these types that the text stands for exactly, or else the text."""
        if len(bare := text.strip()) < 6 and bare.lower() in _WORDS:
            return word if _type_of(word := _WORDS[bare.lower()]) in types else text
        if _NUMBER.fullmatch(bare):
            exact = Decimal(bare)
            if exact == int(exact) and "integer" in types and ("number" not in types or bare.lstrip("-").isdigit()):
                return int(exact)
            return float(bare) if "number" in types and Decimal(repr(float(bare))) == exact else text
        if {"[": "array", "{": "object"}.get(bare[:1]) in types:
            try:
                return decode(bare.encode(), max(0, self._max_depth - len(path)))
            except RpcError:
                return text
        return text

    def inner(self, place: _Place, step: str | int) -> _Place | None:
        """The place of a member or an item. Undeclared names share one place, as do the items of a plain array."""
        key = min(step, place.positions) if isinstance(step, int) else step if step in place.names else None
        if key not in place.inner:
            self._count(len(place.schemas))
            if isinstance(key, int):
                found = [item_schema(each, key) for each in place.schemas]
            elif key is None:
                has_patterns = any("patternProperties" in each for each in place.schemas)
                found = [] if has_patterns else [each.get("additionalProperties") for each in place.schemas]
            else:
                # Another branch of a union may take the same name as one of its additional properties.
                found = [properties_of(each).get(key, each.get("additionalProperties")) for each in place.schemas]
            place.inner[key] = self.place(found)
        return place.inner[key]

    def place(self, found: list[Any]) -> _Place | None:
        """The place that any of these schemas describes, or None if nothing is declared there."""
        if not (declared := [each for each in found if isinstance(each, dict)]):
            return None
        if (key := tuple(map(id, declared))) not in self._places:
            types = frozenset[str]().union(*(self._allowed(each, 0) for each in declared))
            self._places[key] = _Place(types, self._parts(declared))
        return self._places[key]

    def _parts(self, schemas: list[Any]) -> list[Json]:
        """The parts of the schemas. Each costs a step, as does each branch that it lists."""
        parts = list(parts_of(self._root, schemas))
        combined = (part.get(keyword) for part in parts for keyword in ("allOf", "anyOf", "oneOf"))
        branches = sum(len(each) for each in combined if isinstance(each, list))
        self._count(len(schemas) + branches + sum(1 + len(properties_of(part)) // 10 for part in parts))
        return parts

    def _allowed(self, schema: Any, nesting: int) -> frozenset[str]:
        """The types that a schema allows. Where that cannot be told, all are taken as allowed."""
        if not isinstance(schema, dict) or nesting > _MAX_NESTING:
            return frozenset() if schema is False else _ANY
        if id(schema) in self._types:
            return self._types[id(schema)]
        self._types[id(schema)] = types = _ANY  # A schema that refers to itself finds this.
        if named := schema.get("type"):
            types &= _with_integers({each for each in _ANY if each == named or (type(named) is list and each in named)})
        if isinstance(choices := [schema["const"]] if "const" in schema else schema.get("enum"), list):
            types &= _with_integers(set(map(_type_of, choices)))
        all_of = schema["allOf"] if isinstance(schema.get("allOf"), list) else []
        for part in (follow_ref(self._root, schema.get("$ref")), *all_of):
            types &= self._allowed(part, nesting + 1)
        for keyword in ("anyOf", "oneOf"):
            if isinstance(branches := schema.get(keyword), list):
                types &= frozenset[str]().union(*(self._allowed(each, nesting + 1) for each in branches))
        self._types[id(schema)] = types
        return types

    def _count(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise Unreadable("they reach too many parts of the schema; send fewer values, or nest them less deeply")


class _OpenParts:
    """Refuses what a server could read differently from a rule, where the schema declares no names or no type."""

    def __init__(self, reader: _Reader, judged: Judged) -> None:
        self._reader = reader
        self._judged = judged
        self._folded = {name.casefold(): name for name in sorted(judged.fields)}

    def check(self, value: Any, place: _Place | None, path: tuple[str | int, ...], is_read: bool) -> None:
        if isinstance(value, str):
            if is_read and (kind := self._reader.other_type(value, place, path)):
                raise _also_json(path, kind)
            return
        if isinstance(value, dict):
            self._check_names(value, place, path, is_read or not path)
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(member, str | dict | list):
                is_named = not path and step in (self._judged.arguments or ())
                self.check(member, place and self._reader.inner(place, step), (*path, step), is_read or is_named)

    def _check_names(self, value: Json, place: _Place | None, path: tuple[str | int, ...], is_read: bool) -> None:
        seen = set[str]()
        for name in value:
            if place and name in place.names:
                continue
            folded = name.casefold()
            if is_read and folded in self._folded and name not in self._judged.fields:
                raise _in_another_case((*path, self._folded[folded]))
            if folded in seen:
                raise Unreadable(f"{_shown(path) or 'the call'} has two names that differ only in letter case")
            seen.add(folded)


def _also_json(path: tuple[str | int, ...], kind: str) -> Unreadable:
    return Unreadable(f"{_shown(path)} is a text that could also be read as JSON {kind}; send it as that type")


def _in_another_case(path: tuple[str | int, ...]) -> Unreadable:
    return Unreadable(f"{_shown(path)} must be spelled in just this letter case")


def _with_integers(types: set[str]) -> set[str]:
    return types | {"integer"} if "number" in types else types


def _shown(path: tuple[str | int, ...]) -> str:
    """A long path is left out. A cut could show half of a private value, which would not be masked."""
    return shown if len(shown := ".".join(map(str, path))) <= 200 else "an argument"
