"""A control acts on what the person was looking at, or not at all. Each test runs on a desktop and on a phone."""

import asyncio
from dataclasses import replace

import pytest_asyncio
from playwright.async_api import expect

from swarmgate.audit.ledger import AuditUnavailable, Ledger
from swarmgate.console.pages import PAGES
from tests.console.conftest import SHOP, in_browser
from tests.support.gateway import code_of

pytestmark = in_browser("console-stale-pages")
HIDDEN = ["connectors", "shop", "tools", "rows", "hidden"]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_console(open_console):
    shop = SHOP | {"tools": {"refund": {"approve": True}}}
    return await open_console({"shop": shop}, limits={"approval_wait": "1ms"})


@pytest_asyncio.fixture(loop_scope="module", params=[(1400, 900), (390, 844)], ids=["desktop", "phone"])
async def page(console, request, monkeypatch):
    """The page refreshes only when a test asks, through `refresh`."""
    for path in ("connectors", "breaker", "tokens"):
        monkeypatch.setitem(PAGES, path, replace(PAGES[path], refresh=1000))
    await console.page.set_viewport_size(dict(zip(("width", "height"), request.param, strict=True)))
    yield console.page
    await console.page.unroute_all(behavior="ignoreErrors")
    for each in await console.running.perform("overrides/list"):
        await console.running.perform("overrides/revert", path=each["path"])
    for each in await console.running.perform("approvals/list"):
        await console.running.perform("approvals/deny", id=each["id"])


async def refresh(page):
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.locator("#live")).to_have_text("Live")


async def ask(console, *payees):
    """Leave a request for each payee, and return their ids."""
    agent = await console.running.wire()
    for payee in payees:
        assert code_of(await agent.call("shop__refund", {"to": payee})) == "APPROVAL_REQUIRED"
    return [each["id"] for each in await console.running.perform("approvals/list")][-len(payees) :]


async def states(console, ids):
    found = {each["id"]: each["state"] for each in await console.running.perform("approvals/list")}
    return [found[id] for id in ids]


async def override(console, path, value):
    await console.running.perform("overrides/set", changes=[{"path": path, "value": value}])


async def test_a_double_click_approves_one_request(console, page):
    ids = await ask(console, "first", "second")
    await console.open("connectors")
    await page.locator(f"#approval-{ids[0]} .primary").hover()
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.locator(f"#approval-{ids[0]}")).to_have_count(0)
    await page.locator(f"#approval-{ids[1]} .primary").hover()
    await expect(page.locator(f"#approval-{ids[1]} .primary")).to_be_enabled()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await refresh(page)
    assert await states(console, ids) == ["approved", "pending"]
    await console.press("Take back", "taken back")
    assert await states(console, ids) == ["denied", "pending"]


async def test_a_request_that_a_refresh_slides_under_the_pointer_takes_no_click(console, page):
    ids = await ask(console, "first", "second")
    await console.open("connectors")
    await page.locator(f"#approval-{ids[0]} .primary").hover()
    await console.running.perform("approvals/deny", id=ids[0])
    await page.evaluate("""() => {
        // This holds back the timer that would enable the button, however slow the machine is.
        const later = setTimeout;
        window.setTimeout = (work, wait) => later(work, wait === 1000 ? 60000 : wait);
    }""")
    await refresh(page)
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.locator("#toast")).to_contain_text("the click did nothing")
    assert await states(console, ids) == ["denied", "pending"]


async def test_an_approver_sees_every_character_and_every_line(console, page):
    (id,) = await ask(console, ["acct-\u202e4321\u200b\U000e0041\u3164 Zoë 東京", *map(str, range(40)), "last"])
    await console.open("connectors")
    shown = page.locator(f"#approval-{id} pre")
    assert r"acct-\u202e4321\u200b\U000e0041\u3164 Zoë 東京" in await shown.inner_text()
    assert await shown.evaluate("pre => pre.scrollHeight === pre.clientHeight && pre.scrollWidth === pre.clientWidth")
    await page.locator("#try select").select_option(label="broken")
    await override(console, [*HIDDEN[:3], "broken", "hidden"], True)
    await refresh(page)
    await expect(page.locator("#try select")).to_have_value("")  # It must not fall to another tool.


async def test_a_stale_page_cannot_overturn_a_denial(console, page):
    (id,) = await ask(console, "first")
    await console.open("connectors")
    await console.running.perform("approvals/deny", id=id, reason="wrong payee")
    await console.press("Approve", f"Nothing was changed. The request {id} was denied by cli (wrong payee)")
    assert await states(console, [id]) == ["denied"]
    assert (await console.table("decisions", "Decision", "By"))[0] == ("Denied", "cli")


