"""A connector as an ordinary MCP server, and in the test client."""

import json
import sys
import time

import aiohttp
import pytest
from mcp import Client as Official
from mcp import StdioServerParameters

from swarmgate.protocol import delegation
from swarmgate.sdk.asgi import App
from swarmgate.sdk.testing import Client
from tests.sdk import shop
from tests.support.gateway import text_of
from tests.support.servers import asgi_server


@pytest.mark.parametrize("transport", ["stdio", "asgi"])
async def test_the_official_client_uses_it_without_a_gateway(transport, era, stack):
    if transport == "stdio":
        server = StdioServerParameters(command=sys.executable, args=["-m", "swarmgate.sdk", shop.__file__])
    else:
        server = await stack.enter_async_context(asgi_server(App(shop.connector))) + "/mcp"
    heard = []

    async def on_progress(done, total, message):
        heard.append((done, total, message))

    async with Official(server, mode="auto" if era == "modern" else "legacy") as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == set(shop.connector.tools)
        result = await client.call_tool("get_invoice", {"id": "7"})
        assert "LEAK" not in result.model_dump_json() and "- pay: Settle 7" in result.content[-1].text
        assert "id: Input should be a valid string" in text_of(await client.call_tool("get_invoice", {"id": 7}))
        await client.call_tool("work", {}, progress_callback=on_progress)
        assert heard == [(1, 2, "halfway")]
        steps = [(await client.call_tool(tool, {})).is_error for tool in ("ship", "pay", "ship", "pay")]
        assert steps == [True, False, False, True]
        [template] = (await client.list_resource_templates()).resource_templates
        read = await client.read_resource(template.uri_template.format(id="9"))
        assert json.loads(read.contents[0].text)["id"] == "9"
        [prompt] = (await client.list_prompts()).prompts
        assert [(each.name, each.required) for each in prompt.arguments] == [("id", True), ("tone", False)]


async def test_with_a_delegation_secret_each_call_needs_a_fresh_token_of_its_own(stack, monkeypatch):
    monkeypatch.setenv(delegation.SECRET_VARIABLE, "s" * 32)
    url = await stack.enter_async_context(asgi_server(App(shop.connector)))
    http = await stack.enter_async_context(aiohttp.ClientSession())

    def token(secret="s" * 32, **claims):
        return delegation.sign({"sub": "shop", "exp": time.time() + 60, "tid": "1", "intent": "go", **claims}, secret)

    async def said(token):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "intent"}}
        async with http.post(url, json=call, headers={delegation.HEADER: token}) as response:
            return text_of((await response.json())["result"])

    assert await said(token()) == "go {}"
    assert "used before" in await said(token())
    assert "not for shop" in await said(token(tid="2", sub="bank"))
    assert "expired" in await said(token(tid="3", exp=1))
    assert "not signed" in await said(token("t" * 32, tid="4"))
    assert "not signed" in await said("")


def test_the_test_client():
    with Client(shop.connector, secrets={"SHOP_KEY": "abc"}) as client:
        assert client.call("get_invoice", id="7").data["lines"] == [{"sku": "A"}]
        assert client.call("get_invoice", id="absent").error == "NOT_FOUND"
        assert client.call("secret_length", name="SHOP_KEY").data == 3
        assert client.call("work").progress[0]["message"] == "halfway"
        assert client.call("escalate").text == "This is a matter for billing: A refund"
        assert client.call("escalate").handoff == {
            "target": "billing",
            "reason": "A refund",
            "carryOverState": {"invoice": "7"},
        }
        assert json.loads(client.read("shop://invoices/9"))["id"] == "9"
        assert client.prompt("chase", id="7", tone="firm") == "Write a firm reminder for 7."
