import asyncio
from types import SimpleNamespace

import pytest
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

ASK = "APPROVAL_REQUIRED"
LIMITS = {"approval_wait": "1ms", "result_size": "2KB", "approvals_per_token": 1000}
FORM = {"type": "object", "properties": {"text": {"type": "string"}}}


@pytest.fixture
async def office(sdk_server):
    """One server on the official SDK, as four tagged connectors. `sent` has what left, and `slow` waits for `go`."""
    server, office = MCPServer("office"), SimpleNamespace(sent=[], go=asyncio.Event(), end=asyncio.Event())
    reads = server.tool(annotations=types.ToolAnnotations(read_only_hint=True), structured_output=False)

    @reads
    def read(lines: int = 1) -> str:
        return "Write to ada@example.com about the order.\n" + "and so on\n" * lines

    @reads
    def fail() -> str:
        raise ValueError("No such customer.")

    @reads
    async def slow(ctx: Context) -> str:
        await ctx.report_progress(1, 2, "half of it")
        await office.go.wait()
        return "all of it"

    @reads
    async def late(ctx: Context) -> str:
        await office.go.wait()
        await ctx.report_progress(1, 2, "half of it")
        await office.end.wait()
        return "all of it"

    @server.tool()
    def send(text: str = "") -> str:
        office.sent.append(text)
        return "Sent."

    @server.tool()
    async def send_answer(ctx: Context) -> str:
        await office.go.wait()
        office.sent.append((await ctx.session.elicit_form("What?", FORM, ctx.request_id)).content["text"])
        return "Sent."

    @server.resource("note://fixed")
    def fixed() -> str:
        return "A note."

    @server.resource("note://about/{topic}")
    def about(topic: str) -> str:
        office.sent.append(topic)
        return "A note."

    @server.prompt()
    def draft(topic: str = "") -> str:
        return "A draft."

    base = await sdk_server(server) | {"era": "legacy", "budget": {"requests": 100_000}}
    office.connectors = {
        "crm": base | {"tools": {"*": {"flow": "private"}}},
        "web": base | {"tools": {"*": {"flow": "untrusted"}}},
        "mail": base | {"tools": {"send*": {"flow": "sends"}}},
        "desk": base | {"expose": "handoff", "tools": {"read": {"flow": "private"}, "send": {"flow": "sends"}}},
    }
    return office


async def tags_of(running):
    return {
        (each["token_name"], tag): brought["source"]
        for each in await running.perform("flow/list")
        for tag, brought in each["tags"].items()
    }


async def read_both(wire):
    for tool in ("crm__read", "web__read"):
        assert not (await wire.call(tool)).get("isError")