async def test_a_second_tab_cannot_drop_a_masking_key(console, page):
    await console.open("protection")
    await override(console, ["mask", "keys"], ["salary\u200b"])
    await page.get_by_label("Also mask these keys").fill("tier")
    await page.get_by_label("Keep these keys visible").fill("phone")
    await console.press("Save", r'from [] to ["salary\u200b"]. You asked for ["tier"]', "#rules")
    await expect(page.get_by_label("Also mask these keys")).to_have_value("salary\u200b")
    await page.get_by_label("Also mask these keys").fill("salary\u200b, tier")
    await console.press("Save", "in force", "#rules")
    mask = (await console.running.perform("reports/protection"))["mask"]
    assert (mask["keys"], mask["keep"]) == (["salary\u200b", "tier"], ["phone"])


async def test_a_refresh_does_not_hide_a_change_from_someone_who_is_typing(console, page):
    await console.open("breaker")
    await page.get_by_label("Calls for shop").fill("9" * 20)
    await console.press("Save", "Nothing was changed. connectors.shop.budget.requests: must be at most")
    await page.get_by_label("Calls for shop").fill("700")
    await override(console, ["connectors", "shop", "budget", "requests"], 800)
    await refresh(page)
    await console.press("Save", "from 5000 to 800")
    await override(console, ["connectors", "shop", "budget", "requests"], 900)
    await console.press("Revert", "since you looked, to 900")


async def test_resume_does_not_lift_a_newer_halt(console, page):
    await console.running.token(name := f"agent-{page.viewport_size['width']}")
    for path, target in (("connectors", {"connector": "shop"}), ("tokens", {"token": name})):
        await console.running.perform("halts/halt", **target)
        await console.open(path)
        await console.running.perform("halts/halt", **target, reason="it leaks")
        await console.press("Resume", "halted again since you looked, by cli (it leaks)")
        await console.press("Resume", "Resumed")
    assert await console.running.perform("halts/list") == []


async def test_after_back_a_switch_shows_what_is_in_force(console, page):
    await console.open("connectors")
    await console.done(page.get_by_label("Hide rows").click(), "in force")
    await console.open("cost")
    await console.running.perform("overrides/revert", path=HIDDEN)
    await page.go_back()
    await refresh(page)
    await expect(page.get_by_label("Hide rows")).not_to_be_checked()
    assert await console.running.perform("overrides/list") == []


async def test_a_lost_answer_is_not_called_a_failure_nor_a_lost_refresh(console, page):
    async def lose_answer(route):
        await route.fetch()
        await route.abort()

    await console.open("connectors")
    await page.route("**/api/overrides/set", lose_answer, times=1)
    await console.done(page.get_by_label("Hide rows").click(), "It is not known whether the change was made.")
    await expect(page.get_by_label("Hide rows")).to_be_checked()
    await page.locator("#toast").click()
    await page.route("**/console/connectors", lambda route: route.abort())
    await console.done(page.get_by_label("Hide rows").click(), "Saved, and in force. The page could not be updated")
    await expect(page.get_by_label("Hide rows")).not_to_be_checked()
    await expect(page.locator("#live")).to_have_text("Offline")


async def test_the_badge_is_not_live_while_the_gateway_does_not_answer(console, monkeypatch):
    monkeypatch.setitem(PAGES, "spend", replace(PAGES["spend"], refresh=0.2))
    await console.open("spend")
    thawed = asyncio.Event()

    async def freeze(route):
        await thawed.wait()
        await route.continue_()

    await console.page.route("**/console/spend", freeze, times=1)
    await expect(console.page.locator("#live")).to_have_text("No answer")
    thawed.set()
    await expect(console.page.locator("#live")).to_have_text("Live")


async def test_a_halt_that_cannot_be_recorded_is_said_to_be_in_force(console, page, monkeypatch):
    def fail(ledger, entry):
        raise AuditUnavailable("The disk is full.")

    await console.running.perform("halts/halt", connector="shop", reason="it leaks")
    assert (await console.running.perform("halts/halt", connector="shop"))["reason"] == "it leaks"
    await console.running.perform("halts/resume", connector="shop")
    await console.open("connectors")
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "append", fail)
        await console.press("Halt shop", "The halt is in force, but it was not recorded.")
        await console.press("Resume", "It is not known whether the change was made. The disk is full.")
    await console.press("Resume", "Resumed")
