"""What is done in Chromium changes what an agent gets."""

import asyncio
import json
from dataclasses import replace

import pytest
import pytest_asyncio
from playwright.async_api import expect

from swarmgate.console.pages import PAGES
from swarmgate.guards.approvals.guard import ApprovalGuard
from tests.console.conftest import SHOP, in_browser
from tests.console.shop import MARKUP
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

pytestmark = in_browser("console-deciding")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_console(open_console):
    console = await open_console({"shop": SHOP, "small": SHOP}, limits={"approval_wait": "100s"})
    for path in PAGES.keys() - {"trace"}:  # before any call
        assert (await console.page.request.get(f"{console.running.url}/console/{path}")).status == 200
    return console


@pytest_asyncio.fixture(loop_scope="module")
async def agent(console):
    yield await console.running.wire()
    for each in await console.running.perform("overrides/list"):
        await console.running.perform("overrides/revert", path=each["path"])


async def test_a_call_appears_as_it_happens_except_under_the_focus(console, agent, monkeypatch):
    monkeypatch.setitem(PAGES, "", replace(PAGES[""], refresh=0.2))
    await console.open("")
    await agent.call("shop__rows")
    await expect(console.page.locator("#activity tbody tr").first).to_contain_text("shop__rows")
    await console.page.locator("#activity a.row").focus()
    await agent.call("shop__customer")
    await expect(console.page.locator("a.figure b").first).to_have_text("2")
    assert await console.table("activity", "Tool") == [("shop__rows",)]
    await console.page.locator("#live").focus()
    await expect(console.page.locator("#activity tbody tr")).to_have_count(2)


async def test_hiding_a_tool_is_an_override_that_can_be_reverted(console, agent):
    await console.open("connectors")
    await console.page.get_by_label("Hide refund").focus()
    await console.done(console.page.keyboard.press("Space"), "in force")
    await expect(console.page.get_by_label("Hide refund")).to_be_focused()
    await expect(console.page.locator("#tool-refund .override")).to_be_visible()
    assert await console.table("overrides", "Setting", "Value", "By") == [
        ("connectors.shop.tools.refund.hidden", "true", "cli")
    ]
    assert "shop__refund" not in await agent.tools()
    await console.press("Revert", "file's value")
    await expect(console.page.get_by_label("Hide refund")).not_to_be_checked()
    assert "shop__refund" in await agent.tools()
    events = [(each["event"], each.get("subject")) for each in console.running.records("gateway")][-2:]
    assert events == [(f"override.{what}", "connectors.shop.tools.refund.hidden") for what in ("set", "revert")]


async def test_approving_and_denying_a_call(console, agent):
    await console.open("connectors")
    await console.done(console.page.get_by_label("Require approval for refund").check(), "in force")
    first, second = (agent.start("shop__refund", {"to": to}) for to in (MARKUP, "nobody"))
    await eventually(lambda: len(console.running.records(event="approval.request")) == 2)
    await console.open("connectors")
    assert not first.done()
    await console.press("Approve", "Approved", '#approvals .item:has-text("onerror")')
    assert json.loads(text_of(await first)) == {"to": MARKUP}
    await console.page.get_by_label("Reason for denying").fill("Too much")
    await console.press("Deny", "Denied")
    assert "Too much" in text_of(await second)


async def test_a_person_sees_why_a_call_waits(console):
    running, why = console.running, f"The rule {MARKUP} matched."
    await running.gateway.guards[ApprovalGuard].requests.ask("cli", "", "shop__refund", {}, 60, 1, why)
    await console.open("connectors")
    await expect(console.page.locator("#approvals .item")).to_contain_text(f"Why: {why}")
    assert why in (await asyncio.to_thread(running.cli, "approvals", "list")).stdout


async def test_halting_and_resuming_a_connector(console, agent):
    await console.stay_on("connectors")
    await console.press("Halt shop", "Halted")
    assert [code_of(await agent.call(f"{name}__customer")) for name in ("shop", "small")] == ["HALTED", None]
    await console.press("Resume", "Resumed")
    assert code_of(await agent.call("shop__customer")) is None


