"""Replicas that die, and a Redis that is killed, frozen, full or emptied."""

import asyncio
from dataclasses import replace

import pytest
from msgspec import structs

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.guards.budgets.store import Breaker
from swarmgate.guards.shared_state.store import Author, Busy, Conflict, Hold, Stale
from swarmgate.guards.workflows.store import WorkflowLease, WrongState
from swarmgate.pipeline.call import Seen
from swarmgate.protocol.a2a import State
from swarmgate.storage.redis import StoreUnavailable
from tests.guards.shared_state_model.rig import linked, settle
from tests.storage.live.things import (
    KEY,
    PAY,
    account,
    basis_of,
    handoff,
    open_stores,
    read,
    session,
    task,
    waiting,
    write,
)
from tests.support.clock import eventually
from tests.support.ports import free_port
from tests.support.stores import PASSWORD


async def back(*links):
    await eventually(lambda: all(link.subscribed and not link.failure for link in links))
    await settle()


async def test_what_a_dead_replica_held_ends_with_its_lease_and_counts_as_written(replica, clock):
    (a, dying), (b, _) = [await replica(handoff_idle="1s", state_wait="1s") for _ in range(2)]
    basis = await read(b, "y")
    await a.state.hold(write("x"))
    await a.gates.enter("t", "x", "shop", PAY)
    await a.handoffs.open(handoff("h"))
    await a.handoffs.enter("t", "h")
    await a.tasks.open(task(clock, "1"))
    await clock.skip(30)
    await dying.close()
    early = await waiting(b.state.hold(write("y", basis)))
    await clock.skip(9)
    assert isinstance(await early, Busy) and await b.handoffs.take_expired() == []
    following = b.tasks.follow("t", "1")
    assert not (await anext(following)).is_lost
    await clock.skip(3)
    assert await b.state.hold(write("y", basis)) == Stale([Conflict(KEY, Author("x", "set"))])
    assert isinstance(await b.state.hold(write("y", await read(b, "y"))), Hold)
    assert isinstance(await b.gates.enter("t", "x", "shop", PAY), WorkflowLease)
    assert len(await b.handoffs.take_expired()) == 1
    assert [(each.state, each.is_lost) async for each in following] == [(State.FAILED, True)]


async def test_a_replica_that_stalled_past_its_lease_knows_it_and_still_bumps(replica, clock):
    (a, stalled), (b, _) = await replica(), await replica()
    hold = await a.state.hold(write("x"))
    await clock.skip(20)
    assert a.state.is_held(hold)
    stalled.failure = "stalled"
    await clock.skip(12)
    stalled.failure = None
    assert not a.state.is_held(hold)
    await clock.skip(2)
    assert not a.state.is_held(hold)
    basis = await read(b, "y")
    assert await a.state.release(hold, True) is None
    assert isinstance(await b.state.hold(write("y", basis)), Stale)


async def test_a_long_outage_ends_no_hold_and_what_ended_meanwhile_is_settled_after(replica, redis_server, clock):
    (a, one), (b, other) = await replica(), await replica()
    basis, slow = await read(b, "y"), ("slow",)
    hold, passage = await a.state.hold(write("x")), await a.gates.enter("t", "x", "shop", PAY)
    await b.state.hold(write("z", key=slow))
    await a.tasks.open(running := task(clock, "1"))
    waiter = await waiting(b.state.hold(write("w")))
    redis_server.kill()
    with pytest.raises(StoreUnavailable):
        await waiter
    assert await a.state.release(hold, True) is None
    await a.gates.leave(passage, True)
    await a.tasks.publish(replace(running, state=State.COMPLETED))
    await clock.skip(60)
    redis_server.start()
    await back(one, other)
    assert isinstance(await b.state.hold(write("y", basis)), Stale)
    assert await b.gates.enter("t", "x", "shop", PAY) == WrongState("paid")
    assert (await b.tasks.get("t", "1")).state == State.COMPLETED
    await clock.skip(12)
    assert isinstance(await a.state.hold(write("x")), Hold)
    (await waiting(a.state.hold(write("x", key=slow)))).cancel()


