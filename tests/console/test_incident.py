"""What the pages say during an incident, in Chromium, on a desktop and on a phone."""

import os
import signal

import pytest
import pytest_asyncio
from playwright.async_api import expect
from sqlalchemy import update

from swarmgate.storage.records.tables import audit_bodies
from tests.console.conftest import SHOP, in_browser
from tests.console.test_flags import look_up
from tests.support.gateway import code_of

pytestmark = in_browser("console-incident")
LONG = [f"nightly-reconciliation-of-the-european-warehouses-and-their-suppliers-worker-{end}" for end in "12"]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_console(open_console):
    console = await open_console({"shop": SHOP}, prices={"input": 0, "output": 0})
    running = console.running
    team = await running.token("team")
    await look_up(await running.wire(token=team, label=LONG[0]), "AB" * 6)
    for label in (LONG[1], "ann@shop.example", "bob@shop.example"):
        await (await running.wire(token=team, label=label)).call("shop__customer")
    halted = await running.wire(token=await running.token("halted"))
    await running.perform("halts/halt", token="halted")
    assert code_of(await halted.call("shop__refund")) == "HALTED"
    edit = update(audit_bodies).where(audit_bodies.c.arguments == '{"sku":"B"}').values(arguments="{}")
    await running.gateway.installation.records.write(lambda connection: connection.execute(edit))
    await running.perform("audit/verify")
    (child,) = (await running.perform("gateway/status"))["children"]
    os.kill(child["pid"], signal.SIGSTOP)
    yield console
    os.kill(child["pid"], signal.SIGCONT)


@pytest_asyncio.fixture(params=[1400, 375], ids=["desktop", "phone"], loop_scope="module")
async def page(console, request):
    await console.page.set_viewport_size({"width": request.param, "height": 900})
    yield console.page
    assert await console.page.evaluate("document.documentElement.scrollWidth") == request.param


async def test_mission_control_shows_a_loop_a_broken_chain_and_a_hung_connector(console, page):
    for seconds in (15, 6):
        await console.running.clock.skip(seconds)
    await console.open("")
    await expect(page.locator("#flagged")).to_contain_text(f"team / {LONG[0]}: shop__price 12 times")
    await expect(page.locator("#broken")).to_contain_text("does not match its stored arguments")
    await expect(page.locator("#health-shop .badge")).to_have_text("Down")
    await expect(page.locator("#health-shop span[title$=UTC]")).to_be_visible()


async def test_spend_at_no_cost_shows_each_tool_and_each_whole_label(console, page):
    await console.open("spend")
    await expect(page.locator("#chart .plot rect.result_tokens").first).to_be_visible()
    tools = dict(await console.table("tools", "Tool", "Calls"))
    assert tools == {"shop__price": "12", "shop__customer": "3", "shop__refund": "1"}
    agents = {name for (name,) in await console.table("agents", "Token / agent")}
    assert len(agents) == 5 and {f"team / {label}" for label in LONG} < agents
    cut = "all => all.filter(each => each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight + 1)"
    assert await page.locator("td .clip").evaluate_all(cut) == []


@pytest.mark.parametrize("period", ["10m", "30d"])
async def test_security_counts_the_last_hour_and_gives_the_key_of_its_export(console, page, period):
    await console.open(f"security?period={period}")
    await expect(page.locator("a.figure").first).to_contain_text("6 in the last hour")
    files = []
    for name in ("Export", "Save key"):
        async with page.expect_download() as download:
            await page.get_by_role("link", name=name, exact=True).click()
        files.append(await (await download.value).path())
    key = files[1].read_text()
    assert key.strip() == await page.locator("#public-key").inner_text()
    assert "Verified" in console.running.cli("audit", "verify", files[0], "--key", key).stdout
