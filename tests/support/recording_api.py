"""An HTTP API on loopback that keeps every request as it arrived, and answers as it is told."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.test_utils import RawTestServer

HANG_UP, STALL = "hang up", "stall"


@dataclass
class Seen:
    method: str
    target: str  # the path and the query, not decoded
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Api:
    url: str = ""
    seen: list = field(default_factory=list)
    replies: list = field(default_factory=list)  # used up in order, after which the answer is {}

    @property
    def last(self):
        return self.seen[-1]

    def reply(self, data=None, status=200, **headers):
        self.replies.append(web.json_response(data, status=status, headers=headers))

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.seen.append(Seen(request.method, request.raw_path, headers, await request.read()))
        reply = self.replies.pop(0) if self.replies else web.json_response({})
        if reply is STALL:
            await asyncio.Event().wait()
        if reply is HANG_UP:
            request.transport.abort()
            return web.Response()
        return reply


@asynccontextmanager
async def recording_api():
    api = Api()
    async with RawTestServer(api.handle) as server:
        api.url = f"http://127.0.0.1:{server.port}"
        yield api
