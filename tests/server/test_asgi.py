"""The gateway's application under servers other than its own."""

import asyncio
import json

import aiohttp
import pytest
from mcp import types

from swarmgate.auth.master_key import MasterKey
from swarmgate.server.app import GatewayApp
from tests.pipeline.upstream import Upstream
from tests.support.clock import eventually
from tests.support.gateway import Running, text_of
from tests.support.servers import asgi_server


@pytest.fixture
async def up(stack):
    return await stack.enter_async_context(Upstream().serving())


async def test_the_official_client_works_under_uvicorn_with_h11(start, stack, up, era):
    own = await start({"up": up.config})
    url = await stack.enter_async_context(asgi_server(GatewayApp(own.gateway), http="h11", lifespan="on"))
    gateway = Running(own.folder, url, await stack.enter_async_context(aiohttp.ClientSession()))
    progress = asyncio.Event()

    async def on_progress(*_):
        progress.set()

    async with gateway.client(era) as client:
        assert "up__read" in {tool.name for tool in (await client.list_tools()).tools}
        assert text_of(await client.call_tool("up__read", {})) == "done"

        held = asyncio.ensure_future(client.call_tool("up__write", {"hold": True}, progress_callback=on_progress))
        await up.reached(2)
        up.progress()
        await asyncio.wait_for(progress.wait(), 20)  # The notification is streamed while the call is still open.
        up.finish()
        assert isinstance(result := await held, types.CallToolResult) and not result.is_error
    await eventually(lambda: len(gateway.records("up", "call")) == 2)


async def run(app, scope, *events):
    """Call `app` as a server would, and return what it sends."""
    incoming, sent = asyncio.Queue(), asyncio.Queue()
    for event in events:
        incoming.put_nowait(event)
    await app(scope, incoming.get, sent.put)
    return [sent.get_nowait() for _ in range(sent.qsize())]


@pytest.mark.parametrize(
    ("path", "message", "field"),
    [
        ("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "x"}}, "result"),
        ("/api/tokens/create", {"name": "another"}, "secret"),
    ],
)
async def test_header_names_may_keep_their_case_and_an_event_needs_no_body(start, path, message, field):
    running = await start({}, allowed_origins=["https://app.example"])
    headers = {"Host": "localhost", "Content-Type": "application/json", "Origin": "https://app.example"}
    headers["Authorization"] = f"Bearer {MasterKey.load().cli_token if path != '/mcp' else await running.token()}"
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}
    scope["headers"] = [[name.encode(), value.encode()] for name, value in headers.items()]
    first = {"type": "http.request", "body": json.dumps(message).encode(), "more_body": True}
    head, body = await run(GatewayApp(running.gateway), scope, first, {"type": "http.request"})
    assert (head["type"], head["status"], body["type"]) == ("http.response.start", 200, "http.response.body")
    assert field in json.loads(body["body"])
    assert (b"access-control-allow-origin" in dict(head["headers"])) == (path == "/mcp")


async def test_lifespan_events_are_acknowledged_and_a_websocket_is_turned_away(start):
    app = GatewayApp((await start({})).gateway)
    sent = await run(app, {"type": "lifespan"}, {"type": "lifespan.startup"}, {"type": "lifespan.shutdown"})
    assert sent == [{"type": "lifespan.startup.complete"}, {"type": "lifespan.shutdown.complete"}]
    assert await run(app, {"type": "websocket"}, {"type": "websocket.connect"}) == [{"type": "websocket.close"}]
