"""FastMCP's proxy on one shared client, which is its fastest way. It runs in an environment of its own."""

import sys

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy


async def main(port, upstream, era):
    async with Client(upstream, mode="auto" if era == "modern" else "legacy") as client:
        app = create_proxy(client).http_app(path="/mcp", json_response=True)
        await uvicorn.Server(uvicorn.Config(app, port=port, log_level="error", timeout_keep_alive=65)).serve()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2], sys.argv[3]))
