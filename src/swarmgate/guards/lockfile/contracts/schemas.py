"""Compares two JSON Schemas. A difference that cannot be shown to be harmless is risky."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from swarmgate.guards.lockfile.contracts.contract import ContractFinding, Level, compare_text
from swarmgate.protocol.jsonrpc import Json

_TYPES = frozenset({"null", "boolean", "object", "array", "number", "integer", "string"})
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
# Of two different values for one of these, neither counts as the looser.
_UNORDERED = ("pattern", "format", "multipleOf", "const")


@dataclass(frozen=True)
class SchemaPlace:
    """A position in an input or output schema. Narrowing an input breaks callers, and so does widening an output."""

    is_input: bool
    path: str = ""

    def __str__(self) -> str:
        whole, one = ("the input", "argument") if self.is_input else ("the output", "output field")
        return f"{one} {self.path}" if self.path else whole

    def at(self, step: str) -> "SchemaPlace":
        return SchemaPlace(self.is_input, f"{self.path}.{step}" if self.path else step)

    def judge_change(
        self, keyword: str, gained: bool, lost: bool, before: Any, after: Any
    ) -> Iterator[ContractFinding]:
        """Rate a change. `gained` and `lost` say whether some value has become valid, or has stopped being valid."""
        if gained or lost:
            how = "changed" if gained and lost else "widened" if gained else "narrowed"
            if breaks := lost if self.is_input else gained:
                why = "a call that was valid may now fail" if self.is_input else "a result may no longer fit"
            else:
                why = "every call is still valid" if self.is_input else "every result still fits"
            level = Level.BREAKING if breaks else Level.SAFE
            yield ContractFinding(level, f"{self} was {how} ({keyword}), so {why}", before, after)


def compare_schemas(place: SchemaPlace, before: Any, after: Any) -> Iterator[ContractFinding]:
    if before == after:
        return
    if before is False or after is False:
        yield from place.judge_change("any value", before is False, after is False, before, after)
        return
    old, new = _normalised(before), _normalised(after)
    if old is None or new is None:
        yield from compare_text(str(place), before, after)
        return
    if all(_has_fields(each) for each in (old, new)):
        yield from _compare_fields(
            place, *((each.pop("properties", {}), each.pop("required", [])) for each in (old, new))
        )
    for keyword in sorted(old.keys() | new.keys()):
        if (keyword in old) != (keyword in new) or old[keyword] != new[keyword]:
            yield from _compare_keyword(place, keyword, old.get(keyword), new.get(keyword))


def _normalised(schema: Any) -> Json | None:
    """Return a copy in which an `anyOf` of bare types is a list of types, or None if this is not a schema object."""
    if schema is True or schema is None:
        return {}
    if not isinstance(schema, dict):
        return None
    branches = schema.get("anyOf")
    if "type" not in schema and isinstance(branches, list) and all(_is_bare_type(each) for each in branches):
        return {key: value for key, value in schema.items() if key != "anyOf"} | {"type": [b["type"] for b in branches]}
    return dict(schema)


def _is_bare_type(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.keys() == {"type"} and isinstance(schema["type"], str)


def _has_fields(schema: Json) -> bool:
    return isinstance(schema.get("properties", {}), dict) and is_names(schema.get("required", []))


def is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _compare_fields(place: SchemaPlace, *sides: tuple[Json, list[str]]) -> Iterator[ContractFinding]:
    (old, was_needed), (new, needed) = ((fields, set(required)) for fields, required in sides)
    for name in sorted({*old, *new, *was_needed, *needed}):
        at = place.at(name)
        if name in old and name not in new:
            yield ContractFinding(Level.BREAKING, f"{at} was removed, and callers may rely on it")
        elif name in new and name not in old:
            if not place.is_input:
                yield ContractFinding(Level.RISKY, f"{at} is new, so more data may leave", None, new[name])
            elif name in needed:
                yield ContractFinding(
                    Level.BREAKING, f"{at} is new and required, so existing calls fail", None, new[name]
                )
            else:
                yield ContractFinding(Level.SAFE, f"{at} is new and optional", None, new[name])
        else:
            was, now = name in was_needed, name in needed
            yield from at.judge_change("required", was and not now, now and not was, was, now)
            yield from compare_schemas(at, old.get(name), new.get(name))


def _compare_keyword(place: SchemaPlace, keyword: str, old: Any, new: Any) -> Iterator[ContractFinding]:
    given = [each for each in (old, new) if each is not None]
    if keyword == "type" and all(isinstance(each, str) or is_names(each) for each in given):
        was, now = _types(old), _types(new)
        yield from place.judge_change(keyword, bool(now - was), bool(was - now), old, new)
    elif keyword in ("items", "additionalProperties"):
        yield from compare_schemas(place.at("*"), old, new)
    elif keyword in ("$defs", "definitions") and all(isinstance(each, dict) for each in given):
        # A definition that is added or removed shows as a change where it is used.
        for name in sorted((old or {}).keys() & (new or {}).keys()):
            yield from compare_schemas(place.at(f"<{name}>"), old[name], new[name])
    elif keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS, *_UNORDERED, "enum") and len(given) == 1:
        yield from place.judge_change(keyword, new is None, old is None, old, new)
    elif keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS) and given and all(type(each) in (int, float) for each in given):
        looser = (new < old) == (keyword in _LOWER_BOUNDS)
        yield from place.judge_change(keyword, looser, not looser, old, new)
    elif keyword in _UNORDERED:
        yield from place.judge_change(keyword, True, True, old, new)
    elif keyword in ("anyOf", "allOf") and isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from compare_schemas(place, *pair)
    elif keyword in ("enum", "anyOf") and isinstance(old, list) and isinstance(new, list):
        was, now = ({json.dumps(each, sort_keys=True) for each in side} for side in (old, new))
        yield from place.judge_change(keyword, bool(now - was), bool(was - now), old, new)
    else:
        yield from compare_text(f"the {keyword} of {place}", old, new)


def _types(named: str | list[str] | None) -> set[str]:
    types = set(_TYPES if named is None else [named] if isinstance(named, str) else named)
    return types | {"integer"} if "number" in types else types