@pytest.mark.parametrize("outage", ["killed", "frozen", "full"])
async def test_without_redis_a_replica_counts_alone_and_serves_the_sessions_it_knows(replica, redis_server, outage):
    (a, link), (b, _) = await replica(redis_timeout="1s"), await replica()
    await a.sessions.open(session("known"), 120)
    await b.sessions.open(session("unknown"), 120)
    for _ in range(2):
        await a.budgets.spend([account(1, "token:looping")])
    fill = lambda size: redis_server.client.config_set("maxmemory", size)  # noqa: E731
    {"killed": redis_server.kill, "frozen": redis_server.pause, "full": lambda: fill(1)}[outage]()
    try:
        assert [isinstance(await a.budgets.spend([account(2)]), Breaker) for _ in range(3)] == [False, False, True]
        assert isinstance(await a.budgets.spend([account(1, "token:looping")]), Breaker)
        assert await a.sessions.use("t", "known") and await a.handoffs.of_token("t") == []
        await a.pages.put("t", {"page": b"2"}, 60, 1000)
        assert await a.pages.get("t", ["page"]) == {"page": b"2"}
        for refused in (a.sessions.use("t", "unknown"), a.sessions.use("u", "known"), a.state.hold(write("x"))):
            with pytest.raises(StoreUnavailable, match=r"Redis at redis://127\.0\.0\.1:\d+/0 is unavailable"):
                await refused
    finally:
        redis_server.start()
        fill(0)
    await back(link)
    assert await a.sessions.use("t", "unknown")


@pytest.mark.parametrize("serves_reads", ["yes", "no"])
async def test_a_demoted_primary_is_an_outage_and_its_address_is_dialled_again(
    replica, redis_server, clock, serves_reads
):
    (a, link), client = await replica(), redis_server.client
    dialled = lambda: client.info("stats")["total_connections_received"]  # noqa: E731
    client.config_set("replica-serve-stale-data", serves_reads)
    client.replicaof("127.0.0.1", free_port())
    try:
        with pytest.raises(StoreUnavailable):
            await a.state.hold(write("x"))
        before = dialled()
        await eventually(lambda: dialled() > before)
    finally:
        client.replicaof("NO", "ONE")
        client.config_set("replica-serve-stale-data", "yes")
    await back(link)
    await clock.skip(15)  # Its promotion is a failover, after which writes wait for a lease.
    assert isinstance(await a.state.hold(write("x")), Hold)


async def test_a_user_needs_only_the_documented_rights(redis_url, redis_server, clock):
    rights = ("~swarmgate:*", "&swarmgate:*", "+@all", "-@dangerous")
    redis_server.client.execute_command("ACL", "SETUSER", "gate", "on", f">{PASSWORD}", *rights)
    async with linked(redis_url.replace("//", "//gate"), clock, limits := Limits(redis_timeout="30s")) as link:
        live = open_stores(link.clock, limits, link)
        hold = await live.state.hold(write("x"))
        second = await waiting(live.state.hold(write("y")))
        await live.state.release(hold, False)
        assert isinstance(await second, Hold)


@pytest.mark.parametrize("loss", ["emptied", "rolled back"])
async def test_after_redis_has_lost_data_earlier_reads_no_longer_count(replica, redis_server, clock, loss):
    a, _ = await replica()
    basis, client = await read(a, "y"), redis_server.client
    backup = {key: client.dump(key) for key in client.keys("*")}
    highest = await a.state.release(await a.state.hold(write("x")), True)
    redis_server.empty()
    for key, value in backup.items() if loss == "rolled back" else ():
        client.restore(key, 0, value)
    live = a if loss == "rolled back" else (await replica())[0]
    assert await live.state.begin_read("z", []) > highest
    await live.state.observe("late", [Seen(KEY, highest)])
    for old in (basis, await basis_of(live, "late")):
        assert await live.state.hold(write("y", old)) == Stale([Conflict(KEY, None)])
    await clock.skip(15)
    assert isinstance(await live.state.hold(write("y", await read(live, "y"))), Hold)


