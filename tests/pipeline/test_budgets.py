import asyncio
from collections import Counter

import pytest
from aiohttp import web

from swarmgate.config.policy import Budget
from tests.support.clock import SkippingClock
from tests.support.gateway import code_of, text_of

OVER = "BUDGET_EXCEEDED"


async def codes(wire, calls, name="up__read"):
    return [code_of(await wire.call(name)) for _ in range(calls)]


async def test_exactly_the_budget_passes_under_concurrency(start, up, era):
    running = await start({"up": up.config}, budget={"requests": 25})
    wires = [await running.wire(era) for _ in range(3)]
    results = await asyncio.gather(*(wire.call(name) for wire in wires for name in ["up__read", "up__write"] * 10))
    assert Counter(map(code_of, results)) == {None: 25, OVER: 35} and len(up.calls) == 25
    assert len(running.records("gateway", "breaker.open")) == 1
    told = text_of(await wires[0].call("up__read"))
    assert "25 calls in 5m" in told and "15 more minute" in told and "Do not retry" in told


async def test_the_window_slides(start, up):
    running = await start({"up": up.config}, budget={"requests": 4, "window": "10m"})
    wire = await running.wire()
    assert await codes(wire, 1) == [None]
    await running.clock.skip(400)
    assert await codes(wire, 3) == [None] * 3
    await running.clock.skip(201)  # a fixed window would now allow four
    assert await codes(wire, 2) == [None, OVER]


async def test_the_breaker_outlasts_the_window_and_retries_do_not_prolong_it(start, up):
    running = await start({"up": up.config}, budget={"requests": 2, "window": "1m", "cooldown": "10m"})
    wire = await running.wire()
    assert await codes(wire, 3) == [None, None, OVER]
    await running.clock.skip(540)
    assert await codes(wire, 3) == [OVER] * 3
    await running.clock.skip(61)
    assert await codes(wire, 3) == [None, None, OVER]


async def test_a_short_cooldown_does_not_refill_a_long_window(start, up):
    running = await start({"up": up.config}, budget={"requests": 1, "window": "1h", "cooldown": "1m"})
    wire = await running.wire()
    await wire.call("up__read")
    assert "60 more minute" in text_of(await wire.call("up__read"))
    await running.clock.skip(3500)
    assert await codes(wire, 1) == [OVER]
    await running.clock.skip(101)
    assert await codes(wire, 2) == [None, OVER]


async def test_connector_token_and_total_budgets_are_apart(start, up):
    connectors = {"up": up.config, "small": up.config | {"budget": {"requests": 1}}}
    running = await start(connectors, budget={"per_token": {"requests": 4}, "total": {"requests": 5}})
    alice, bob = await running.wire(token=await running.token("alice")), await running.wire()
    assert await codes(alice, 2, "small__read") == [None, OVER]
    assert await codes(alice, 2) == [None, None]
    assert "Your token has used" in text_of(await alice.call("up__read"))
    assert await codes(bob, 2) == [None, None]
    assert "The gateway has used" in text_of(await bob.call("up__read"))
    assert await running.perform("budgets/reset", connector="small") == {"reopened": ["connector:small"]}
    assert len((await running.perform("budgets/reset", token="alice"))["reopened"]) == 1
    assert await running.perform("budgets/reset", token="anonymous") == {"reopened": []}
    assert await running.perform("budgets/reset") == {"reopened": ["total"]}
    assert await codes(alice, 1, "small__read") == [None]


async def test_refused_calls_count_against_the_token_alone(start, up):
    running = await start({"up": up.config}, budget={"requests": 2, "per_token": {"requests": 3}})
    looping = await running.wire(token=await running.token(read_only=True))
    assert await codes(looping, 5, "up__write") == ["FORBIDDEN"] * 3 + [OVER] * 2
    assert await codes(await running.wire(), 2) == [None, None]


async def test_a_call_that_the_upstream_turned_away_is_given_back(start, up):
    wire = await (await start({"up": up.config}, budget={"requests": 1})).wire()
    up.answer = lambda request: web.Response(status=401)
    assert await codes(wire, 2) == ["UPSTREAM_UNAVAILABLE"] * 2
    up.answer = None
    assert await codes(wire, 2) == [None, OVER]


async def test_the_breaker_and_its_reset_survive_a_restart(project, up):
    folder = project({"up": up.config}, budget={"requests": 1})
    async with folder.run() as running:
        token = await running.token()
        assert await codes(await running.wire(token=token), 2) == [None, OVER]
    async with folder.run() as running:
        assert await codes(await running.wire(token=token), 1) == [OVER]
    assert "connector:up" in (await asyncio.to_thread(folder.cli, "budget", "reset")).stderr
    async with folder.run() as running:
        wire = await running.wire(token=token)
        assert await codes(wire, 2) == [None, OVER]
        await asyncio.to_thread(folder.cli, "budget", "reset", "--connector", "up")
        assert await codes(wire, 1) == [None]


@pytest.fixture
def small_default(monkeypatch):
    """The default budget, at a fiftieth of its size."""
    over = Budget.over
    monkeypatch.setattr(
        Budget,
        "over",
        lambda *both: (
            budget.model_copy(update={"requests": 100}) if (budget := over(*both)).requests == 5000 else budget
        ),
    )


