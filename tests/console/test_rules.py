"""The Rules page, in Chromium."""

import pytest_asyncio
from playwright.async_api import expect

from tests.console.conftest import SHOP, in_browser
from tests.support.gateway import code_of

pytestmark = in_browser("console-rules")
NAME = "large <b>refunds</b> & more"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_console(open_console):
    large = {"name": NAME, "tools": "shop__refund", "when": "args.amount > 500", "then": "deny"}
    return await open_console({"shop": SHOP}, rules=[large])


async def test_an_edited_rule_is_replayed_saved_and_reverted(console):
    page, agent = console.page, await console.running.wire()
    for amount in (50, 200, 900):
        await agent.call("shop__refund", {"amount": amount})
    await console.open("rules")
    assert await console.table("rules", "Then", "Matches") == [("Deny", "1")]
    assert await console.table("calls", "Arguments") == [('{"amount":900}',)]
    await console.follow(page.get_by_role("link", name=NAME))

    async def replay(condition):
        await page.locator("[name=when]").fill(condition)
        await console.follow(page.get_by_role("button", name="Replay", exact=True))

    await page.locator("[name=when]").fill("args.amount > 1 && " * 5000)
    said = await page.locator("[name=when]").evaluate("field => field.validationMessage")
    assert said == "This is longer than 4,096 characters."
    await replay("args.amount >")
    await expect(page.locator("#replay")).to_contain_text("is not valid CEL")
    await expect(page.locator("[name=when]")).to_have_value("args.amount >")
    await expect(page.get_by_role("button", name="Save as replayed")).to_have_count(0)
    for limit, matches in ((10, 3), (100, 2)):
        await replay(f"args.amount > {limit}")
        await expect(page.locator("#replay")).to_contain_text(f"would match {matches} of 3 calls")
        await console.press("Save as replayed", "Saved, and in force.")
    await expect(page.locator("#rules")).to_contain_text("Override")
    assert code_of(await agent.call("shop__refund", {"amount": 200})) == "FORBIDDEN"
    await console.open("rules")
    await console.press("Revert", "in force again")
    assert code_of(await agent.call("shop__refund", {"amount": 200})) is None
    await page.set_viewport_size({"width": 390, "height": 844})
    assert await page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0
