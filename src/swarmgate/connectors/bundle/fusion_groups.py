"""Splits one of MCP Fusion's grouped tools into a tool for each action.

Only the group's descriptions say which text and which fields belong to which action, so they are parsed here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from swarmgate.config.policy import Verb
from swarmgate.connectors.bundle.contract import Target
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.verbs import annotations_for, verb_of

_SELECT = ". Select operation via the `"  # This text follows the group's own description.
_ACTION_LINE = re.compile(r"\n- '([^'\n]*)': ")
_DESTRUCTIVE = "[DESTRUCTIVE]"
_NESTING = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_COMMON_KEYWORDS = ("type", "enum")  # MCP Fusion makes these keywords fit every action that has the field.


class _Schema(BaseModel, extra="allow"):
    properties: dict[str, Any] = Field(default_factory=dict)
    required: list[str] = Field(default_factory=list)


class Group(BaseModel):
    title: str | None = None
    description: str = ""
    input_schema: _Schema = Field(default_factory=_Schema, alias="inputSchema")
    annotations: Json = Field(default_factory=dict)


def flatten(name: str, group: Group) -> Iterator[tuple[Json, Target]]:
    """Yield a tool for each action of the group, with its target."""
    schema = group.input_schema
    # The argument that selects the action is `action`, unless the author chose another name.
    selector = schema.required[0] if schema.required else ""
    match schema.properties.get(selector):
        case {"enum": [*actions]} if actions and all(isinstance(action, str) for action in actions):
            all_actions = frozenset(actions)
        case _:
            raise ValueError(f"the tool {name} has no required argument that lists its actions")
    always = set(schema.required)
    fields = {
        key: read_field(each, all_actions, key in always) for key, each in schema.properties.items() if key != selector
    }
    summary, _, rest = group.description.partition(_SELECT)
    parts = _ACTION_LINE.split(rest)
    lines = dict(zip(parts[1::2], parts[2::2], strict=True))
    marked = {action for action, line in lines.items() if line.endswith(_DESTRUCTIVE)}
    for action in actions:
        own = {key: each for key, each in fields.items() if action in each.accepted_by}
        required = [key for key, each in own.items() if action in each.required_by]
        properties = {key: each.schema for key, each in own.items()}
        tool = {
            "name": name if actions == ["default"] else f"{name}_{action}",
            "description": _action_description(lines.get(action, "")) or summary,
            "inputSchema": {**(schema.model_extra or {}), "properties": properties, "required": required},
            "annotations": group.annotations | annotations_for(_verb(group, action, marked)),
        }
        yield tool | ({"title": group.title} if group.title else {}), Target(name, {selector: action})


def _action_description(line: str) -> str:
    """Return an action's description from a line of the form `text. Requires: a, b [DESTRUCTIVE]`."""
    text = ". " + line.removesuffix(_DESTRUCTIVE).strip()
    return text.rsplit(". Requires: ", 1)[0][2:]


def _verb(group: Group, action: str, marked: set[str]) -> Verb:
    """Return an action's verb.

    A group that also writes does not say which of its actions only read, so none of them counts as a query.
    """
    if action in marked:
        return "mutation"
    verb = verb_of({"annotations": group.annotations})
    return "action" if verb == "mutation" and marked else verb


@dataclass(frozen=True)
class GroupField:
    """One field of a group, with the actions that accept it and those that require it."""

    schema: Any  # The notes about actions have been removed from its description.
    required_by: frozenset[str]
    accepted_by: frozenset[str]


def read_field(given: Any, all_actions: frozenset[str], always: bool) -> GroupField:
    """Read a field's actions from its description, and make a schema that refuses nothing that they accept."""
    if not isinstance(given, dict):
        return GroupField(given, all_actions if always else frozenset(), all_actions)
    schema = _for_input(given)
    text = schema.pop("description", None)
    sentences = text.split(". ") if isinstance(text, str) else []

    def pop_actions(label: str) -> frozenset[str]:
        """Remove the last sentence if it lists actions after `label`, and return those actions."""
        if sentences and sentences[-1].startswith(label):
            named = frozenset(sentences[-1].removeprefix(label).split(", "))
            if named <= all_actions:
                sentences.pop()
                return named
        return frozenset()

    if sentences[-1:] == ["(always required)"]:
        sentences.pop()
    optional, required_by = pop_actions("For: "), pop_actions("Required for: ")
    accepted_by = optional | required_by
    if len(accepted_by) > 1:
        schema = _loosened(schema)
    schema |= {"description": ". ".join(sentences)} if sentences else {}
    if "default" in given:
        return GroupField(schema, frozenset(), accepted_by or all_actions)
    return GroupField(schema, all_actions if always else required_by, accepted_by or all_actions)


def _for_input(node: Any) -> Any:
    """Turn one of MCP Fusion's schemas into a schema for input.

    They describe a value after parsing, with its defaults filled in and its unknown keys dropped. They also arrive
    without the `$defs` that a `$ref` points to.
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


def _loosened(schema: Json) -> Json:
    """Loosen the schema of a field that several actions share.

    Only one action's schema arrives. It stays as a hint, and the others may send anything of the same type.
    """
    common = {key: value for key, value in schema.items() if key in _COMMON_KEYWORDS}
    if common.get("type") == "integer":
        common["type"] = "number"
    return schema if common == schema else {"anyOf": [schema, common]}
