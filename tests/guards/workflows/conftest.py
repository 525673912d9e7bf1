import asyncio
from collections import defaultdict

import pytest
from mcp.server.mcpserver import MCPServer

from swarmgate.protocol import eras

FLOW = {
    "initial": "empty",
    "states": {"empty": {"on": {"ADD": "cart"}}, "cart": {"on": {"PAY": "paid"}}, "paid": {"type": "final"}},
}


class Shop:
    """A server on the official SDK. A call with `hold` waits until `go` is set."""

    def __init__(self):
        self.server, self.ran, self.go = MCPServer("shop"), [], asyncio.Event()
        self.entered = defaultdict(asyncio.Event)
        self.add("add", workflow=FLOW, states=["empty", "cart"], event="ADD")
        self.add("view", workflow=FLOW, states=["cart"])
        self.add("pay", workflow=FLOW, states=["cart"], event="PAY")
        self.add("help")

    def add(self, name, **gate):
        @self.server.tool(name=name, meta={eras.GATE: gate} if gate else None)
        async def tool(hold: bool = False, fail: bool = False) -> str:
            self.ran.append(name)
            if hold:
                self.entered[name].set()
                await self.go.wait()
            if fail:
                raise ValueError("declined")
            return name


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def run(start, sdk_server, shop):
    async def serve(**connector):
        return await start({"shop": await sdk_server(shop.server) | connector})

    return serve
