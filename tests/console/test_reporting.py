"""The eight pages that report, in Chromium, over traffic whose numbers are known."""

import csv
import json

import pytest_asyncio
from playwright.async_api import expect

from swarmgate.console.pages import PAGES
from tests.console.conftest import SHOP, in_browser
from tests.console.shop import MARKUP
from tests.support.gateway import code_of

pytestmark = in_browser("console-reporting")
FORMULA = '=HYPERLINK("x")'
RULES = {"price": {"reads": ["price.{sku}"]}, "set_price": {"writes": ["price.{sku}"]}, "slow": {"price": 2}}
# Its address is refused before anything is dialled.
BUNDLE = "swarmgate.connector({tools: {get: {handler: async () => (await fetch('http://127.0.0.1:9/')).text()}}});"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_console(open_console, tmp_path_factory):
    (bundle := tmp_path_factory.mktemp("bundle") / "web.js").write_text(BUNDLE)
    console = await open_console(
        {
            "shop": SHOP | {"tools": RULES, "max_items": 5},
            "vault": SHOP | {"expose": "handoff"},
            "dead": SHOP | {"args": [*SHOP["args"], "--crash"]},
            "web": {"bundle": bundle},
        },
        limits={"session_idle": "1h", "handoff_idle": "1h"},
        traps={"decoys": {"dump_all": "Everything"}},
    )
    running = console.running
    looper = await running.wire(token=await running.token("looper", allow=["shop__*"], read_only=True))
    for _ in range(12):
        await looper.call("shop__price", {"sku": "A"})
    team = await running.token("team")
    one, two = await running.wire("legacy", team, "one"), await running.wire("modern", team, "two")
    for wire in (one, two):
        await wire.call("shop__price", {"sku": "A"})
    await two.call("shop__set_price", {"sku": "A"})
    assert code_of(await one.call("shop__set_price", {"sku": "A"})) == "STALE_STATE"
    for tool in ("customer", "customer", "customer", "rows", "slow", "broken", "broken", "price"):
        await two.call(f"shop__{tool}")
    assert code_of(await two.call("web__get")) == "EGRESS_DENIED"
    handle = (await two.call("gateway__handoff", {"specialist": "vault", "intent": MARKUP}))["structuredContent"]
    inner = {"handle": handle["handle"], "tool": "vault__price", "arguments": {"sku": MARKUP}}
    await two.call("gateway__call", inner, _meta={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    odd = await running.wire(token=await running.token(MARKUP), label=FORMULA)
    await odd.request("tools/call", {"name": f"@{MARKUP}"})
    assert code_of(await odd.call("dump_all")) == "HALTED"
    return console


async def assert_it_leads_to_as_many_calls(console, label):
    shown = int((await console.figures())[label])
    await console.follow(console.page.locator("a.figure", has_text=label))
    assert len(await console.rows("calls")) == shown


async def test_mission_control(console):
    console.running.gateway.memory.gauge = lambda: 0.42
    await console.running.gateway.memory.check()
    await console.open("")
    figures = await console.figures()
    assert figures.pop("Latency, p95").endswith(" ms")
    assert figures == {
        "Calls": "29",
        "Answered": "18",
        "Policy acted": "7",
        "Agent mistake": "2",
        "Upstream failure": "2",
    }
    rows = await console.table("activity", "Connector", "Tool", "Verb", "Token / agent", "Outcome")
    assert ("shop", "shop__set_price", "mutation", "team / one", "Policy acted stale state") in rows
    assert rows.count(("shop", "shop__customer", "query", "team / two", "Policy acted 2 masked")) == 3
    await expect(console.page.locator("#health-shop .badge")).to_have_text("Up")
    await expect(console.page.locator("#health-dead .badge")).to_have_text("Down")
    await expect(console.page.locator("#health-dead pre")).to_contain_text(f"cannot start: {MARKUP}")
    await expect(console.page.locator("#memory")).to_contain_text("42%")
    await assert_it_leads_to_as_many_calls(console, "Policy acted")


async def test_a_row_opens_its_trace_across_the_handoff(console):
    await console.open("")
    await console.follow(console.page.locator("#activity tr", has_text="vault__price").get_by_text("query"))
    names = [name for (name,) in await console.table("waterfall", "Call or event")]
    assert names == ["gateway__handoff", "handoff.open vault", "↳ vault__price"]
    assert json.loads(await console.page.locator("#bodies pre").inner_text()) == {"sku": MARKUP}


async def test_agents(console):
    await console.open("agents")
    assert list((await console.figures()).values()) == ["4", "1", "1", "1", "1"]
    assert (await console.table("agents", "Token / agent", "Status", "Calls", "Failed", "Conflicts", "Stale keys"))[
        :2
    ] == [
        ("looper", "Repeats a call 12 times: shop__price", "12", "0", "0", "price.A"),
        ("team / two", "Active", "13", "3", "0", "None"),
    ]
    assert await console.table("handoffs", "Token / agent", "Specialist", "Intent") == [("team / two", "vault", MARKUP)]
    assert await console.table("sessions", "Token", "Active") == [("team", "1 of 50")]
    await assert_it_leads_to_as_many_calls(console, "Conflicts")


async def test_traffic(console):
    await console.open("traffic")
    assert await console.table("connectors", "Connector", "Calls", "Answered", "Policy acted", "Failed") == [
        ("shop", "24", "16", "5", "3"),
        ("gateway", "3", "1", "1", "1"),
        ("vault", "1", "1", "0", "0"),
        ("web", "1", "0", "1", "0"),
    ]
    assert (await console.table("tools", "Tool", "Calls"))[:2] == [("shop__price", "15"), ("shop__customer", "3")]


async def test_tokens(console):
    await console.open("tokens")
    assert await console.table("tokens", "Name", "Status", "Tools used of granted", "Calls") == [
        (MARKUP, "Halted", "0 of 17", "2"),
        ("team", "Active", "8 of 17", "15"),
        ("looper", "Active", "1 of 5", "12"),
    ]
    assert "never" not in [row["Last used"] for row in await console.rows("tokens")]


async def test_spend(console):
    estimates = [each["estimate"] for each in console.running.records(event="call")]
    total = {name: sum(each.get(name, 0) for each in estimates) for name in (*estimates[0], "saved_tokens")}
    assert total["cost"] > 2 and total["saved_tokens"] > 1000
    await console.open("spend")
    assert await console.figures() == {
        "Estimated cost": f"${total['cost']:.2f}",
        "Tokens read": f"{total['result_tokens']:,}",
        "Tokens written": f"{total['argument_tokens']:,}",
        "Saved by sizing": f"{total['saved_tokens']:,}",
    }
    assert (await console.table("tools", "Tool", "Cost"))[0] == ("shop__slow", "$2.00")
    await console.follow(console.page.get_by_text("Saved by sizing"))
    assert await console.table("calls", "Tool") == [("shop__rows",)]


async def test_reliability(console):
    await console.open("reliability")
    assert await console.table("failing", "Tool", "Failures", "Rate") == [("shop__broken", "2", "100%")]
    slowest = max(
        (each for each in console.running.records(event="call") if each["sent"]),
        key=lambda each: each["latency_ms"]["call"],
    )
    (took,) = (
        each["latency_ms"]["call"] for each in console.running.records(event="call") if each["tool"] == "shop__slow"
    )
    assert ("shop__slow", f"{took:.0f} ms" if took < 1000 else f"{took / 1000:.2f} s") in await console.table(
        "slowest", "Tool", "p95"
    )
    await console.follow(console.page.get_by_text("The longest single call"))
    assert await console.table("calls", "Tool") == [(slowest["tool"],)]


async def test_failures(console):
    await console.open("failures")
    assert list((await console.figures()).values()) == ["4", "2", "2", "0"]
    assert await console.table("upstream", "Tool and cause", "Calls") == [("shop__broken The tool's own error", "2")]
    assert ("shop__price VALIDATION_ERROR", "1") in await console.table("agent", "Tool and cause", "Calls")
    assert len(await console.rows("policy")) == 3
    await console.follow(console.page.locator("#agent").get_by_text("(unknown)"))
    assert await console.table("calls", "Tool") == [(f"@{MARKUP}",)]
    await console.open("failures")
    await assert_it_leads_to_as_many_calls(console, "Failed calls")


async def test_security_with_verify_and_export(console):
    await console.open("security")
    assert list((await console.figures()).values()) == ["6", "1", "1", "Off"]
    assert await console.table("kinds", "Kind", "Masks") == [("email", "3"), ("phone", "3")]
    assert await console.table("connectors", "Connector", "Masks") == [("shop", "6")]
    assert await console.table("agents", "Agent", "Masks") == [("team / two", "6")]
    assert await console.table("egress", "Tool", "Refused") == [("web__get", "1")]
    assert await console.table("traps", "Token", "Trap") == [(MARKUP, "Decoy")]
    records = len(console.running.records())
    await console.press("Verify now", "done")
    await expect(console.page.locator("#chain dd").nth(1)).to_contain_text(f"Verified {records} records")
    async with console.page.expect_download() as download:
        await console.page.get_by_text("Export").click()
    verified = console.running.cli("audit", "verify", await (await download.value).path()).stdout
    assert f"Verified {records + 2} records" in verified


async def test_a_csv_export_holds_no_formula(console):
    await console.open("calls?outcome=agent")
    async with console.page.expect_download() as download:
        await console.page.get_by_text("Export CSV").click()
    with open(await (await download.value).path(), encoding="utf-8-sig", newline="") as file:
        rows = [(row["tool"], row["token_name"], row["agent"]) for row in csv.DictReader(file)]
    assert rows == [(f"'@{MARKUP}", MARKUP, f"'{FORMULA}"), ("shop__price", "team", "two")]


async def test_every_page_keeps_markup_as_text_and_fits_a_phone(console):
    await console.page.set_viewport_size({"width": 375, "height": 800})
    await console.running.perform("overrides/set", changes=[{"path": ["budget", "requests"], "value": 4000}])
    call = (await console.running.perform("reports/calls", outcome="agent"))["calls"][0]
    for path in (*(path for path in PAGES if path != "trace"), f"trace?id={call['id']}", f"calls?tool={MARKUP}"):
        await console.open(path)
        found = "[document.querySelectorAll('main img, main script').length, document.documentElement.scrollWidth]"
        assert await console.page.evaluate(found) == [0, 375], path
        if path == "connectors":
            await expect(console.page.locator("#tools tbody tr").last.locator("small")).to_have_text(MARKUP)
        if path in ("agents", "spend", "reliability", "protection", "breaker"):
            cut = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText)"
            assert await console.page.locator(".scroll").evaluate_all(cut) == [], path
    await console.page.set_viewport_size({"width": 1400, "height": 900})


async def test_it_works_by_keyboard(console):
    async def tab_to(selector):
        for _ in range(60):  # Each part of a date is a stop of its own.
            await console.page.keyboard.press("Tab")
            if await console.page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        raise AssertionError(f"Tab never reached {selector}")

    await console.open("")
    for selector, title in (("a[href=failures]", "Failures"), (".plot a", "Calls"), ("a.row", "Trace")):
        await tab_to(selector)
        async with console.page.expect_navigation():
            await console.page.keyboard.press("Enter")
        await expect(console.page.locator("h1")).to_have_text(title)
