"""The reports agree with the records, on SQLite and on PostgreSQL."""

import asyncio
import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from math import ceil

import pytest
from sqlalchemy import func, insert, select

from swarmgate.admin import ACTS
from swarmgate.reports.follower import Follower
from swarmgate.reports.periods import PERIODS
from swarmgate.stores.records.tables import audit_records, report_index, report_rollups
from tests.console.conftest import SHOP


@pytest.fixture(params=["sqlite", "postgresql"])
def stores(request):
    return request.getfixturevalue("fleet") if request.param == "postgresql" else {}


async def plant(running, calls):
    """Old records, which a running clock could not have made. Their ids are clear of the gateway's own."""
    rows = [
        {"id": 10**6 + n, "chain": each["chain"], "seq": n, "payload": json.dumps(each, separators=(",", ":"))}
        | dict.fromkeys(("prev", "hash", "key", "sig"), "")
        for n, each in enumerate(calls, 1)
    ]
    await running.gateway.installation.records.write(lambda connection: connection.execute(insert(audit_records), rows))


def call(time, agent="a", outcome="ok", took=1.0, tool="t"):
    fields = {"chain": "old", "time": time, "event": "call", "token": "t_1", "agent": agent, "tool": tool}
    return fields | {"verb": "query", "outcome": outcome, "sent": True, "latency_ms": {"call": took}}


async def report(running, name, **arguments):
    while (found := await running.act(f"reports/{name}", **arguments)).get("behind"):
        pass
    return found


async def test_every_period_counts_each_call_once_whoever_follows(start, stores):
    running, chance = await start({}, **stores), random.Random(7)
    now = running.clock.now()
    times = sorted(now - chance.lognormvariate(9, 4) % (40 * 86400) for _ in range(3000))
    outcomes, tools = ("ok", "ok", "policy", "agent", "upstream"), ("t", "100%?", "nul\0")
    calls = [call(at, "a", chance.choice(outcomes), chance.lognormvariate(3, 2), chance.choice(tools)) for at in times]
    await plant(running, calls)
    records = running.gateway.installation.records
    await asyncio.gather(*(Follower(records, running.clock).catch_up() for _ in range(3)))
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
        page = await report(running, "calls", period="30d", tool="100%?", before=older, limit=400)
        paged, older = paged + page["calls"], page["older"]
    assert [each["time"] for each in paged] == [each["time"] for each in within if each["tool"] == "100%?"][::-1]
    for name in (name.removeprefix("reports/") for name in ACTS if name.startswith("reports/")):
        assert "now" in await report(running, name, **({"id": paged[0]["id"]} if name == "trace" else {}))


async def test_a_rate_far_above_an_agents_own_is_flagged(start):
    running = await start({})
    now = running.clock.now()
    usual = {"surging": 4, "always busy": 40, "new": 0}
    calls = [call(now - minute * 60, agent) for agent, rate in usual.items() for minute in (30, 20, 10) * rate]
    await plant(running, calls + [call(now, agent) for agent in usual for _ in range(40)])
    flags = {each["agent"]: each["flags"] for each in (await report(running, "agents"))["agents"]}
    assert flags == {"surging": [{"flag": "rate", "per_minute": 40, "usual": 4}], "always busy": [], "new": []}


async def test_upkeep_follows_unasked_and_drops_what_no_period_reaches(start, monkeypatch):
    monkeypatch.setattr("swarmgate.reports.follower.process_time", lambda: 0)  # an idle gateway
    running = await start({"shop": SHOP})
    wire, gateway = await running.wire(), running.gateway

    async def kept():
        await gateway.follower.upkeep()
        calls = select(func.count()).select_from(report_index).where(report_index.c.event.is_(None))
        sums = select(func.sum(report_rollups.c.calls)).where(report_rollups.c.facet == "tool")
        return await gateway.installation.records.read(lambda each: (each.scalar(calls), each.scalar(sums)))

    await wire.call("shop__customer")
    assert await kept() == (1, len(PERIODS))
    await running.clock.skip(31 * 86400)
    await running.token("later")
    assert await kept() == (0, None)
    assert [each["last_used"] is None for each in (await report(running, "tokens"))["tokens"]] == [True, False]


async def test_a_damaged_record_stops_no_report_and_verify_names_it(start):
    running = await start({"shop": SHOP})
    wire = await running.wire()
    for _ in range(3):
        await wire.call("shop__customer")
    with closing(sqlite3.connect(running.folder / ".swarmgate/records.db")) as database, database:
        database.execute("UPDATE audit_records SET payload = '{' WHERE chain = 'shop' AND seq = 2")
    assert (await report(running, "overview"))["totals"]["calls"] == 2
    await running.act("audit/verify")
    verdict = (await report(running, "security"))["verified"]
    assert not verdict["sound"] and "shop" in verdict["problem"]
