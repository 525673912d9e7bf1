"""The two settings, and a replica as its clients see it."""

import asyncio
import sys

import pytest
import trustme

from swarmgate.admin.fleet_check import check_redis
from swarmgate.config.limits import Limits
from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script
from tests.pipeline.upstream import READS, Upstream, tool
from tests.storage.live.things import account
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of, write_config
from tests.support.ports import free_port
from tests.support.stores import PASSWORD

A = {"id": "a"}
BOTH = {"redis": f"redis://:{PASSWORD}@cache:6379/2", "database": f"postgresql://me:{PASSWORD}@db/gate"}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"redis": BOTH["redis"]}, "needs both redis and database"),
        ({"database": BOTH["database"]}, "needs both redis and database"),
        (BOTH | {"redis": BOTH["database"]}, "must be redis://"),
        (BOTH | {"redis": f"redis://:{PASSWORD}/x@cache"}, "%2F"),
        (BOTH | {"redis": f"redis://:{PASSWORD}@cache/first"}, "NUMBER"),
        (BOTH | {"redis": f"{BOTH['redis']}/1"}, "NUMBER"),
        (BOTH | {"redis": f"{BOTH['redis']}?decode_responses=true"}, "takes no options"),
        (BOTH | {"redis": f"{BOTH['redis']}?ssl_ca_certs=ca.pem"}, "with rediss://"),
        (BOTH | {"redis": f"redis://me:123?{PASSWORD}@cache"}, "%3F"),
        (BOTH | {"database": f"postgresql://me:123?{PASSWORD}@db/gate"}, "%3F"),
        (BOTH | {"redis": 6379}, "must be redis://"),
        (BOTH | {"database": f"mysql://me:{PASSWORD}@db/gate"}, "must be postgresql://"),
    ],
)
def test_a_mistake_is_named_and_no_password_is(tmp_path, settings, said):
    with pytest.raises(SwarmgateError, match=said) as caught:
        load_config(write_config(tmp_path, {}, **settings))
    assert PASSWORD not in str(caught.value)


def test_the_settings_come_from_the_environment_and_are_not_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHE", f" REDIS{BOTH['redis'][5:]}\n")
    config = load_config(write_config(tmp_path, {}, **BOTH | {"redis": "${env:CACHE}"}))
    assert config.redis.get_secret_value() == BOTH["redis"] and PASSWORD not in repr(config)


async def test_a_missing_extra_is_named(start, fleet, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SwarmgateError, match=r"need psycopg. Run: pip --python .+ install 'swarmgate\[fleet\]'"):
        await start({}, **fleet)


@pytest.fixture
async def running(start, stack, fleet):
    up = Upstream()
    up.tools.append(tool("plain", **READS))
    await stack.enter_async_context(up.serving())
    keys = {"read": {"reads": ["item.{id}"]}, "write": {"writes": ["item.{id}"]}}
    running = await start({"up": up.config | {"tools": keys}}, limits={"replica_lease": "1h"}, **fleet)
    running.up, running.link = up, running.gateway.installation.redis
    await eventually(lambda: running.link.subscribed)
    return running


async def test_an_unguarded_query_costs_live_state_one_round_trip_and_still_brings_notices(running, era, monkeypatch):
    x, y = await running.wire(era), await running.wire(era)
    for wire in (x, y):
        await wire.call("up__read", A)
    await x.call("up__plain")
    trips, exchange = [], running.link._exchange

    async def counted(batch, by_hash):
        trips.append({each.operation for each in batch})
        return await exchange(batch, by_hash)

    monkeypatch.setattr(running.link, "_exchange", counted)
    for _ in range(10):
        assert len((await x.call("up__plain"))["content"]) == 1
    assert sum("spend" in trip for trip in trips) == 10 and not any("take_notices" in trip for trip in trips)
    assert not [trip for trip in trips if trip and trip <= {"use", "has_notices"}]
    await y.call("up__write", A)
    assert 'domains="item.a"' in (await x.call("up__plain"))["content"][-1]["text"]


async def test_upkeep_asked_for_during_a_round_trip_waits_for_the_next(replica, monkeypatch):
    monkeypatch.setattr("swarmgate.storage.redis.link._LINGER_SECONDS", 3600)
    live, link = await replica()
    await live.budgets.spend([account(9)])
    before, spending = link.round_trips, asyncio.ensure_future(live.budgets.spend([account(9)]))
    while link.round_trips == before:
        await asyncio.sleep(0)
    link.run(Script("swarmgate.guards.budgets", "budgets"), "sweep", urgent=False)
    await spending
    await live.budgets.spend([account(9)])
    assert link.round_trips == before + 2


async def test_while_redis_is_down_queries_go_on_and_guarded_writes_are_refused(running, era, redis_server, caplog):
    async def readiness():
        async with running.http.get(f"{running.url}/readyz") as response:
            return response.status, (await response.json())["redis"]

    wire = await running.wire(era)
    await wire.call("up__read", A)
    redis_server.kill()
    assert [text_of(await wire.call(name, A)) for name in ("up__plain", "up__read")] == ["done", "done"]
    assert "up__plain" in await wire.tools()
    refused = await wire.call("up__write", A)
    assert code_of(refused) == "SERVER_BUSY" and "Redis" in text_of(refused) and len(running.up.calls) == 3
    with pytest.raises(AssertionError, match="cannot reach its shared store"):
        await running.wire("legacy", token=wire.token)
    assert await readiness() == (200, "unavailable")
    assert "counts budgets alone" in caplog.text and PASSWORD not in caplog.text
    redis_server.start()
    await eventually(lambda: not running.link.failure)
    assert code_of(await wire.call("up__write", A)) == "STALE_STATE" and await readiness() == (200, "ok")


async def test_a_write_is_not_sent_once_its_lease_may_have_run_out(running, monkeypatch):
    state, wire = running.gateway.guards[SharedStateGuard].store, await running.wire()

    async def hold_and_stall(write, waiting, hold=state.hold):
        held = await hold(write, waiting)
        running.clock.skipped += 3600
        return held

    await wire.call("up__read", A)
    monkeypatch.setattr(state, "hold", hold_and_stall)
    assert "lost this call's holds" in text_of(await wire.call("up__write", A)) and len(running.up.calls) == 1


async def test_redis_over_tls_needs_trust_both_ways(redis_url, redis_server, tmp_path, clock, stack):
    authority, (ca, own), port = trustme.CA(), (tmp_path / "ca.pem", tmp_path / "own.pem"), free_port()
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    for setting in ("tls-ca-cert-file", ca, "tls-cert-file", own, "tls-key-file", own), ("tls-port", port):
        redis_server.client.config_set(*map(str, setting))
    stack.callback(redis_server.client.config_set, "tls-port", 0)

    async def errors(options):
        address = {"redis": f"rediss://:{PASSWORD}@127.0.0.1:{port}?{options}"}
        link = RedisLink(load_config(write_config(tmp_path, {}, **BOTH | address)).redis, clock, Limits())
        stack.push_async_callback(link.close)
        return (await check_redis(link, Limits()))[0]

    trusting, known = f"ssl_ca_certs={ca}", f"ssl_certfile={own}&ssl_keyfile={own}"
    assert await errors(f"{trusting}&{known}") == []
    assert "certificate verify failed" in (await errors(known))[0] and await errors(trusting)