@pytest.mark.parametrize("first_to_ask", ["the next writer", "a new replica"])
async def test_a_write_in_flight_keeps_its_keys_when_redis_is_emptied(replica, redis_server, clock, first_to_ask):
    (a, _), (b, _) = await replica(), await replica(state_wait="1m")
    in_flight = await a.state.hold(write("x", await read(a, "x")))
    redis_server.empty()
    if first_to_ask == "a new replica":
        await replica()
    second = await waiting(b.state.hold(write("y", await read(b, "y"))))
    unrelated = await waiting(b.state.hold(write("z", key=("other",))))
    await clock.skip(30)
    assert unrelated.done() and isinstance(unrelated.result(), Hold)
    assert not second.done() and not a.state.is_held(in_flight)
    assert await a.state.release(in_flight, True) is None
    assert await second == Stale([Conflict(KEY, Author("x", "set"))])


async def test_a_waiter_whose_ring_is_lost_goes_on_at_the_next_beat(replica, clock):
    (a, _), (b, deaf) = await replica(), await replica()
    deaf.on_notify.clear()
    hold = await a.state.hold(write("x"))
    second = await waiting(b.state.hold(write("y")))
    await a.state.release(hold, False)
    await clock.skip(2)
    assert isinstance(await second, Hold)


async def test_time_is_redis_own_whatever_a_replica_thinks(redis_url, monkeypatch):
    async with linked(redis_url, Clock(), Limits()) as link:
        budgets = open_stores(link.clock, Limits(), link).budgets
        receipt = await budgets.spend([account(1)])
        monkeypatch.setattr(Clock, "now", lambda _: receipt + 3600)
        assert isinstance(await budgets.spend([account(1)]), Breaker)


async def test_nothing_is_left_in_redis_but_counters(replica, redis_server, clock):
    a, _ = await replica(session_lifetime="1s", task_lifetime="1s", handoff_idle="1s")
    await a.budgets.spend([account(1, window="1s")])
    await a.sessions.open(opened := session(1), 120)
    opened.subscriptions, opened.log_level = ("uri",), "error"
    await a.sessions.save(opened)
    await a.pages.put("t", {"page": b"2"}, 1, 1000)
    await a.handoffs.open(handoff("h"))
    await a.handoffs.leave(await a.handoffs.enter("t", "h"), ["key"])
    await a.gates.leave(await a.gates.enter("t", "x", "shop", PAY), True)
    await a.tasks.open(task(clock, "1"))
    await a.tasks.cancel("t", "1")
    await a.tasks.publish(task(clock, "1", state=State.CANCELED))
    await read(a, "x", ("price", "*"), complete=True)
    await a.state.hold(write("x", {KEY: 0}))
    await a.state.release(await a.state.hold(write("x", await read(a, "x"))), False)
    await clock.skip(2)
    await asyncio.gather(a.state.forget("x"), a.gates.forget("t", "x"), a.handoffs.take_expired())
    await asyncio.gather(a.budgets.sweep(), a.sessions.sweep(120), a.pages.sweep(), a.tasks.sweep())
    left = {key.decode().rpartition(":")[2] for key in redis_server.client.keys("*")}
    assert left == {"count", "counter", "total", "pulse", "primary"}
    assert {redis_server.client.get(key) for key in redis_server.client.keys("*:total")} == {b"0"}


async def test_a_subscription_that_has_gone_silent_is_noticed_and_made_again(replica, redis_server):
    _, link = await replica(replica_lease="100ms", redis_timeout="500ms")
    await back(link)
    redis_server.pause()
    await eventually(lambda: not link.subscribed)
    redis_server.resume()
    await back(link)


@pytest.mark.parametrize("loss", ["the replica dies", "Redis is emptied"])
async def test_a_doubt_outlasts_its_replica_and_the_loss_of_redis(replica, redis_server, clock, loss):
    (a, link), (b, _) = await replica(), await replica(state_wait="5m")
    hold = await a.state.hold(structs.replace(write("x"), call_id="c", doubt=60))
    if loss == "the replica dies":
        await link.close()
    else:
        await a.state.doubt(hold)
        redis_server.empty()
    second = await waiting(b.state.hold(write("y", await read(b, "y"))))
    await clock.skip(58)
    assert not second.done() and [each.call_id for each in await b.state.doubts()] == ["c"]
    await clock.skip(16)
    assert await second == Stale([Conflict(KEY, Author("x", "set"))])