async def test_a_loop_uses_up_only_its_own_share_of_the_default_budget(project, up, stores, small_default):
    folder = project({"up": up.config, "other": up.config}, **stores)
    async with folder.run() as running:
        token, quiet = await running.token("looping"), await running.wire(token=await running.token("quiet"))
        looping = await running.wire(token=token)
        results = await asyncio.gather(*(looping.call("up__read") for _ in range(110)))
        assert Counter(map(code_of, results)) == {None: 80, OVER: 30}
        assert "Your token has used its share of the connector up's" in text_of(await looping.call("up__read"))
        assert await codes(quiet, 15) == [None] * 15 and await codes(looping, 1, "other__read") == [None]
        blocked = (await running.perform("reports/breaker"))["accounts"][0]
        assert (blocked["name"], blocked["used"], bool(blocked["open_until"])) == ("looping on up", 80, True)
    async with folder.run() as running:
        looping = await running.wire(token=token)
        assert await codes(looping, 1) == [OVER] and await codes(await running.wire(), 1) == [None]
        assert (await running.perform("budgets/reset", token="looping"))["reopened"] == [
            f"connector:up/{blocked['subject']}"
        ]
        assert (await codes(looping, 81)).count(None) > 60
        assert len((await running.perform("budgets/reset", connector="up"))["reopened"]) == 1
    async with folder.run() as running:
        assert await codes(await running.wire(token=token), 1) == [None]


@pytest.mark.parametrize(
    ("top", "own", "passed"), [({}, {"requests": 100}, 100), ({"window": "5m"}, {}, 100), ({"cooldown": "1h"}, {}, 80)]
)
async def test_a_written_budget_means_what_it_says(start, up, small_default, top, own, passed):
    running = await start({"up": up.config | {"budget": own}}, budget=top)
    wire = await running.wire()
    results = await asyncio.gather(*(wire.call("up__read") for _ in range(101)))
    assert [code_of(each) for each in results].count(None) == passed
    assert await codes(await running.wire(), 1) == [OVER if passed == 100 else None]


async def test_a_call_with_the_clock_a_day_ahead_blocks_nothing(start, up, stores):
    running = await start({"up": up.config}, budget={"requests": 3, "window": "1m"}, **stores)
    wire = await running.wire()
    running.clock.skipped += 86400
    assert await codes(wire, 1) == [None]
    running.clock.skipped -= 86400
    assert await codes(wire, 2) == [None] * 2
    running.clock.skipped += 61
    assert await codes(wire, 3) == [None] * 3
    assert "about 15 more minute" in text_of(await wire.call("up__read"))


async def test_a_breaker_stored_with_the_clock_a_day_ahead_lasts_one_cooldown(project, up, stores):
    folder, clock = project({"up": up.config}, budget={"requests": 1}, **stores), SkippingClock()
    clock.skipped = 86400
    async with folder.run(clock) as running:
        token = await running.token()
        assert await codes(await running.wire(token=token), 2) == [None, OVER]
    for clock.skipped, expected in ((0, OVER), (901, None)):
        async with folder.run(clock) as running:
            assert await codes(await running.wire(token=token), 1) == [expected]


async def test_a_restart_keeps_a_breaker_for_an_overridden_cooldown(project, up):
    folder = project({"up": up.config}, budget={"requests": 1})
    async with folder.run() as running:
        await running.perform("overrides/set", changes=[{"path": ["budget", "cooldown"], "value": "2h"}])
        assert await codes(await running.wire(token=await running.token("first")), 2) == [None, OVER]
    async with folder.run() as running:
        assert "about 120 more minute" in text_of(await (await running.wire()).call("up__read"))


async def test_a_restart_keeps_each_count_until_its_window_or_a_reset_ends_it(project, up):
    day, clock = {"requests": 4, "window": "24h"}, SkippingClock()
    connectors = {"up": up.config | {"budget": day}, "other": up.config | {"budget": day}, "brief": up.config}
    folder = project(connectors, budget={"per_token": day | {"requests": 50}, "total": day | {"requests": 50}})

    async def used(running):
        accounts = (await running.perform("reports/breaker"))["accounts"]
        return {each["name"]: each["used"] for each in accounts if each["used"]}

    async with folder.run(clock) as running:
        wire = await running.wire(token=await running.token("agent", read_only=True))
        await codes(wire, 1)
        await clock.skip(20 * 3600)
        await codes(wire, 2, "other__read")
        await running.perform("budgets/reset", connector="other")
        for name in ("up__read", "up__read", "other__read", "brief__read", "up__write"):
            await wire.call(name)
        before = await used(running)
        assert sorted(before.values()) == [1, 1, 3, 7, 8]
    async with folder.run(clock) as running:
        assert await used(running) == before
    await clock.skip(5 * 3600)
    async with folder.run(clock) as running:
        assert sorted((await used(running)).values()) == [1, 2, 6, 7]
        assert await codes(await running.wire(token=wire.token), 3) == [None, None, OVER]
        await running.perform("budgets/reset")
    async with folder.run(clock) as running:
        assert await used(running) == {}
