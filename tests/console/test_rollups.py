"""The reports agree with the records, on SQLite and on PostgreSQL."""

import asyncio
import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from functools import partial
from itertools import count
from math import ceil
from types import SimpleNamespace

import pytest
from sqlalchemy import func, insert, select

from swarmgate.admin import OPERATIONS
from swarmgate.reports.calls import matched_by
from swarmgate.reports.indexer import ReportIndexer
from swarmgate.reports.periods import PERIODS, Window
from swarmgate.reports.rollups import Rollups
from swarmgate.storage.records import RecordsError
from swarmgate.storage.records.tables import audit_records, report_index, report_matches, report_rollups
from tests.console.conftest import SHOP
from tests.support.clock import SkippingClock, eventually


@pytest.fixture(params=["sqlite", "postgresql"])
def stores(request):
    return request.getfixturevalue("fleet") if request.param == "postgresql" else {}


async def plant(running, calls, first=1):
    """Old records, which a running clock could not have made. Their ids are clear of the gateway's own."""
    rows = [
        {"id": 10**6 + n, "chain": each["chain"], "seq": n, "payload": json.dumps(each, separators=(",", ":"))}
        | dict.fromkeys(("prev", "hash", "key", "sig"), "")
        for n, each in enumerate(calls, first)
    ]
    await running.gateway.installation.records.write(lambda connection: connection.execute(insert(audit_records), rows))


def call(time, agent="a", outcome="ok", took=1.0, tool="t"):
    fields = {"chain": "old", "time": time, "event": "call", "token": "t_1", "agent": agent, "tool": tool}
    return fields | {"verb": "query", "outcome": outcome, "sent": True, "latency_ms": {"call": took}}


async def report(running, name, /, **arguments):
    while (found := await running.perform(f"reports/{name}", **arguments)).get("behind"):
        pass
    return found


async def test_a_report_leaves_a_long_backlog_alone_while_calls_run(start, monkeypatch):
    monkeypatch.setattr("swarmgate.reports.indexer.BATCH", 5)
    running = await start({})
    await report(running, "overview")
    await plant(running, [call(running.clock.now(), "a", "ok", 1, "t") for _ in range(6)])
    indexer = running.gateway.indexer
    behind = await indexer.catch_up(busy=True)
    assert await indexer.catch_up(busy=True) == behind > 5
    assert await indexer.catch_up() < behind


async def test_every_period_counts_each_call_once_whoever_follows(start, stores, monkeypatch):
    monkeypatch.setattr("swarmgate.reports.indexer.BATCH", 150)
    running, chance = await start({}, **stores), random.Random(7)
    now = running.clock.now()
    times = sorted(now - chance.lognormvariate(9, 4) % (40 * 86400) for _ in range(400))
    outcomes, tools = ("ok", "ok", "policy", "agent", "upstream"), ("t", "100%?", "nul\0")
    calls = [call(at, "a", chance.choice(outcomes), chance.lognormvariate(3, 2), chance.choice(tools)) for at in times]
    await plant(running, calls)
    records = running.gateway.installation.records
    await asyncio.gather(*(ReportIndexer(records, running.clock).catch_up() for _ in range(3)))
    for period in PERIODS:
        found = await report(running, "overview", period=period)
        within = [each for each in calls if each["time"] >= found["since"]]
        assert Counter({name: found["totals"][f"{name}_calls"] for name in outcomes}) == Counter(
            each["outcome"] for each in within
        )
        took = sorted(each["latency_ms"]["call"] for each in within)
        assert 1 / 1.42 < found["totals"]["p95_ms"] / took[ceil(0.95 * len(took)) - 1] < 1.42
        step = max(found["series"], key=lambda each: each["agent_calls"])
        behind_it = await report(running, "calls", period=period, start=step["start"], outcome="agent", limit=5000)
        assert len(behind_it["calls"]) == step["agent_calls"] > 0
    paged, older = [], None
    while not paged or older:
        page = await report(running, "calls", period="30d", tool="100%?", before=older, limit=50)
        paged, older = paged + page["calls"], page["older"]
    assert [each["time"] for each in paged] == [each["time"] for each in within if each["tool"] == "100%?"][::-1]
    for name in (name.removeprefix("reports/") for name in OPERATIONS if name.startswith("reports/")):
        assert "now" in await report(running, name, **({"id": paged[0]["id"]} if name == "trace" else {}))


