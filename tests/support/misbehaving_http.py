"""The misbehaving server over HTTP, in the test's own process. Its `era` may also be `sse`, the old transport.

A call's arguments may also hold `stream` (answer with events), `resume` (hang up, and answer when asked with
Last-Event-ID) and `status` (the HTTP status, once the call has run).
"""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

from aiohttp import web

from tests.support.misbehaving import Session, arguments_of, error, is_modern, progress
from tests.support.ports import free_port


def _json(body, status=200, headers=None):
    return web.Response(body=body, status=status, content_type="application/json", headers=headers)


async def _events(request):
    stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await stream.prepare(request)
    return stream


class HttpServer:
    def __init__(self, options):
        self.options = options
        self.sessions = {}  # clearing it is a restart
        self.heard = []  # (headers, message)
        self.query = None  # of the latest request
        self.ran = []  # the calls that it acted on
        self.hanging = []  # (stream, message)
        self.intercept = None  # a function from a message to a response, or to None to carry on
        self._numbers, self._unsent = count(1), {}

    def got(self, method):
        return [message for _, message in self.heard if message.get("method") == method]

    async def handle(self, request):
        message = await request.json() if request.method == "POST" else {}
        self.query = request.query
        self.heard.append((request.headers, message))
        if self.intercept and (response := self.intercept(message)) is not None:
            return response
        if self.options["era"] == "sse":
            return await self._old_sse(request, message)
        if request.method == "DELETE":
            self.sessions.pop(request.headers["mcp-session-id"], None)
            return web.Response()
        if request.method == "GET":
            if answer := self._unsent.pop(request.headers.get("last-event-id"), None):
                return web.Response(body=b"data: %b\n\n" % answer, content_type="text/event-stream")
            return web.Response(status=405)
        if self.options["era"] == "modern":
            if not is_modern(message):
                return _json(error(message.get("id"), -32602, "_meta lacks the protocol version"), 400)
            return await self._answer(request, message, Session(self.options))
        if message.get("method") == "initialize":
            name = str(next(self._numbers))
            self.sessions[name] = Session(self.options)
            return _json(self.sessions[name].answer(message), headers={"mcp-session-id": name})
        if "mcp-session-id" not in request.headers:
            return _json(error(None, -32000, "Bad Request: Server not initialized"), 400)
        if session := self.sessions.get(request.headers["mcp-session-id"]):
            return await self._answer(request, message, session)
        return web.Response(status=404)

    async def _answer(self, request, message, session):
        if "id" not in message or "method" not in message:
            return web.Response(status=202)
        asked, answer = arguments_of(message), self._run(session, message)
        if asked.get("die"):
            request.transport.abort()
        if not asked.keys() & {"stream", "resume", "progress", "hang"}:
            return _json(answer, asked.get("status", 200))
        stream = await _events(request)
        if asked.get("resume"):
            self._unsent[f"event-{message['id']}"] = answer
            await stream.write(b"id: event-%d\nretry: 10\ndata:\n\n" % message["id"])
            return stream
        if asked.get("progress"):
            await stream.write(b"data: %b\n\n" % progress(message))
        if not asked.get("hang"):
            await stream.write(b"data: %b\n\n" % answer)
        self.hanging.append((stream, message))
        try:
            await asyncio.Event().wait()
        finally:
            self.hanging.remove((stream, message))

    def _run(self, session, message):
        if message["method"] == "tools/call":
            self.ran.append(message)
        return session.answer(message)

    async def _old_sse(self, request, message):
        if request.method == "GET":
            name, stream = str(next(self._numbers)), await _events(request)
            self.sessions[name] = Session(self.options), stream
            endpoint = self.options.get("endpoint", f"/messages?session={name}")
            await stream.write(f"event: endpoint\ndata: {endpoint}\n\n".encode())
            await asyncio.Event().wait()
        if request.path != "/messages":
            return web.Response(status=405)
        if request.query["session"] not in self.sessions:
            return web.Response(status=404)
        session, stream = self.sessions[request.query["session"]]
        if "id" in message and "method" in message:
            answer = self._run(session, message)
            if arguments_of(message).get("die"):
                request.transport.abort()
            elif not arguments_of(message).get("hang"):
                await stream.write(b"event: message\ndata: %b\n\n" % answer)
        return web.Response(status=202)


@asynccontextmanager
async def http_server(era="legacy", tls=None, **options):
    server = HttpServer({"era": era, **options})
    runner = web.ServerRunner(web.Server(server.handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", free_port(), ssl_context=tls).start()
        server.port = runner.addresses[0][1]
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}/mcp"
        yield server
    finally:
        await runner.cleanup()
