"""Checking a call's arguments against its tool's input schema."""

from itertools import islice
from typing import Any

import jsonschema_rs

from swarmgate.protocol.jsonrpc import Json

_MAX_PROBLEMS = 5


class ArgumentCheck:
    """Never follows a `$ref` out of the schema, and matches patterns in linear time."""

    def __init__(self, schema: Json) -> None:
        self.caveat: str | None = None  # what cannot be checked, for the operator
        try:
            self._validator = _compile(schema)
        except ValueError:
            # The upstream still checks what we cannot, so a look-ahead in a pattern need not cost the tool.
            self._validator = _compile(_checkable(schema))
            self.caveat = "its patterns and outside references are left to the connector to check"

    def problems(self, arguments: Json) -> list[str]:
        if self._validator.is_valid(arguments):
            return []
        errors = islice(self._validator.iter_errors(arguments), _MAX_PROBLEMS)
        return [f"{'.'.join(map(str, error.instance_path)) or 'arguments'}: {error.message[:300]}" for error in errors]


def _compile(schema: Json) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        schema, validate_formats=False, offline=True, mask="the value", pattern_options=jsonschema_rs.RegexOptions()
    )


def _checkable(node: Any) -> Any:
    """The schema without the keywords that `_compile` may refuse. It accepts all that the original does."""
    if isinstance(node, list):
        return [_checkable(item) for item in node]
    if not isinstance(node, dict):
        return node
    dropped = {"$schema", "not", "if", "unevaluatedProperties"}
    if "patternProperties" in node:
        dropped |= {"patternProperties", "additionalProperties"}
    if isinstance(node.get("pattern"), str):
        dropped.add("pattern")
    if isinstance(node.get("$ref"), str) and not node["$ref"].startswith("#"):
        dropped.add("$ref")
    kept: Json = {}
    for keyword, value in node.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[keyword] = {name: _checkable(schema) for name, schema in value.items()}
        elif keyword in ("const", "enum", "default"):
            kept[keyword] = value
        elif keyword not in dropped:
            kept["anyOf" if keyword == "oneOf" else keyword] = _checkable(value)
    return kept