async def test_a_rate_far_above_an_agents_own_is_flagged(start):
    running = await start({})
    now = running.clock.now()
    usual = {"surging": 4, "always busy": 40, "new": 0}
    calls = [call(now - minute * 60, agent) for agent, rate in usual.items() for minute in (30, 20, 10) * rate]
    await plant(running, calls + [call(now, agent) for agent in usual for _ in range(40)])
    flags = {each["agent"]: each["flags"] for each in (await report(running, "agents"))["agents"]}
    assert flags == {"surging": [{"flag": "rate", "per_minute": 40, "usual": 4}], "always busy": [], "new": []}


async def kept(running):
    calls = select(func.count()).select_from(report_index).where(report_index.c.event.is_(None))
    sums = select(func.sum(report_rollups.c.calls)).where(report_rollups.c.facet == "tool")
    return await running.gateway.installation.records.read(lambda each: (each.scalar(calls), each.scalar(sums)))


async def test_upkeep_follows_unasked_and_drops_all_that_no_period_reaches(start, stores, monkeypatch):
    monkeypatch.setattr("swarmgate.reports.indexer.process_time", lambda: 0)  # an idle gateway
    monkeypatch.setattr("swarmgate.reports.indexer.BATCH", 2)
    running = await start({}, **stores)
    records, clock = running.gateway.installation.records, SkippingClock()
    token = (await running.perform("tokens/create", name="old"))["id"]
    await eventually(lambda: running.records(event="token.create"))
    every_facet = {"token": token, "masked": {"email": 1}, "rules": ["r"], "rules_unevaluated": ["r"]}
    await plant(running, [call(clock.now()) | every_facet] * 20)
    await ReportIndexer(records, clock).maintain()
    assert await kept(running) == (20, 20 * len(PERIODS))
    await clock.skip(31 * 86400)
    await ReportIndexer(records, clock).maintain()
    assert await kept(running) == (0, None)
    assert await records.read(lambda each: each.scalars(select(report_rollups.c.facet)).all()) == ["token"]
    assert await records.read(lambda each: each.execute(select(report_matches)).all()) == []
    assert (await report(running, "tokens"))["tokens"][0]["last_used"]


@pytest.mark.parametrize("mishap", ["overtaken", "failed", "committed but failed"])
async def test_a_run_that_is_cut_short_counts_each_call_once(start, stores, monkeypatch, mishap):
    monkeypatch.setattr("swarmgate.reports.indexer.process_time", lambda: 0)
    monkeypatch.setattr("swarmgate.reports.indexer._LOAD_SAMPLE", 0.001)
    monkeypatch.setattr("swarmgate.reports.indexer.BATCH", 2)
    monkeypatch.setattr("swarmgate.reports.indexer._RUN_RECORDS", 10**7)  # the planted ids begin far on
    running = await start({}, **stores)
    records, clock, cut = running.gateway.installation.records, running.clock, asyncio.Event()
    await plant(running, [call(clock.now()) | {"rules": ["r"]}] * 9)

    async def write(work):
        indexed, rolled_up = await kept(running)
        if cut.is_set() or not indexed or rolled_up:
            return await records.write(work)
        cut.set()
        if mishap == "overtaken":
            await ReportIndexer(records, clock).maintain()
            return await records.write(work)
        if mishap == "committed but failed":
            await records.write(work)
        raise RecordsError("It is away.")

    indexer = ReportIndexer(SimpleNamespace(read=records.read, write=write), clock)
    for _ in range(2):
        await indexer.maintain()
    assert cut.is_set() and await kept(running) == (9, 9 * len(PERIODS))
    found = await report(running, "rules", name="r")
    assert found["matches"] == {"r": 9} and len(found["calls"]) == 9


