"""Our own bundle contract: from what a bundle defines to a surface, and from what a handler returns to a result."""

from dataclasses import dataclass, field
from typing import Any

from swarmgate.connectors.base import Surface
from swarmgate.policy.verbs import annotations_for
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.refusal import text_block

_LISTED = ("title", "description", "inputSchema", "outputSchema")


@dataclass(frozen=True)
class Target:
    """Where a listed tool leads inside the bundle."""

    name: str
    added: Json = field(default_factory=dict)  # arguments that the listed name stands for


@dataclass(frozen=True)
class Contract:
    surface: Surface
    tools: dict[str, Target]

    def result(self, tool: str, value: Any) -> Json:
        if value is None:
            return {"content": []}
        result: Json = {"content": [text_block(value if isinstance(value, str) else encode(value).decode())]}
        return result | ({"structuredContent": value} if isinstance(value, dict) else {})


def read_own(definition: Any) -> Contract:
    """Raises ValueError, saying what is wrong with the definition."""
    tools = definition.get("tools") if isinstance(definition, dict) else None
    if not isinstance(tools, dict) or not all(isinstance(tool, dict) for tool in tools.values()):
        raise ValueError("swarmgate.connector() needs {tools: {name: {description, inputSchema, handler}}}")
    listed = []
    for name, tool in tools.items():
        if (verb := tool.get("verb", "mutation")) not in ("query", "action", "mutation"):
            raise ValueError(f"the verb of {name} must be query, action or mutation")
        shown = {key: tool[key] for key in _LISTED if key in tool}
        listed.append({"name": name, **shown, "annotations": annotations_for(verb)})
    return Contract(Surface(listed, capabilities={"tools": {}}), {name: Target(name) for name in tools})
