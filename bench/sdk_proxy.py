"""The yardstick: a proxy on the official SDK that governs nothing, set up to be as fast as the SDK allows."""

import sys

import uvicorn
import uvloop
from mcp import Client
from mcp.server.lowlevel import Server


async def main(port, upstream, era):
    mode = "auto" if era == "modern" else "legacy"
    async with Client(upstream, mode=mode, validate_tool_results=False) as client:  # one, shared by all callers
        listed = await client.list_tools()
        schemas = {tool.name: tool.input_schema for tool in listed.tools}

        async def list_tools(context, params):
            return listed

        async def call_tool(context, params):
            return await client.call_tool(params.name, params.arguments)

        server = Server("proxy", on_list_tools=list_tools, on_call_tool=call_tool, get_tool_input_schema=schemas.get)
        app = server.streamable_http_app(json_response=True)
        await uvicorn.Server(uvicorn.Config(app, port=port, log_level="error", timeout_keep_alive=65)).serve()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2], sys.argv[3]))
