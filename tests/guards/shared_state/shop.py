"""An upstream of counters with no locking, and an agent that retries only as it is told."""

import asyncio
import html
import json
import re
from collections import Counter
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.gateway import code_of, text_of

KEYS = {"get": {"verb": "query", "reads": ["item.{id}"]}, "put": {"writes": ["item.{id}"]}}
_OPEN = {"type": "object", "additionalProperties": True}


class Shop:
    """`put` sets a counter, and every other tool shows one. A call with `fail` is the tool's error."""

    def __init__(self, tools):
        self.tools = [{"inputSchema": _OPEN} | ({"name": t} if isinstance(t, str) else t) for t in tools]
        self.values, self.stale = Counter(), 0

    async def call(self, tool, arguments):
        id = str(arguments.get("id"))
        await asyncio.sleep(0)
        if tool == "put" and "value" in arguments:
            self.stale += arguments["value"] != self.values[id] + 1
            self.values[id] = arguments["value"]
        return {"content": [{"type": "text", "text": str(self.values[id])}], "isError": "fail" in arguments}

    async def _post(self, request):
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        params = message.get("params", {})
        if message["method"] == "initialize":
            server = {"name": "shop", "version": "1"}
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server}
        elif message["method"] == "tools/call":
            result = await self.call(params["name"], params.get("arguments", {}))
        else:
            result = {"tools": self.tools}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_post("/mcp", self._post)
        async with TestServer(app) as server:
            self.config = {"url": str(server.make_url("/mcp")), "era": "legacy"}
            yield self


def named_call(refusal):
    """The tool and the arguments that a refusal says to call."""
    text = html.unescape(text_of(refusal))
    step = re.search(r"<recovery>Call (\S+) with ", text)
    assert step, text
    return step[1], json.JSONDecoder().raw_decode(text, step.end())[0]


async def increment(agent, ids, prefix="shop__"):
    """Add one to each counter in turn through `agent.call`, and give the refusals that each write met."""
    met = []
    for id in ids:
        read = await agent.call(f"{prefix}get", {"id": id})
        met.append([])
        while code := code_of(result := await agent.call(f"{prefix}put", {"id": id, "value": int(text_of(read)) + 1})):
            met[-1].append(code)
            assert len(met[-1]) < 100, met[-1]
            if "Make the same call again" not in text_of(result):
                read = await agent.call(*named_call(result))
    return met
