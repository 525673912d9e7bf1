"""Checking a call's arguments against its tool's input schema."""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind

from swarmgate.protocol.jsonrpc import Json

_MAX_PROBLEMS = 5
_MAX_MESSAGE = 400
_MAX_EXPLAINED = 5000  # Past this many values, errors are not listed: the validator builds them all, at 15 µs each.
# Many servers write an older draft without saying so.
_OLDER_DRAFTS = ("http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#")
# With part of a schema gone, these could refuse what the whole of it accepts.
_NEED_THE_WHOLE = frozenset({"not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems"})


class ArgumentCheck:
    """Never follows a `$ref` out of the schema, and matches patterns in linear time.

    Raises ValueError if the schema is valid in no draft.
    """

    def __init__(self, schema: Json) -> None:
        self.caveat: str | None = None  # It tells the operator what cannot be checked.
        try:
            self._validator = _compile_in_any_draft(schema)
        except ValueError:
            # The upstream still checks what we cannot, so a look-ahead in a pattern need not cost the tool.
            self._validator = _compile_in_any_draft(_checkable(schema))
            self.caveat = "its look-around patterns and outside references are left to the connector to check"

    def problems(self, arguments: Json) -> list[str]:
        """Each names a place and what belongs there, and never quotes a value."""
        if self._validator.is_valid(arguments):
            return []
        if _holds_more_than(_MAX_EXPLAINED, arguments):
            return [f"arguments: to learn which part is wrong, send at most {_MAX_EXPLAINED} values"]
        errors = islice(self._validator.iter_errors(arguments), _MAX_PROBLEMS)
        return [f"{_place(error) or 'arguments'}: {_explain(error)}"[:_MAX_MESSAGE] for error in errors]


def _place(error: ValidationError) -> str:
    return ".".join(map(str, error.instance_path))


def _explain(error: ValidationError) -> str:
    kind = error.kind
    if isinstance(kind, ValidationErrorKind.Enum):
        return f"the value is not one of {json.dumps(kind.options, ensure_ascii=False)}"
    if isinstance(kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        firsts = [branch[0] for branch in kind.context[:_MAX_PROBLEMS] if branch]
        reasons = (_explain(e) if _place(e) == _place(error) else f"{_place(e)}: {_explain(e)}" for e in firsts)
        return f"none of the allowed forms fits ({' | '.join(reasons)})"
    return error.message


def _holds_more_than(most: int, arguments: Json) -> bool:
    values: list[Any] = [arguments]
    for value in values:
        if isinstance(value, dict | list):
            if len(values) + len(value) > most + 1:
                return True
            values.extend(value.values() if isinstance(value, dict) else value)
    return False


def _compile(schema: Json) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        schema, validate_formats=False, offline=True, mask="the value", pattern_options=jsonschema_rs.RegexOptions()
    )


def _compile_in_any_draft(schema: Json) -> jsonschema_rs.Validator:
    undeclared = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    for reading in (schema, undeclared, *({**schema, "$schema": draft} for draft in _OLDER_DRAFTS)):
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            return _compile(reading)
    raise ValueError("it is not valid JSON Schema")


def _is_linear(pattern: str) -> bool:
    try:
        _compile({"pattern": pattern})
    except ValueError:
        return False
    return True


def _checkable(node: Any) -> Any:
    """The schema without the keywords that `_compile` refuses. It accepts all that the original does."""
    if isinstance(node, list):
        return [_checkable(item) for item in node]
    if not isinstance(node, dict):
        return node
    dropped = set(_NEED_THE_WHOLE)
    if "patternProperties" in node:
        dropped |= {"patternProperties", "additionalProperties"}
    if isinstance(node.get("pattern"), str) and not _is_linear(node["pattern"]):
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
