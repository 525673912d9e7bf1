"""What a viewer is shown of requests and keys, which are kept unmasked, in Chromium and through the API."""

import json

import pytest_asyncio
from playwright.async_api import expect

from tests.console.conftest import SHOP, in_browser
from tests.console.test_roles import sign_in_with
from tests.support.gateway import code_of

pytestmark = in_browser("console-viewers")
LABEL, SKU = "ann@shop.example", "Hush-77"
TOOLS = {"refund": {"approve": True}, "price": {"reads": ["price.{sku}"]}, "set_price": {"writes": ["price.{sku}"]}}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_console(open_console):
    shop = SHOP | {"tools": TOOLS, "mask": {"keys": ["sku"]}}
    console = await open_console({"shop": shop}, limits={"approval_wait": "1ms"})
    running, team = console.running, await console.running.token("team")
    ann, reader, writer = [await running.wire(token=team, label=each) for each in (LABEL, "reader", "writer")]
    for agent in (ann, reader, writer):
        await agent.call("shop__price", {"sku": SKU})
    await writer.call("shop__set_price", {"sku": SKU})
    for number in range(2):
        assert code_of(await ann.call("shop__refund", {"sku": SKU, "number": number})) == "APPROVAL_REQUIRED"
    denied = (await running.perform("approvals/list"))[0]
    await running.perform("approvals/deny", id=denied["id"], reason=f"{SKU} belongs to bob@shop.example")
    return console


async def test_a_viewer_reads_no_unmasked_label_reason_or_key(console):
    running = console.running
    headers = {"authorization": f"Bearer {await running.token(role='viewer')}"}
    for operation in ("approvals/list", "reports/connectors", "reports/agents"):
        answer = await console.page.request.post(f"{running.url}/api/{operation}", data={}, headers=headers)
        text = json.dumps(await answer.json()).lower()
        assert answer.ok and "[redacted:email] #" in text
        assert "@shop.example" not in text and SKU.lower() not in text


async def test_agents_says_what_it_knows_of_stale_keys(console):
    await sign_in_with(console, await console.running.token(role="viewer"))
    await console.open("agents")
    stale = {keys for (keys,) in await console.table("agents", "Stale keys")}
    assert stale == {"Not known", "(a key of shop__set_price)", "None"}


async def test_a_request_says_that_its_tool_is_hidden(console):
    await sign_in_with(console, await console.running.token(role="approver"))
    await console.open("connectors")
    await expect(console.page.locator("#approvals .item")).not_to_contain_text("Tool hidden")
    hidden = {"path": ["connectors", "shop", "tools", "refund", "hidden"], "value": True}
    await console.running.perform("overrides/set", changes=[hidden])
    await expect(console.page.locator("#approvals .item")).to_contain_text("Tool hidden or not served")
