"""An MCP server on HTTP that a test can hold up, break and look into."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.clock import eventually
from tests.support.ports import free_port

READS = {"annotations": {"readOnlyHint": True}}


def tool(name, schema=None, **fields):
    return {"name": name, "inputSchema": {"type": "object", **(schema or {})}, **fields}


def said(text, **fields):
    return {"result": {"content": [{"type": "text", "text": text}], **fields}}


class Upstream:
    """A tool answers with its `say` argument. With `hold`, it first sends on whatever is put into `steps`."""

    def __init__(self):
        self.tools = [tool("read", **READS), tool("write"), tool("debug")]
        self.requests = []  # (HTTP request, message)
        self.calls = []
        self.steps = asyncio.Queue()
        self.answer = None  # request -> a reply or an HTTP response, in place of the usual one

    async def reached(self, calls=1):
        await eventually(lambda: len(self.calls) >= calls)

    def progress(self, message="working"):
        token = self.calls[-1]["_meta"]["progressToken"]
        params = {"progressToken": token, "progress": 1, "message": message}
        self.steps.put_nowait({"method": "notifications/progress", "params": params})

    def finish(self, calls=1):
        for _ in range(calls):
            self.steps.put_nowait(None)

    async def handle(self, request):
        message = await request.json() if request.method == "POST" else {}
        self.requests.append((request, message))
        if "id" not in message or "method" not in message:
            return web.Response(status=202 if message else 405)
        envelope, params = {"jsonrpc": "2.0", "id": message["id"]}, message.get("params", {})
        if message["method"] != "tools/call":
            return web.json_response(envelope | {"result": self._result(message["method"], params)})
        self.calls.append(params)
        arguments = params.get("arguments", {})
        reply = self.answer(request) if self.answer else said(arguments.get("say", "done"))
        if not isinstance(reply, dict):
            return reply
        if not arguments.get("hold"):
            return web.json_response(envelope | reply)
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await stream.prepare(request)
        while step := await self.steps.get():
            await stream.write(f"data: {json.dumps({'jsonrpc': '2.0', **step})}\n\n".encode())
        await stream.write(f"data: {json.dumps(envelope | reply)}\n\n".encode())
        return stream

    def _result(self, method, params):
        capabilities = {"tools": {}, "prompts": {}, "resources": {}, "completions": {}}
        return {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": capabilities},
            "ping": {},
            "tools/list": {"tools": self.tools},
            "prompts/list": {"prompts": [{"name": "open"}, {"name": "closed"}]},
            "prompts/get": {"messages": []},
            "resources/list": {"resources": [{"name": n, "uri": f"doc:///{n}/a"} for n in ("open", "closed")]},
            "resources/templates/list": {"resourceTemplates": [{"name": "any", "uriTemplate": "doc:///{path}"}]},
            "resources/read": {"contents": [{"uri": params.get("uri"), "text": "text"}]},
            "completion/complete": {"completion": {"values": ["one"]}},
        }[method]

    @asynccontextmanager
    async def serving(self):
        app = web.Application(client_max_size=2**23)
        app.router.add_route("*", "/{path:.*}", self.handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", free_port()).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"
            self.config = {"url": self.url, "era": "legacy"}
            yield self
        finally:
            await runner.cleanup()