@pytest.mark.parametrize(
    ("tool", "arguments", "title", "text"),
    [
        ("customer", "{}", "Answered", "[REDACTED:email]"),
        ("price", '{"sku": "A", "n": 12345678901234567890}', "Answered", "12345678901234567890"),
        ("price", '{"sku": 1}', "VALIDATION_ERROR", "sku: "),
        ("broken", "{}", "The tool reported an error", MARKUP),
    ],
)
async def test_trying_a_tool_runs_the_pipeline(console, tool, arguments, title, text):
    await console.stay_on("connectors")
    await console.page.locator("#try select").select_option(label=tool)
    await console.page.get_by_label("Arguments").fill(arguments)
    await console.page.get_by_role("button", name="Call").click()
    await expect(console.page.locator(".answer pre")).to_contain_text(text)
    await expect(console.page.locator(".answer b")).to_have_text(title)
    await expect(console.page.locator("#try form")).not_to_have_attribute("aria-busy", "true")
    assert console.running.records(event="call")[-1]["tool"] == f"shop__{tool}"


async def test_creating_and_revoking_a_token(console):
    await console.open("tokens")
    await console.page.get_by_label("Name").fill("reader")
    await console.page.get_by_label("Allowed tools").fill("shop__price, shop__refund ,")
    await console.page.get_by_label("Read-only").check()
    await console.press("Create token", "made")
    reader = await console.running.wire(token=await console.page.locator(".answer pre").inner_text())
    assert list(await reader.tools()) == ["shop__price"]
    await console.press("Revoke", "Revoked", 'tr:has-text("reader")')
    async with reader.post("tools/list") as response:
        assert response.status == 401


async def test_a_masking_rule_shows_in_the_preview_and_reaches_agents(console, agent):
    await console.open("protection")
    await console.page.get_by_label("Also mask these keys").fill("tier")
    await console.page.get_by_label("Keep these keys visible").fill("phone")
    await console.press("Save", "in force", "#rules")
    masked = {"email": "[REDACTED:email]", "phone": "+44 20 7946 0958", "tier": "[REDACTED:custom]"}
    assert json.loads(text_of(await agent.call("shop__customer"))) == masked
    await console.page.get_by_label("Text or JSON").fill(json.dumps({"tier": "gold", "note": MARKUP}))
    await console.page.get_by_role("button", name="Preview").click()
    await expect(console.page.locator(".answer b")).to_have_text("1 custom")
    assert json.loads(await console.page.locator(".answer pre").inner_text()) == {
        "tier": masked["tier"],
        "note": MARKUP,
    }


async def test_size_limits_and_prices(console, agent):
    await console.open("cost")
    await console.page.get_by_label("Most items for shop").fill("3")
    await console.page.get_by_label("Largest page for shop").fill("plenty")
    await console.press("Save", "connectors.shop.result_size: is not a size", "#sizes")
    assert await console.running.perform("overrides/list") == []
    await console.page.get_by_label("Largest page for shop").fill("")
    await console.press("Save", "in force", "#sizes")
    await console.page.get_by_label("Price of rows").fill("7")
    await console.press("Save", "in force", "#prices")
    assert text_of(await agent.call("shop__rows")).count('"row"') == 3
    assert 7 < console.running.records(event="call")[-1]["estimate"]["cost"] < 7.01


async def test_a_budget_opens_its_breaker_and_resuming_closes_it(console, agent):
    await console.running.perform("budgets/reset")
    await console.open("breaker")
    await console.page.get_by_label("Calls for small").fill("2")
    await console.press("Save", "in force")
    assert [code_of(await agent.call("small__customer")) for _ in range(3)] == [None, None, "BUDGET_EXCEEDED"]
    await console.open("breaker")
    assert await console.table("accounts", "Budget of", "Breaker", "Used") == [
        ("small connector", "Open Closes in 14 min", "2 of 2"),
        ("shop connector", "Closed", "0 of 5,000"),
    ]
    assert await console.table("opened", "Budget of") == [("small connector",)]
    await console.press("Resume", "Resumed")
    assert code_of(await agent.call("small__customer")) is None


async def test_signing_out_and_in_with_a_token(console):
    await console.open("spend")
    await console.follow(console.page.get_by_role("button", name="Sign out"))
    await console.page.get_by_label("Token").fill(await console.running.token())
    await console.press("Sign in", "neither a token in force")
    await console.page.get_by_label("Token").fill(await console.running.token(is_admin=True))
    await console.follow(console.page.get_by_role("button", name="Sign in"))
    await expect(console.page.locator("h1")).to_have_text("Spend")
