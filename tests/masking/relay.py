"""Sends many texts through one running gateway with default settings, each as a tool's result."""

import asyncio

import pytest
import uvloop
from mcp import types
from mcp.server.mcpserver import MCPServer

from tests.support.gateway import MASTER_KEY, Project, text_of, write_config
from tests.support.servers import asgi_server

LONGEST = 40_000  # A text of this many bytes fits one page at the default `result_size`, markers included.
_CALLS_AT_ONCE = 8


def through_gateway(texts, folder):
    """What an agent receives for each text. It runs its own event loop, so a module's fixture can call it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWARMGATE_MASTER_KEY", MASTER_KEY)
        return uvloop.run(_relay(texts, folder))


async def _relay(texts, folder):
    server, places = MCPServer("texts", log_level="WARNING"), asyncio.Semaphore(_CALLS_AT_ONCE)

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True), structured_output=False)
    async def read(number: int) -> str:
        return texts[number]

    async def receive(wire, number):
        async with places:
            result = await wire.call("texts__read", {"number": number})
        assert not result.get("isError"), result
        assert "dev.swarmgate/page" not in result.get("_meta", {}), "The text was cut into pages."
        return text_of(result)

    async with asgi_server(server.streamable_http_app(json_response=True)) as url:
        write_config(folder, {"texts": {"url": f"{url}/mcp"}})
        async with Project(folder).run() as gateway:
            wire = await gateway.wire()
            return await asyncio.gather(*(receive(wire, number) for number in range(len(texts))))