async def test_the_work_of_finding_a_rules_matches_does_not_grow_with_the_other_calls(start):
    running = await start({})
    now = running.clock.now()

    def steps(connection, rule):
        """Count the steps of SQLite's virtual machine, which takes several for each row that it reads."""
        counted, database = [], connection.connection.driver_connection
        database.set_progress_handler(lambda: counted.append(1), 1)
        found = matched_by(Rollups(connection, Window.of("24h", now)), rule, 20)
        database.set_progress_handler(None, 1)
        return len(found), len(counted)

    rare, common = call(now) | {"rules": ["rare", "common"]}, call(now) | {"rules": ["common"]}
    await plant(running, [rare, *[common, call(now)] * 300] * 4)
    await running.gateway.indexer.finish()
    for rule, matches in (("rare", 4), ("common", 20), (None, 20), ("never", 0)):
        found, work = await running.gateway.installation.records.read(partial(steps, rule=rule))
        assert found == matches and work < 300 + 50 * matches, (rule, work)


async def test_a_report_takes_in_one_batch_however_slow_the_database(start, monkeypatch):
    monkeypatch.setattr("swarmgate.reports.indexer._CATCH_UP_TIMEOUT", 0)
    running = await start({})
    await plant(running, [call(running.clock.now())] * 3)
    assert (await running.perform("reports/overview"))["totals"]["calls"] == 3


async def test_upkeep_gives_way_to_calls_but_not_for_ever(start, monkeypatch):
    looks, clock = count(), SkippingClock()
    monkeypatch.setattr("swarmgate.reports.indexer.process_time", lambda: next(looks))  # never idle
    monkeypatch.setattr("swarmgate.reports.indexer._LONG_LOAD_SAMPLE", 0.01)
    running = await start({})
    await plant(running, [call(clock.now())])
    upkeep = asyncio.ensure_future(ReportIndexer(running.gateway.installation.records, clock).maintain())
    await eventually(lambda: next(looks) > 20)
    assert await kept(running) == (0, None)
    await clock.skip(61)
    await asyncio.wait_for(upkeep, 20)
    assert await kept(running) == (1, len(PERIODS))


async def test_a_token_has_only_so_many_labels_in_a_day_whoever_follows(start, stores, monkeypatch):
    monkeypatch.setattr("swarmgate.reports.indexer.MAX_LABELS", 10)
    running = await start({}, **stores)
    records, then = running.gateway.installation.records, running.clock.now() - 1
    followers, planted = [ReportIndexer(records, running.clock) for _ in range(2)], 1
    for turn, labels in ((0, range(3)), (0, range(6)), (1, range(6, 10)), (0, range(14, 7, -1))):
        await plant(running, [call(then, f"a{each}") for each in labels], planted)
        planted += len(labels)
        while await followers[turn].catch_up():
            pass
    await plant(running, [call(then, "fresh") | {"token": "t_2"}], planted)
    assert (await report(running, "agents"))["active"] == 12
    others = await report(running, "calls", token="t_1", agent="(others)")
    assert {each["agent"] for each in others["calls"]} == {f"a{each}" for each in range(10, 15)}


async def test_names_that_a_caller_makes_up_add_no_groups(start):
    running = await start({"shop": SHOP, "vault": SHOP | {"expose": "handoff"}})
    wire = await running.wire()
    handle = (await wire.call("gateway__handoff", {"specialist": "vault", "intent": "Look"}))["structuredContent"]
    for name in ("made_up", "shop__made_up", "vault__made_up", "gateway__made_up"):
        await wire.request("tools/call", {"name": name})
        await wire.request("prompts/get", {"name": name})
        await wire.request("resources/read", {"uri": f"shop://{name}"})
        await wire.call("gateway__call", {"handle": handle["handle"], "tool": name})
        await wire.call("gateway__handoff", {"specialist": name, "intent": "Look"})
    found = await report(running, "traffic")
    assert found["totals"]["calls"] == len(running.records(event="call")) > 12
    assert "made_up" not in json.dumps(found)


async def test_a_damaged_record_stops_no_report_and_verify_names_it(start):
    running = await start({"shop": SHOP})
    wire = await running.wire()
    for _ in range(3):
        await wire.call("shop__customer")
    with closing(sqlite3.connect(running.folder / ".swarmgate/records.db")) as database, database:
        database.execute("UPDATE audit_records SET payload = '{' WHERE chain = 'shop' AND seq = 2")
    assert (await report(running, "overview"))["totals"]["calls"] == 2
    await running.perform("audit/verify")
    verdict = (await report(running, "security"))["verified"]
    assert not verdict["sound"] and "shop" in verdict["problem"]
