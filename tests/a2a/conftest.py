import asyncio
from types import SimpleNamespace

import pytest
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

from tests.a2a.agent import serving_agent
from tests.a2a.clients import sdk_client

FORM = {"type": "object", "properties": {"age": {"type": "integer"}}}


@pytest.fixture
async def desk(sdk_server):
    """An MCP server. `slow` goes on when `go` is set."""
    server = MCPServer("desk")
    desk = SimpleNamespace(go=asyncio.Event(), began=asyncio.Event(), stopped=asyncio.Event())

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def show(value: object) -> str:
        """Shows a value as Python got it."""
        return repr(value)

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    def fail() -> str:
        raise ValueError("out of ink")

    @server.tool()
    def picture() -> types.CallToolResult:
        image = types.ImageContent(type="image", data="AAEC", mime_type="image/png")
        return types.CallToolResult(content=[image, types.ResourceLink(type="resource_link", uri="x://a", name="a")])

    @server.tool()
    async def slow(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "writing to ann@example.com")
        desk.began.set()
        try:
            await desk.go.wait()
        except asyncio.CancelledError:
            desk.stopped.set()
            raise
        return "done"

    @server.tool()
    async def ask(ctx: Context) -> str:
        ages = [(await ctx.session.elicit_form(whose, FORM, ctx.request_id)).content for whose in ("Yours?", "Hers?")]
        return repr(ages)

    desk.config = await sdk_server(server) | {"era": "legacy"}
    return desk


@pytest.fixture
def connect(stack):
    """`await connect(running, token)` gives the official client."""

    async def connect(running, token=None, **config):
        return await stack.enter_async_context(sdk_client(running.url, token or await running.token(), **config))

    return connect


@pytest.fixture
def agent(stack):
    """`await agent(**options)` serves an agent that is built on the official SDK."""
    return lambda **options: stack.enter_async_context(serving_agent(**options))
