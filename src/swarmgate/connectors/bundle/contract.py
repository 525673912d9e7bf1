"""What both bundle contracts come to: a surface, where its names lead, and how answers become results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from swarmgate.connectors.base import ConnectorListing
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import INTERNAL_ERROR, Json, RpcError, meta_of
from swarmgate.protocol.refusal import text_block

_RESERVED = (eras.OWN_KEYS, eras.MCP_KEYS)


@dataclass(frozen=True)
class Target:
    """Where a listed tool leads inside the bundle."""

    name: str
    added: Json = field(default_factory=dict)  # arguments that the listed name stands for
    structured: bool = False  # it lists an output schema


@dataclass(frozen=True)
class BundleContract:
    surface: ConnectorListing
    tools: dict[str, Target]
    to_result: Callable[[Any], Json]
    credentials: dict[str, str] = field(default_factory=dict)  # the labels of the secrets that it requires, by name

    def tool_result(self, target: Target, value: Any) -> Json:
        match value:
            case {"_MCPFUSION_handoff": True, "payload": {"target": str()} as asked}:
                return {"content": [], "_meta": {eras.HANDOFF: asked}}
            case {"_MCPFUSION_handoff": True}:
                return failure("The tool asked for a handoff without naming its target.")
        if target.structured and not isinstance(value, dict):  # a client would reject the whole result
            return failure("The tool ran, but returned no object, which its outputSchema promises.")
        return self.to_result(value)

    def prompt(self, name: str) -> Json | None:
        return next((each for each in self.surface.prompts if each["name"] == name), None)


def surface_of(
    tools: list[Json], prompts: list[Json], instructions: str | None, problems: list[str]
) -> ConnectorListing:
    capabilities: Json = {"tools": {}} | ({"prompts": {}} if prompts else {})
    return ConnectorListing(tools, prompts, capabilities=capabilities, instructions=instructions, problems=problems)


def prompt_result(name: str, value: Any) -> Json:
    match value:
        case str():
            return {"messages": [{"role": "user", "content": text_block(value)}]}
        case {"messages": list(messages)} if all(map(_is_message, messages)):
            described = {"description": text} if isinstance(text := value.get("description"), str) else {}
            return {"messages": messages, **described}
    raise RpcError(INTERNAL_ERROR, f"The prompt {name} must return a string, or {{messages: [{{role, content}}]}}.")


def _is_message(message: Any) -> bool:
    return (
        isinstance(message, dict) and message.get("role") in ("user", "assistant") and is_block(message.get("content"))
    )


def is_block(block: Any) -> bool:
    """Clients reject a whole result for one block that lacks what its type needs."""
    match block:
        case {"type": "text", "text": str()} | {"type": "image" | "audio", "data": str(), "mimeType": str()}:
            return True
        case {"type": "resource", "resource": {"uri": str(), "text": str()} | {"uri": str(), "blob": str()}}:
            return True
        case {"type": "resource_link", "uri": str(), "name": str()}:
            return True
    return False


def failure(text: str) -> Json:
    return {"content": [text_block(text)], "isError": True}


def harmless_meta(holder: Json) -> Json:
    """A bundle's own `_meta`, without the keys through which the gateway and the protocol speak."""
    return {key: value for key, value in meta_of(holder).items() if not key.startswith(_RESERVED)}
