"""Output schemas that a masked result still fits.

Under some rule any value but a boolean or null can become a marker, and any string or key can come to hold one.
A schema is loosened in place, so that its references still lead where they did.
"""

from functools import cache
from typing import Any

from swarmgate.config.policy import Mask
from swarmgate.masking.markers import OPENING
from swarmgate.masking.masker import Masker
from swarmgate.masking.syntax import dumps
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.schemas import is_dangling

_MARKED = {"type": "string", "pattern": r"\[REDACTED:"}
_TOLD = ("format", "pattern", "minLength", "maxLength", "uniqueItems")  # These move into the description.
_DROPPED = {
    *_TOLD,
    *("not", "if", "then", "else", "discriminator", "maxContains", "propertyNames", "patternProperties"),
    *("unevaluatedProperties", "unevaluatedItems", "dependentRequired", "dependencies", "enum", "const", "oneOf"),
    *("contentEncoding", "contentMediaType", "contentSchema", "formatMinimum", "formatMaximum", "$ref"),
}
_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties", "contains", "allOf", "anyOf")
_NAMED_SCHEMAS = ("properties", "$defs", "definitions", "dependentSchemas")


def widen(schema: Json, booleans_too: bool = False) -> Json:
    """Only an operator's own keys can hide a boolean, so `booleans_too` says that there are some."""
    references: list[Json] = []
    widened: Json = _widen(_with_open_booleans(schema) if booleans_too else schema, references)
    if schema.get("type") in ("object", "array"):
        widened["type"] = schema["type"]
    for holder in references:
        if is_dangling(widened, holder["$ref"]):  # It led into a keyword that was dropped.
            del holder["$ref"]
    return widened


def _with_open_booleans(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_open_booleans(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    opened = {key: value if key in ("const", "enum") else _with_open_booleans(value) for key, value in schema.items()}
    types = [kinds] if isinstance(kinds := schema.get("type"), str) else kinds
    if isinstance(types, list) and "boolean" in types and "string" not in types:
        opened["type"] = [*types, "string"]
    return opened


def _widen(schema: Any, references: list[Json]) -> Any:
    if isinstance(schema, list):
        return [_widen(each, references) for each in schema]
    if not isinstance(schema, dict):
        return schema
    wide = {key: value for key, value in schema.items() if key not in _DROPPED}
    for key in _SCHEMAS:
        if key in wide:
            wide[key] = _widen(wide[key], references)
    for key in _NAMED_SCHEMAS:
        if isinstance(wide.get(key), dict):
            wide[key] = {name: _widen(each, references) for name, each in wide[key].items()}
    types = [kinds] if isinstance(kinds := schema.get("type", []), str) else kinds
    if isinstance(types, list) and "string" not in types and any(each not in ("boolean", "null") for each in types):
        wide["type"] = [*types, "string"]
    if told := [f"{key} {dumps(schema[key])}" for key in _TOLD if key in schema]:
        wide["description"] = f"{schema.get('description', '')} (Unless masked: {', '.join(told)}.)".lstrip()
    if "oneOf" in schema:  # A marker can fit several branches.
        _require_any(wide, _widen(schema["oneOf"], references))
    for key, values in (("enum", schema.get("enum")), ("const", [schema.get("const")])):
        if key in schema and isinstance(values, list) and not any(isinstance(each, dict | list) for each in values):
            _require_any(wide, [{key: schema[key]}, _MARKED])
    if isinstance(target := schema.get("$ref"), str):
        holder = {} if target == "#" else wide  # Only the root keeps its type.
        holder["$ref"] = target
        references.append(holder)
        if holder is not wide:
            _require_any(wide, [holder, _MARKED])
    _allow_masked_keys(schema, wide, references)
    return wide


def _require_any(schema: Json, branches: Any) -> None:
    if "anyOf" in schema:
        schema["allOf"] = [*schema.get("allOf", []), {"anyOf": branches}]
    else:
        schema["anyOf"] = branches


def _allow_masked_keys(schema: Json, wide: Json, references: list[Json]) -> None:
    if isinstance(required := schema.get("required"), list):
        wide["required"] = [name for name in required if not _may_change(name)]
    patterns, properties = schema.get("patternProperties"), schema.get("properties")
    if isinstance(properties, dict) and any(map(_may_change, properties)):
        wide.pop("additionalProperties", None)
    elif isinstance(patterns, dict) and patterns and "additionalProperties" in wide:
        others = [wide["additionalProperties"]] if wide["additionalProperties"] is not False else []
        wide["additionalProperties"] = {"anyOf": [*_widen(list(patterns.values()), references), *others]}


def _may_change(name: Any) -> bool:
    return isinstance(name, str) and OPENING in _default_masker().text(name, {})


@cache
def _default_masker() -> Masker:
    return Masker(Mask())
