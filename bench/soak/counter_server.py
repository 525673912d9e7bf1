"""The counters' server. It has no locks, and counts each write that erases another, by the kind of its writer."""

import asyncio
import sys
from collections import Counter

from aiohttp import web

LATEST_LANDING = 2.5  # A write lands within this many seconds, which is past the call's timeout and within its doubt.


def _app():
    values, counts, landing = Counter(), Counter(), set()

    async def land(key, was, way, writer):
        if way != "quick":
            await asyncio.sleep(LATEST_LANDING if way == "slow" else 1)
        counts[f"{writer} landed"] += 1
        counts[f"{writer} late"] += way != "quick"
        counts[f"{writer} erased"] += values[key] != was
        values[key] = was + 1

    async def handle(request):
        message = await request.json()
        params, result = message["params"], {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        if message["method"] == "tools/list":
            schema = {"type": "object", "properties": {"key": {"type": "string"}}}
            result = {"tools": [{"name": name, "inputSchema": schema} for name in ("get", "set")]}
        elif message["method"] == "tools/call":
            if params["name"] == "set":
                landing.add(task := asyncio.create_task(land(**params["arguments"])))
                task.add_done_callback(landing.discard)
                if params["arguments"]["way"] == "proxy error":
                    return web.Response(status=504)
                await asyncio.shield(task)
            result = {"content": [{"type": "text", "text": str(values[params["arguments"]["key"]])}]}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    async def report(request):
        return web.json_response(counts)

    app = web.Application()
    app.add_routes([web.post("/mcp", handle), web.get("/counts", report)])
    return app


if __name__ == "__main__":
    web.run_app(_app(), host="127.0.0.1", port=int(sys.argv[1]))
