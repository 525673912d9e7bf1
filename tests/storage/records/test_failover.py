"""Whole gateways on a Redis whose standby lags, dies or is promoted, or which goes back to an old snapshot."""

import asyncio
import shutil
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest
from pydantic import SecretStr

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.load import load_config
from swarmgate.storage.redis.link import RedisLink
from tests.pipeline.upstream import Upstream
from tests.storage.live.things import account, open_stores
from tests.support.clock import eventually
from tests.support.failover import replicated_redis
from tests.support.gateway import Project, code_of, write_config
from tests.support.replicas import verified_payloads
from tests.support.stores import RedisServer

A = {"id": "a"}
KEYS = {"read": {"reads": ["item.{id}"]}, "write": {"writes": ["item.{id}"]}}
RIGHTS = {"INFO": ["+info"], "no INFO": [], "neither INFO nor WAIT": ["-wait"]}
SEALER = "swarmgate:audit:lease"


@pytest.fixture
async def redis(request, stack):
    return await stack.enter_async_context(replicated_redis(*RIGHTS[getattr(request, "param", "INFO")]))


@pytest.fixture
async def up(stack):
    return await stack.enter_async_context(Upstream().serving())


@pytest.fixture
def gateway(tmp_path, stack, up, database_url):
    async def start(name, url, **limits):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        limits = {"replica_lease": "1s", "redis_timeout": "1s"} | limits
        write_config(folder, {"up": up.config | {"tools": KEYS}}, redis=url, database=database_url, limits=limits)
        own = await stack.enter_async_context(AsyncExitStack())
        running = await own.enter_async_context(Project(folder).run())
        running.stop, running.link = own.aclose, running.gateway.installation.redis
        return running

    return start


async def has_standby(running):
    await eventually(lambda: running.link.primary.wait_command() and running.link.primary.is_replicated)


async def has_moved(running, since):
    await eventually(lambda: running.link.primary.since > since and not running.link.failure)


def stop_sealing(server):
    """Give the sealer's lease to nobody, so that events stay in Redis alone."""
    server.client.hset(SEALER, mapping={"holder": "nobody", "expires": 2**53, "dedicated": 1})


async def chained(running):
    await asyncio.wait_for(running.gateway.installation.member.sealed(), 20)
    return await asyncio.to_thread(verified_payloads, load_config(running.folder / "swarmgate.yaml"))


def spooled(running):
    with closing(sqlite3.connect(running.folder / ".swarmgate/spool.db")) as spool:
        return spool.execute("SELECT count(*) FROM batches").fetchone()[0]


@pytest.mark.parametrize("redis", ["INFO", "no INFO"], indirect=True)
async def test_an_answer_waits_for_the_standby_which_then_has_its_record(redis, gateway):
    a = await gateway("a", redis.url, redis_timeout="3s")
    wire = await a.wire()
    await has_standby(a)
    await chained(a)
    stop_sealing(redis.primary)
    redis.replication.flowing.clear()
    call = wire.start("up__debug")
    assert not (await asyncio.wait([call], timeout=0.3))[0]
    redis.replication.flowing.set()
    assert code_of(await call) is None and spooled(a) == 0
    redis.fail_over()
    redis.standby.client.delete(SEALER)
    await eventually(lambda: a.records(event="call"))


@pytest.mark.parametrize(
    ("redis", "sender"), [*((each, "runs on") for each in RIGHTS), ("INFO", "restarts")], indirect=["redis"]
)
async def test_a_standby_that_was_cut_off_is_promoted_and_no_answered_call_is_lost(redis, gateway, sender):
    a = await gateway("a", redis.url)
    wire = await a.wire()
    await chained(a)
    stop_sealing(redis.primary)
    await eventually(lambda: redis.standby.client.hget(SEALER, "holder") == b"nobody")
    redis.replication.flowing.clear()
    assert [code_of(await wire.call("up__debug")) for _ in range(5)] == [None] * 5
    if sender == "restarts":
        await a.stop()
    since = a.link.primary.since
    redis.fail_over()
    assert not a.records(event="call") and redis.standby.client.xlen("swarmgate:audit:events") == 0
    if sender == "restarts":
        a = await gateway("a", redis.url)
    await has_moved(a, since)
    assert code_of(await (await a.wire(token=wire.token)).call("up__debug")) is None
    redis.standby.client.delete(SEALER)
    events = [each["event"] for each in await chained(a)]
    assert events.count("call") == events.count("intent") == 6 and "audit.gap" not in events
    await eventually(lambda: spooled(a) == 0)


@pytest.mark.parametrize("redis", ["INFO", "no INFO"], indirect=True)
async def test_a_failover_that_lost_a_write_makes_reads_stale_even_for_a_new_gateway(redis, gateway, up):
    a = await gateway("a", redis.url)
    x, y = await a.wire(label="x"), await a.wire(label="y")
    await has_standby(a)
    for wire in (x, y):
        await wire.call("up__read", A)
    redis.replication.flowing.clear()
    assert code_of(await x.call("up__write", A)) is None
    await a.stop()
    redis.fail_over()
    y = await (await gateway("b", redis.url)).wire(token=y.token, label="y")
    assert code_of(await y.call("up__write", A)) == "STALE_STATE" and len(up.calls) == 3
    await y.call("up__read", A)
    assert code_of(await y.call("up__write", A)) is None


