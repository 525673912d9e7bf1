"""One server on the official SDK: `stdio NAME` serves it over stdio, and `http` over each HTTP transport."""

import asyncio
import json
import logging
import sys
import warnings
from collections import defaultdict
from contextlib import AsyncExitStack
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

from tests.support.servers import asgi_server

NAME_FORM = {"type": "object", "properties": {"name": {"type": "string"}}}


def is_modern(ctx):
    return ctx.protocol_version == "2026-07-28"


def build(name):
    """Its resources are under `NAME://`, so that several can stand behind one gateway."""
    server, events, subscribed = MCPServer(name), defaultdict(asyncio.Event), set()

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    async def steps(key: str, ctx: Context) -> str:
        """Goes on only when the client shows that it has seen each step."""
        for step in (1, 2):
            await ctx.report_progress(step, 2, f"step {step}")
            await events[f"{key} {step}"].wait()
        return "done"

    @server.tool()
    async def signal(key: str) -> str:
        events[key].set()
        return "set"

    @server.tool()
    async def wait_for(key: str) -> str:
        await events[key].wait()
        return "seen"

    @server.tool()
    async def hang(key: str) -> str:
        events[f"{key} began"].set()
        try:
            await asyncio.Event().wait()
        finally:
            events[f"{key} cancelled"].set()

    @server.tool()
    async def chatter(ctx: Context) -> str:
        await ctx.log("debug", "quiet")
        await ctx.log("error", "loud")
        return "said"

    @server.tool()
    async def grow(key: str, ctx: Context) -> str:
        server.add_tool(lambda: "new", name=key)
        await (ctx.notify_tools_changed() if is_modern(ctx) else ctx.session.send_tool_list_changed())
        return "grown"

    @server.tool()
    async def touch(uri: str, ctx: Context) -> str:
        if is_modern(ctx):
            await ctx.notify_resource_updated(uri)
        elif uri in subscribed:
            await ctx.session.send_resource_updated(uri)
        return "touched"

    @server.tool()
    async def interview(ctx: Context) -> str | types.InputRequiredResult:
        """Asks the person for a name, and the model for a greeting."""
        prompt = [types.SamplingMessage(role="user", content=types.TextContent(type="text", text="Greet"))]
        if not is_modern(ctx):
            person = await ctx.session.elicit_form("Who?", NAME_FORM, related_request_id=ctx.request_id)
            model = await ctx.session.create_message(prompt, max_tokens=9, related_request_id=ctx.request_id)
        elif ctx.input_responses:
            person, model = ctx.input_responses["person"], ctx.input_responses["model"]
        else:
            form = types.ElicitRequestFormParams(message="Who?", requested_schema=NAME_FORM)
            sample = types.CreateMessageRequestParams(messages=prompt, max_tokens=9)
            asks = {"person": types.ElicitRequest(params=form), "model": types.CreateMessageRequest(params=sample)}
            return types.InputRequiredResult(input_requests=asks)
        return f"{model.content.text}, {person.content['name']}"

    @server.tool()
    def envelope(ctx: Context, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "") -> str:
        return json.dumps({"meta": dict(ctx.request_context.meta or {}), "headers": dict(ctx.headers or {})})

    @server.resource(f"{name}://motto")
    def motto() -> str:
        return f"motto of {name}"

    @server.resource(f"{name}://items/{{id}}")
    def item(id: str) -> str:
        return f"item {id} of {name}"

    @server.prompt()
    def greet(who: str) -> str:
        return f"Greet {who}"

    @server.completion()
    async def complete(ref, argument, context):
        return types.Completion(values=[f"{argument.value} in {getattr(ref, 'name', None) or ref.uri}"])

    async def subscribe(ctx, params):
        subscribed.add(str(params.uri))
        return types.EmptyResult()

    server._lowlevel_server.add_request_handler("resources/subscribe", types.SubscribeRequestParams, subscribe)
    return server


async def serve_http():
    apps = {
        "modern": (build("modern").streamable_http_app(), "/mcp"),
        "legacy": (build("legacy").streamable_http_app(), "/mcp"),
        "sse": (build("sse").sse_app(), "/sse"),
    }
    async with AsyncExitStack() as stack:
        urls = {name: await stack.enter_async_context(asgi_server(app)) + path for name, (app, path) in apps.items()}
        print(json.dumps(urls), flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if sys.argv[1] == "stdio":
        build(sys.argv[2]).run()
    else:
        asyncio.run(serve_http())
