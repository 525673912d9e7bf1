"""An upstream, and the servers that records and spans are sent to."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest
from aiohttp import web
from mcp.server.mcpserver import MCPServer

from tests.support.ports import free_port

QUICK = {"export_interval": "10ms", "pause_min": "10ms", "pause_max": "40ms"}


@dataclass
class Posted:
    path: str
    headers: dict
    body: bytes
    status: int


class Receiver:
    """Keeps every request. It answers with `status`, `headers` and `reply`, once `open` is set."""

    def __init__(self):
        self.posts, self.status, self.headers, self.reply, self.open = [], 200, {}, b"", asyncio.Event()
        self.open.set()

    @property
    def taken(self):
        return [post for post in self.posts if post.status == 200]

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.posts.append(post := Posted(request.path, headers, await request.read(), self.status))
        await self.open.wait()
        return web.Response(status=post.status, headers=self.headers, body=self.reply)

    @asynccontextmanager
    async def serve(self):
        app = web.Application(client_max_size=1_000_000)
        app.router.add_route("*", "/{path:.*}", self.handle)
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", free_port()).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            self.open.set()
            await runner.cleanup()


@pytest.fixture
async def receiver(stack):
    return await stack.enter_async_context(Receiver().serve())


@pytest.fixture
async def shop(sdk_server):
    server = MCPServer("shop")

    @server.tool()
    async def look(item: str) -> str:
        return f"found {item}"

    @server.tool()
    async def pay(item: str) -> str:
        return "paid"

    @server.tool()
    async def crash() -> str:
        raise RuntimeError("the shelf fell")

    @server.resource("stock://{item}")
    def stock(item: str) -> str:
        return "3"

    return {"shop": await sdk_server(server) | {"tools": {"look": {"verb": "query"}, "pay": {"approve": True}}}}


async def get_metrics(running, token, **headers):
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    async with running.http.get(f"{running.url}/metrics", headers=headers) as response:
        return response.status, await response.text()
