"""The example servers with no gateway in front."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from swarmgate.demo.agents import Caller
from swarmgate.demo.client import DemoAnswer
from swarmgate.demo.stage import example
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import Json


class _Server:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self._one_at_a_time = asyncio.Lock()  # so that each reply follows its request

    async def request(self, method: str, params: Json) -> Json:
        assert self.process.stdin and self.process.stdout
        async with self._one_at_a_time:
            self.process.stdin.write(jsonrpc.encode(jsonrpc.request(1, method, params)) + b"\n")
            result: Json = json.loads(await self.process.stdout.readline())["result"]
            return result


@asynccontextmanager
async def straight_at(*names: str) -> AsyncIterator[Caller]:
    servers: dict[str, _Server] = {}

    async def call(tool: str, arguments: Json) -> DemoAnswer:
        server, _, name = tool.partition("__")
        result = await servers[server].request("tools/call", {"name": name, "arguments": arguments})
        return DemoAnswer(result["content"][0]["text"])

    try:
        for name in names:
            command, pipe = (sys.executable, "-m", "swarmgate.sdk", example(name)["python"]), asyncio.subprocess.PIPE
            servers[name] = _Server(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe))
            await servers[name].request("initialize", {"protocolVersion": eras.LEGACY[0], "capabilities": {}})
        yield call
    finally:
        for server in servers.values():
            server.process.kill()
            await server.process.wait()
