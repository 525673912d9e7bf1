"""Taking one of MCP Fusion's grouped tools apart. What belongs to which action is said only in its descriptions."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, Field

from swarmgate.catalogue.verbs import annotations_for, verb_of
from swarmgate.config.policy import Verb
from swarmgate.connectors.bundle.contract import Target
from swarmgate.connectors.bundle.fusion_fields import read_field
from swarmgate.protocol.jsonrpc import Json

_SELECT = ". Select operation via the `"  # ends the group's own description
_ACTION_LINE = re.compile(r"\n- '([^'\n]*)': ")
_DESTRUCTIVE = "[DESTRUCTIVE]"


class _Schema(BaseModel, extra="allow"):
    properties: dict[str, Any] = Field(default_factory=dict)
    required: list[str] = Field(default_factory=list)


class Group(BaseModel):
    title: str | None = None
    description: str = ""
    input_schema: _Schema = Field(default_factory=_Schema, alias="inputSchema")
    annotations: Json = Field(default_factory=dict)


def flatten(name: str, group: Group) -> Iterator[tuple[Json, Target]]:
    """A tool for each action, and where it leads."""
    schema = group.input_schema
    selector = schema.required[0] if schema.required else ""  # `action`, unless the author chose another name
    match schema.properties.get(selector):
        case {"enum": [*actions]} if actions and all(isinstance(action, str) for action in actions):
            every = frozenset(actions)
        case _:
            raise ValueError(f"the tool {name} has no required argument that lists its actions")
    always = set(schema.required)
    fields = {key: read_field(each, every, key in always) for key, each in schema.properties.items() if key != selector}
    summary, _, rest = group.description.partition(_SELECT)
    parts = _ACTION_LINE.split(rest)
    lines = dict(zip(parts[1::2], parts[2::2], strict=True))
    marked = {action for action, line in lines.items() if line.endswith(_DESTRUCTIVE)}
    for action in actions:
        own = {key: each for key, each in fields.items() if action in each.taking}
        required = [key for key, each in own.items() if action in each.requiring]
        properties = {key: each.schema for key, each in own.items()}
        tool = {
            "name": name if actions == ["default"] else f"{name}_{action}",
            "description": _text(lines.get(action, "")) or summary,
            "inputSchema": {**(schema.model_extra or {}), "properties": properties, "required": required},
            "annotations": group.annotations | annotations_for(_verb(group, action, marked)),
        }
        yield tool | ({"title": group.title} if group.title else {}), Target(name, {selector: action})


def _text(line: str) -> str:
    """An action's own words, from `text. Requires: a, b [DESTRUCTIVE]`."""
    text = ". " + line.removesuffix(_DESTRUCTIVE).strip()
    return text.rsplit(". Requires: ", 1)[0][2:]


def _verb(group: Group, action: str, marked: set[str]) -> Verb:
    """A group that also writes does not say which of its actions only read, so none of them counts as a query."""
    if action in marked:
        return "mutation"
    verb = verb_of({"annotations": group.annotations})
    return "action" if verb == "mutation" and marked else verb
