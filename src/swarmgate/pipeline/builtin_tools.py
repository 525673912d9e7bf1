"""The gateway's built-in tools. They take the same pipeline as any other, and each masks its own result."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from swarmgate.auth.scopes import Scopes
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.connectors import GATEWAY
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.refusal import text_block


@dataclass(frozen=True)
class BuiltinTool:
    """A tool that any token may call. What it reaches is checked against the token's scopes instead."""

    entry: CatalogueEntry
    run: Callable[[Call], Awaitable[Json]]
    describe: Callable[[Scopes], str | None]  # None leaves the tool out of this token's list.
    wraps_a_call: bool = False  # `run` returns the params of another call, which then takes this one's place.


def builtin_entry(name: str, required: Json, optional: Json | None = None, reads_only: bool = True) -> CatalogueEntry:
    schema: Json = {"type": "object", "properties": required | (optional or {}), "required": list(required)}
    schema["additionalProperties"] = False
    listed = {"name": name, "inputSchema": schema} | ({"annotations": {"readOnlyHint": True}} if reads_only else {})
    return CatalogueEntry(GATEWAY, name, name, name, listed, input_schema=schema)


def structured(value: Json) -> Json:
    return {"content": [text_block(encode(value).decode())], "structuredContent": value}


class BuiltinTools(dict[str, BuiltinTool]):
    def add(self, tool: BuiltinTool) -> None:
        self[tool.entry.name] = tool

    def listed(self, scopes: Scopes) -> list[Json]:
        described = ((tool.entry.listed, tool.describe(scopes)) for tool in self.values())
        return [{**listed, "description": text} for listed, text in described if text is not None]
