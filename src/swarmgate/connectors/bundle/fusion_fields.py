"""One field of an MCP Fusion group: which actions take it, and a schema that refuses nothing that they accept."""

from dataclasses import dataclass
from typing import Any

from swarmgate.protocol.jsonrpc import Json

_NESTING = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_AGREED = ("type", "enum")  # which the framework makes fit every action that has the field


@dataclass(frozen=True)
class GroupField:
    schema: Any  # without the notes on actions
    requiring: frozenset[str]
    taking: frozenset[str]


def read_field(given: Any, every: frozenset[str], always: bool) -> GroupField:
    if not isinstance(given, dict):
        return GroupField(given, every if always else frozenset(), every)
    schema = _for_input(given)
    text = schema.pop("description", None)
    sentences = text.split(". ") if isinstance(text, str) else []

    def take(label: str) -> frozenset[str]:
        """The actions that the last sentence names after `label`."""
        if sentences and sentences[-1].startswith(label):
            named = frozenset(sentences[-1].removeprefix(label).split(", "))
            if named <= every:
                sentences.pop()
                return named
        return frozenset()

    if sentences[-1:] == ["(always required)"]:
        sentences.pop()
    optional, requiring = take("For: "), take("Required for: ")
    taking = optional | requiring
    if len(taking) > 1:
        schema = _shared(schema)
    schema |= {"description": ". ".join(sentences)} if sentences else {}
    if "default" in given:
        return GroupField(schema, frozenset(), taking or every)
    return GroupField(schema, every if always else requiring, taking or every)


def _for_input(node: Any) -> Any:
    """Their schemas describe a value after parsing, with its defaults filled in and its unknown keys dropped.

    They also arrive without the `$defs` that a `$ref` points to.
    """
    if isinstance(node, list):
        return [_for_input(each) for each in node]
    if not isinstance(node, dict):
        return node
    kept = {key: _for_input(value) if key in _NESTING else value for key, value in node.items() if key != "$ref"}
    if kept.get("additionalProperties") is False:
        del kept["additionalProperties"]
    if isinstance(properties := kept.get("properties"), dict):
        kept["properties"] = {name: _for_input(each) for name, each in properties.items()}
        filled = {name for name, each in properties.items() if isinstance(each, dict) and "default" in each}
        if isinstance(required := kept.get("required"), list):
            kept["required"] = [name for name in required if isinstance(name, str) and name not in filled]
    return kept


def _shared(schema: Json) -> Json:
    """Only one action's schema arrives. It stays as a hint, and the others may send anything of the same type."""
    agreed = {key: value for key, value in schema.items() if key in _AGREED}
    if agreed.get("type") == "integer":
        agreed["type"] = "number"
    return schema if agreed == schema else {"anyOf": [schema, agreed]}
