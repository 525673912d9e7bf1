"""The soak's connectors, one of each kind, and the process that serves those on HTTP.

Each has a tool `read` and a tool `write`. They echo `keep`, or else `die`, `hang` or return `garbage`.
The process also serves the office's connectors and a page, and notes in the journal what reaches those.
"""

import asyncio
import json
import socket
import sys

import uvloop
from aiohttp import web

from bench.soak.journal import Journal
from tests.support import misbehaving
from tests.support.misbehaving_http import HttpServer

ERAS = ("modern", "legacy", "sse")
GARBAGE = '{"jsonrpc": "2.0", "id": ID, "result": [\xff'
OFFICES = {"office": "modern", "branch": "legacy"}
OFFICE_TOOLS = {
    "pay": "Pay an invoice.",
    "query": "Run SQL on the warehouse.",
    "customers": "List the customers.",
    "inbox": "Show incoming letters.",
    "publish": "Publish an announcement.",
}
PAGE = "the-content-of-a-page"
PYTHON = """
import asyncio, os
from swarmgate.sdk import Connector

connector = Connector("python")

async def act(keep, fault):
    if fault == "die":
        os._exit(3)
    if fault == "hang":
        await asyncio.Event().wait()
    return object() if fault == "garbage" else keep

@connector.query()
async def read(keep: str, fault: str):
    "Reads."
    return await act(keep, fault)

@connector.mutation()
async def write(keep: str, fault: str):
    "Writes."
    return await act(keep, fault)
"""
BUNDLE = """
function handler({ keep, fault }, { state }) {
  state.last = keep;
  if (fault === "die") for (const heap = []; ; ) heap.push(new Array(1e6).fill(1.5));
  if (fault === "hang") return new Promise((resolve) => setTimeout(resolve, 10000));
  if (fault === "garbage") return { get broken() { throw state; } };
  return keep;
}
swarmgate.connector({ tools: { read: { verb: "query", handler }, write: { handler } } });
"""


def connectors(folder, base):
    """Writes the files that they need, and gives their settings."""
    verbs, text = {"read": "GET", "write": "POST"}, {"type": "string"}
    tools = [
        {
            "name": name,
            "description": name,
            "parameters": {"keep": text | {"required": True}, "fault": text | {"required": True}},
            "execute": {"connection": "api", "method": method, "path": "/rest/{{fault}}/{{keep}}"},
        }
        for name, method in verbs.items()
    ]
    connections = {"api": {"type": "rest", "base_url": base}}
    manifest = {"version": "1.0", "server": {"name": "soak"}, "connections": connections, "tools": tools}
    parameters = [{"name": name, "in": "path", "required": True, "schema": text} for name in ("fault", "keep")]
    operations = {method.lower(): {"operationId": name, "parameters": parameters} for name, method in verbs.items()}
    spec = {
        "openapi": "3.1.0",
        "info": {"title": "soak", "version": "1"},
        "paths": {"/rest/{fault}/{keep}": operations},
    }
    files = {"python.py": PYTHON, "bundle.js": BUNDLE, "manifest.yaml": json.dumps(manifest)}
    for name, content in (files | {"openapi.json": json.dumps(spec)}).items():
        (folder / name).write_text(content)
    return {
        "command": misbehaving.stdio() | {"concurrent": True},
        **{era: {"url": f"{base}/{era}"} for era in ERAS},
        "python": {"python": str(folder / "python.py")},
        "bundle": {"bundle": str(folder / "bundle.js"), "sharing": "shared"},
        "manifest": {"manifest": str(folder / "manifest.yaml")},
        "openapi": {"openapi": str(folder / "openapi.json"), "base_url": base},
        "a2a": {"a2a": base},
    }


def call_of(connector, verb, keep, fault):
    """The tool and the arguments that ask this connector for this fault."""
    if connector == "a2a":
        return "a2a__send_message", {"data": {"keep": keep, "fault": fault}}
    if connector in ("command", *ERAS):
        return f"{connector}__{verb}", {"keep": keep} | ({"raw": GARBAGE} if fault == "garbage" else {fault: True})
    return f"{connector}__{verb}", {"keep": keep, "fault": fault}


async def _respond(request, fault, answer):
    if fault == "die":
        request.transport.abort()
    if fault == "hang":
        await asyncio.Event().wait()
    body = GARBAGE.encode("latin-1") if fault == "garbage" else json.dumps(answer).encode()
    return web.Response(body=body, content_type="application/json")


async def _rest(request):
    return await _respond(
        request, request.match_info["fault"], {"keep": request.match_info["keep"], "to": "a@b.example"}
    )


async def _card(request):
    interface = {"url": f"http://{request.host}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    return web.json_response({"name": "soak", "supportedInterfaces": [interface]})


async def _agent(request):
    asked = await request.json()
    parts = asked["params"]["message"]["parts"]
    answer = {"jsonrpc": "2.0", "id": asked["id"], "result": {"message": {"parts": parts}}}
    return await _respond(request, parts[0]["data"]["fault"], answer)


def _mcp(era, **options):
    server = HttpServer({"era": era, **options})

    async def handle(request):
        server.heard.clear()
        server.ran.clear()
        return await server.handle(request)

    return handle


def _office(era, journal):
    tools = [
        {"name": name, "description": text, "inputSchema": {"type": "object"}} for name, text in OFFICE_TOOLS.items()
    ]
    serve = _mcp(era, tools=tools)

    async def handle(request):
        if request.method != "POST" or (message := await request.json()).get("method") != "tools/call":
            return await serve(request)
        token, arguments = (
            request.headers.get("authorization", "").removeprefix("Bearer "),
            message["params"]["arguments"],
        )
        journal.add(token=token, arguments=arguments)
        if (response := await serve(request)).status == 404:  # Its session ended with the kill, so it did not run.
            journal.add(not_run=arguments["keep"])
        return response

    return handle


def _page(journal):
    async def handle(request):
        journal.add(origin=f"http://{request.host}")
        return web.Response(text=PAGE)

    return handle


if __name__ == "__main__":
    app, handlers, journal = web.Application(), {era: _mcp(era) for era in ERAS}, Journal(sys.argv[3])
    app.add_routes(web.route("*", f"/{name}", _office(era, journal)) for name, era in OFFICES.items())
    app.add_routes([web.get("/page", _page(journal))])
    app.add_routes(web.route("*", f"/{era}", handler) for era, handler in handlers.items())
    app.add_routes([web.post("/messages", handlers["sse"]), web.route("*", "/rest/{fault}/{keep}", _rest)])
    app.add_routes([web.get("/.well-known/agent-card.json", _card), web.post("/rpc", _agent)])
    listeners = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[1:3]]
    web.run_app(app, sock=listeners, handler_cancellation=True, loop=uvloop.new_event_loop())