async def test_a_hold_that_only_the_old_primary_knew_keeps_others_out(redis, gateway, up):
    a, b = await gateway("a", redis.url, replica_lease="2s"), await gateway("b", redis.url, replica_lease="2s")
    x, y = await a.wire(), await b.wire(token=await b.token("y"))
    await x.call("up__read", A)
    redis.replication.flowing.clear()
    slow = x.start("up__write", A | {"hold": True})
    await up.reached(2)
    since = b.link.primary.since
    redis.fail_over()
    await has_moved(b, since)
    await y.call("up__read", A)
    assert code_of(await y.call("up__write", A)) == "STATE_BUSY"
    up.finish()
    assert code_of(await slow) is None
    assert code_of(await y.call("up__write", A)) == "STALE_STATE"


async def test_a_gateway_leaves_a_replaced_primary_that_still_answers(redis, gateway):
    a = await gateway("a", redis.url)
    x = await a.wire()
    await x.call("up__read", A)
    since = a.link.primary.since
    redis.promote()
    b = await gateway("b", redis.url)
    y = await b.wire(token=x.token, label="y")
    await has_moved(a, since)

    async def writes():
        await y.call("up__read", A)
        return code_of(await y.call("up__write", A)) is None

    await eventually(writes)
    assert code_of(await x.call("up__write", A)) == "STALE_STATE"


@pytest.mark.parametrize("redis", ["INFO", "no INFO"], indirect=True)
async def test_a_dead_standby_stops_nothing_and_is_waited_for_again_when_it_is_back(redis, gateway, caplog):
    a = await gateway("a", redis.url)
    wire = await a.wire()
    await has_standby(a)
    redis.standby.kill()
    await wire.call("up__read", A)
    assert [code_of(await wire.call("up__write", A)) for _ in range(3)] == [None] * 3
    assert "Only 0 of Redis's 1 standbys" in caplog.text and not a.link.primary.wait_command()
    await eventually(lambda: spooled(a) == 0)
    redis.standby.start()
    redis.standby.client.config_set("masterauth", redis.primary.client.config_get("requirepass")["requirepass"])
    redis.standby.client.replicaof("127.0.0.1", redis.replication.port)
    await has_standby(a)
    assert code_of(await wire.call("up__write", A)) is None


async def test_a_restart_from_an_old_snapshot_makes_reads_stale(gateway, stack):
    server = stack.enter_context(RedisServer())
    a = await gateway("a", server.url)
    x, y = await a.wire(label="x"), await a.wire(label="y")
    for wire in (x, y):
        await wire.call("up__read", A)
    await a.link.flush()
    server.pause()
    shutil.copytree(data := server.folder / "appendonlydir", old := server.folder / "old")
    server.resume()
    assert code_of(await x.call("up__write", A)) is None
    await a.stop()
    server.kill()
    shutil.rmtree(data)
    old.rename(data)
    server.start()
    y = await (await gateway("b", server.url)).wire(token=y.token, label="y")
    assert code_of(await y.call("up__write", A)) == "STALE_STATE"


async def test_without_standbys_an_operation_is_one_round_trip_and_waits_for_nobody(redis_url, redis_server, stack):
    link = RedisLink(SecretStr(redis_url), Clock(), limits := Limits(replica_lease="1h"))
    stack.push_async_callback(link.close)
    budgets = open_stores(link.clock, limits, link).budgets
    for _ in range(2):
        await budgets.spend([account(99)])
    redis_server.client.config_resetstat()
    before = link.round_trips
    for _ in range(10):
        await budgets.spend([account(99)])
    assert link.round_trips == before + 10 and "cmdstat_wait" not in redis_server.client.info("commandstats")


async def test_two_primaries_at_once_let_no_write_past_a_hold(redis, gateway, up):
    a = await gateway("a", redis.url, replica_lease="2s")
    x = await a.wire()
    await x.call("up__read", A)
    redis.standby.client.replicaof("NO", "ONE")
    slow = x.start("up__write", A | {"hold": True})
    await up.reached(2)
    b = await gateway("b", redis.standby.url.replace("//", "//gate"), replica_lease="2s")
    y = await b.wire(token=x.token, label="y")

    async def writes():
        await y.call("up__read", A)
        return code_of(await y.call("up__write", A)) is None

    with pytest.raises(TimeoutError):
        await eventually(writes, within=5)
    up.finish()
    await slow
    redis.address.target = redis.standby.port
    await eventually(writes, within=20)


async def test_a_standby_that_has_been_gone_for_an_hour_is_no_longer_expected(redis, gateway):
    a = await gateway("a", redis.url)
    await has_standby(a)
    redis.standby.kill()
    await eventually(lambda: not a.link.primary.is_replicated)
    await a.clock.skip(3601)
    await eventually(lambda: a.link.primary.is_replicated)


async def test_a_primary_that_insists_on_a_standby_is_an_outage_without_one(redis, gateway):
    a = await gateway("a", redis.url)
    wire = await a.wire()
    redis.primary.client.config_set("min-replicas-to-write", 1)
    redis.standby.kill()
    await eventually(lambda: a.link.failure)
    assert code_of(await wire.call("up__debug")) == "AUDIT_UNAVAILABLE"
