"""The keywords of one schema that hold no other schema, in JSON Schema 2020-12. A malformed one is dropped."""

import re
from collections.abc import Callable
from typing import Any

from swarmgate.protocol.jsonrpc import Json

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "null")
_NUMBER = (int, float)
_KEPT: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "format", "pattern"), (str,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _NUMBER),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), (int,)),
    **dict.fromkeys(("uniqueItems", "deprecated"), (bool,)),
    **dict.fromkeys(("const", "default"), (str, bool, list, dict, *_NUMBER)),
    "enum": (list,),
    "contentMediaType": (str,),
}


def _as_meant(key: str, value: Any) -> Any:
    """A bound that is in quotes, or a count that has a decimal point."""
    if _KEPT[key] not in (_NUMBER, (int,)):
        return value
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", value.strip()):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def plain_keywords(raw: Json, shortened: Callable[[str], str]) -> Json:
    kept = ((key, _as_meant(key, value)) for key, value in raw.items() if key in _KEPT)
    schema = {key: value for key, value in kept if type(value) in _KEPT[key]}
    if "description" in schema:
        schema["description"] = shortened(schema["description"])
    given = raw["type"] if isinstance(raw.get("type"), list) else [raw.get("type")]
    if types := [each for each in _TYPES if each in given]:
        if types == ["string"] and "enum" in schema:  # YAML reads an unquoted 1 as a number
            schema["enum"] = [str(each) if type(each) in _NUMBER else each for each in schema["enum"]]
        schema["type"] = types[0] if len(types) == 1 else types
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if raw.get(exclusive) is True and bound in schema:  # as 3.0 writes it
            schema[exclusive] = schema.pop(bound)
    if isinstance(raw.get("required"), list):
        schema["required"] = list(dict.fromkeys(map(str, raw["required"])))
    return schema


def or_null(schema: Json) -> Json:
    """What 3.0 writes as `nullable`."""
    if isinstance(schema.get("type"), str) and schema["type"] != "null" and "anyOf" not in schema:
        enum = {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        return schema | {"type": [schema["type"], "null"]} | enum
    return {"anyOf": [schema, {"type": "null"}]}
