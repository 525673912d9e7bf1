import asyncio
import base64
import hashlib
import hmac
import json

import pytest
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

from swarmgate.protocol import eras

SECRET = "s" * 32


def claims_in(token):
    """Checked as a specialist would, without the gateway's code."""
    payload, _, signature = token.partition(".")
    assert base64.urlsafe_b64decode(signature + "==") == hmac.digest(SECRET.encode(), payload.encode(), hashlib.sha256)
    return json.loads(base64.urlsafe_b64decode(payload + "=="))


class Company:
    def __init__(self):
        self.tokens, self.price, self.entered, self.go = [], 10, asyncio.Event(), asyncio.Event()
        self.finance, self.desk, self.legal = MCPServer("f", instructions="Be exact."), MCPServer("d"), MCPServer("l")
        reads = types.ToolAnnotations(read_only_hint=True)

        @self.finance.tool(description="Bill a customer for goods.")
        def create_invoice(id: str, sku: str, ctx: Context, email: str = "") -> str:
            self.tokens.append(ctx.request_context.request.headers["x-mcpfusion-delegation"])
            return f"{id} for {self.price}, sent to ada@example.com with {self.tokens[-1]}"

        @self.finance.tool(annotations=reads)
        async def slow_report() -> str:
            self.entered.set()
            await self.go.wait()
            return "done"

        @self.desk.tool()
        def triage(target: str) -> types.CallToolResult:
            asked = {"target": target, "reason": "Bill them", "carryOverState": {"email": "ada@example.com"}}
            return types.CallToolResult(content=[types.TextContent(text="routed")], _meta={eras.HANDOFF: asked})

        @self.desk.tool(annotations=reads)
        def get_price(sku: str) -> int:
            return self.price

        self.desk.tool(name="set_price")(lambda sku: "set")
        self.legal.tool(name="review")(lambda: "fine")


@pytest.fixture
def company():
    return Company()


@pytest.fixture
def office(start, sdk_server, company):
    async def run(rules=None, **settings):
        specialist = {"expose": "handoff", "delegation": {"secret": SECRET}}
        connectors = {
            "desk": await sdk_server(company.desk),
            "finance": await sdk_server(company.finance) | specialist,
            "legal": await sdk_server(company.legal) | specialist | {"era": "legacy"},
        }
        return await start({name: each | (rules or {}).get(name, {}) for name, each in connectors.items()}, **settings)

    return run
