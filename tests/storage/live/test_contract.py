"""What memory and Redis both promise. On Redis, `a` and `b` are different replicas."""

import asyncio
import random
from dataclasses import replace
from itertools import product

from swarmgate.a2a_tasks.store import Command, Query
from swarmgate.guards.budgets.store import Breaker
from swarmgate.guards.shared_state.keys import covers, overlaps, segment
from swarmgate.guards.shared_state.store import Author, Conflict, Hold, Stale
from swarmgate.guards.workflows import store as gates
from swarmgate.guards.workflows.store import WorkflowLease, WrongState
from swarmgate.pipeline.call import Seen
from swarmgate.protocol.a2a import State
from tests.guards.shared_state_model.rig import settle
from tests.storage.live.things import KEY, LOOK, PAY, account, handoff, read, session, task, waiting, write
from tests.support.clock import eventually


async def test_a_budget_of_n_admits_exactly_n_and_opens_its_breaker_once(pair):
    spent = await asyncio.gather(*(live.budgets.spend([account(137)]) for live in await pair() for _ in range(150)))
    refused = [each for each in spent if isinstance(each, Breaker)]
    assert len(spent) - len(refused) == 137 and sum(each.just_opened for each in refused) == 1


async def test_the_window_slides_and_a_breaker_outlasts_a_short_cooldown(pair, clock):
    a, b = await pair()
    two, began = [account(2)], clock.now()
    await a.budgets.spend(two)
    await clock.skip(30)
    await b.budgets.spend(two)
    assert (await a.budgets.spend(two)).until == began + 60
    await clock.skip(30)
    await a.budgets.sweep()
    assert await b.budgets.usage([*two, account(2, "unused")]) == [(1, None), (0, None)]
    assert await b.budgets.spend(two) == began + 60
    assert (await b.budgets.spend(two)).until == began + 90
    assert await a.budgets.usage(two) == [(2, began + 90)]


async def test_a_call_counts_against_all_accounts_or_none_until_refunded_or_reset(pair, clock):
    a, b = await pair()
    wide, narrow = account(2), account(1, "token:t")
    clock.time += 0.123456
    receipt = await a.budgets.spend([wide, narrow])
    await b.budgets.refund([narrow], receipt)
    assert await b.budgets.spend([narrow]) == receipt
    assert (await b.budgets.spend([wide, narrow])).account == narrow
    assert await a.budgets.spend([wide]) == receipt
    await a.budgets.open_breaker("connector:x", clock.now() + 5)
    assert await b.budgets.reset("token:t") == ["token:t"]
    assert (await a.budgets.spend([narrow, wide])).account == wide
    assert await b.budgets.reset(None) == ["connector:x", "total"]
    assert await a.budgets.spend([narrow, wide]) == receipt


async def test_the_session_cap_is_fifty_in_all_and_a_sleeper_wakes_anywhere(pair, clock):
    a, b = await pair()
    opened = await asyncio.gather(*((a, b)[id % 2].sessions.open(session(id), 120) for id in range(80)))
    assert sum(opened) == 50 and await a.sessions.open(session("other", "u"), 120)
    await clock.skip(120)
    assert await b.sessions.open(session("late"), 120)
    assert await a.sessions.census("t", 120) == (1, 50)
    sleeper = str(opened.index(True))
    for live in (a, b):
        assert (await live.sessions.use("t", sleeper)).id == sleeper
        assert await live.sessions.use("u", sleeper) is None


async def test_use_keeps_a_slot_and_a_session_ends_after_its_lifetime(pair, clock):
    a, b = await pair(sessions_per_token=1, session_lifetime="10s")
    await a.sessions.open(session(1), 5)
    await clock.skip(4)
    await a.sessions.use("t", "1")
    await settle()
    await clock.skip(4)
    assert not await b.sessions.open(session(2), 5)
    await clock.skip(7)
    assert [await live.sessions.use("t", "1") for live in (a, b)] == [None, None]


async def test_a_sessions_changes_merge_and_its_end_reaches_every_replica(pair):
    a, b = await pair()
    await a.sessions.open(session(1), 120)
    here, there = await a.sessions.use("t", "1"), await b.sessions.use("t", "1")
    here.subscriptions += ("one",)
    there.subscriptions += ("two",)
    there.log_level = "error"
    await b.sessions.save(there)
    await a.sessions.save(here)
    for live in (a, b):
        found = await live.sessions.use("t", "1")
        assert (found.subscriptions, found.log_level) == (("one", "two"), "error")
    await a.sessions.end(here)

    async def has_ended():
        return await b.sessions.use("t", "1") is None

    await eventually(has_ended)


async def test_the_token_with_most_sessions_loses_its_longest_idle(pair, clock):
    a, b = await pair(stored_sessions=3, sessions_per_token=1, when_full="reclaim")
    for id, token in enumerate("uttv"):
        await clock.skip(1)
        assert await a.sessions.open(session(id, token), 120)
    assert [bool(await b.sessions.use(token, str(id))) for id, token in enumerate("uttv")] == [True, False, True, True]


async def test_handoffs_are_capped_bound_to_their_token_and_gather_written_keys(pair):
    a, b = await pair(handoffs=3, handoffs_per_token=2, keys_per_call=3)
    opened = [await (a, b)[n % 2].handoffs.open(handoff(f"h{9 - n}", token)) for n, token in enumerate("tttuv")]
    assert opened == [None, None, "handoffs_per_token", None, "handoffs"]
    assert [each.handle for each in await b.handoffs.of_token("t")] == ["h9", "h8"]
    assert await b.handoffs.enter("u", "h9") is None and await b.handoffs.close("u", "h9") is None
    for live, keys in [(a, ["z", "y"]), (b, ["y", "x"])]:
        await live.handoffs.leave(await live.handoffs.enter("t", "h9"), keys)
    await a.handoffs.leave(await a.handoffs.enter("t", "h8"), list("wxyz"))
    closed = await b.handoffs.close("t", "h9")
    assert list(closed.invalidated) == ["z", "y", "x"] and closed.state == handoff("h").state
    assert [list(each.invalidated) for each in await a.handoffs.of_token("t")] == [["**"]]


async def test_a_handoff_expires_once_and_not_while_a_call_runs(pair, clock):
    a, b = await pair(handoff_idle="5s")
    await a.handoffs.open(handoff("h"))
    calls = [await a.handoffs.enter("t", "h") for _ in range(2)]
    for call in calls:
        await clock.skip(25)
        assert await b.handoffs.take_expired() == []
        await a.handoffs.leave(call, [])
    assert (await b.handoffs.of_token("t"))[0].last_used == clock.now()
    await clock.skip(5)
    assert await b.handoffs.enter("t", "h") is None
    assert [len(await live.handoffs.take_expired()) for live in (b, a)] == [1, 0]


async def test_a_handoff_expires_by_the_limit_that_a_reload_has_set(pair, clock):
    a, _ = await pair(handoff_idle="1h")
    vars(a.handoffs._limits)["handoff_idle"] = 5.0  # `Settings.limits` changes in this way.
    await a.handoffs.open(handoff("h"))
    await clock.skip(5)
    assert len(await a.handoffs.take_expired()) == 1


async def test_a_step_that_moves_runs_alone_and_in_its_turn(pair):
    a, b = await pair()
    looks = [await live.gates.enter("t", "x", "shop", LOOK) for live in (a, b)]
    pay = await waiting(b.gates.enter("t", "x", "shop", PAY))
    late = await waiting(a.gates.enter("t", "x", "shop", LOOK))
    assert isinstance(await a.gates.enter("t", "y", "shop", PAY), WorkflowLease)
    await b.gates.leave(looks[1], True)
    await settle()
    assert not pay.done()
    await a.gates.leave(looks[0], True)
    await b.gates.leave(await pay, True)
    assert await late == WrongState("paid")
    await a.gates.forget("t", "x")
    assert isinstance(await b.gates.enter("t", "x", "shop", PAY), WorkflowLease)


async def test_a_step_that_fails_times_out_or_is_cancelled_moves_nothing(pair, clock):
    a, b = await pair()
    pay = await a.gates.enter("t", "x", "shop", PAY)
    cancelled, slow = [await waiting(b.gates.enter("t", "x", "shop", PAY)) for _ in range(2)]
    cancelled.cancel()
    await clock.skip(5)
    assert await slow is None
    await a.gates.leave(pay, False)
    assert (await b.gates.enter("t", "x", "shop", PAY)).leads_to == "paid"


async def test_the_token_with_most_workflows_loses_its_oldest(pair, monkeypatch):
    monkeypatch.setattr(gates, "WORKFLOWS", 3)
    a, b = await pair()
    agents = [("u", "x"), ("t", "x y"), ("t", "y"), ("v", "x")]
    for agent in agents:
        await a.gates.leave(await a.gates.enter(*agent, "the shop", PAY), True)
    shut = [await b.gates.enter(*agent, "the shop", PAY) == WrongState("paid") for agent in agents]
    assert shut == [True, False, True, True]


async def test_a_stash_keeps_bytes_for_their_token_and_their_time(pair, clock):
    a, b = await pair()
    await a.pages.put("t", {"raw": b"\xff\x00", "same": b"1", "clash": b"1"}, 5, 10_000)
    assert await b.pages.get("t", ["none", "raw"]) == {"raw": b"\xff\x00"}
    assert await b.pages.get("u", ["raw"]) == await b.references.get("t", ["raw"]) == {}
    await clock.skip(3)
    await b.pages.put("t", {"same": b"1", "clash": b"2"}, 5, 10_000)
    await clock.skip(2)
    assert await a.pages.get("t", ["raw", "same", "clash"]) == {"same": b"1", "clash": b""}


async def test_in_a_full_stash_the_token_with_most_loses_its_oldest(pair):
    a, b = await pair()
    await a.pages.put("u", {"z": bytes(750)}, 60, 3000)
    await b.pages.put("t", dict.fromkeys("cba", bytes(750)), 60, 3000)
    assert list(await a.pages.get("t", "abc")) == ["a", "b"] and await a.pages.get("u", "z")


async def test_a_write_waits_for_another_replicas_and_learns_that_it_is_stale(pair):
    a, b = await pair()
    key = ("file", segment("Ä b.*:\n%"), "")
    bases = [await read(live, agent, key) for live, agent in [(a, "x"), (b, "y")]]
    hold = await a.state.hold(write("x", bases[0], key))
    second = await waiting(b.state.hold(write("y", bases[1], key)))
    assert await a.state.release(hold, True) > hold.version
    told = [Conflict(key, Author("x", "set"))]
    assert await second == Stale(told)
    assert [await live.state.take_notices("y", []) for live in (a, b)] == [told, []]
    assert await a.state.stale("y", 5) == told


async def test_agents_on_two_replicas_lose_no_update(pair):
    lives, counter = await pair(), [0]

    async def add_one(n):
        for tries in range(1, 5):
            live = lives[(n + tries) % 2]
            basis, value = await read(live, f"agent-{n}"), counter[0]
            if isinstance(hold := await live.state.hold(write(f"agent-{n}", basis)), Hold):
                await asyncio.sleep(0)
                counter[0] = value + 1
                return await live.state.release(hold, True)
        return None

    assert all(await asyncio.gather(*map(add_one, range(40)))) and counter == [40]


async def test_wildcards_mean_what_they_do_in_policy(pair):
    a, _ = await pair()
    keys = [key for size in (1, 2, 3) for key in product(["a", "b", "*", "**"], repeat=size)]
    for n, key in enumerate(random.Random(1).sample(keys, 25)):
        await read(a, f"wide-{n}", key, complete=True)
        assert set(await a.state.recall(f"wide-{n}", keys)) == {each for each in keys if covers(key, each)}, key
        version = await a.state.begin_read("x", [])
        await a.state.observe("x", [Seen(each, version) for each in keys])
        await a.state.release(await a.state.hold(write("y", key=key)), True)
        told = {each.key for each in await a.state.take_notices("x", [])}
        assert told == {each for each in keys if overlaps(key, each)}, key


async def test_forgetting_an_agent_drops_its_reads(pair):
    a, b = await pair()
    assert await read(a, "x")
    await b.state.forget("x")
    assert await a.state.recall("x", [KEY]) == {}


async def test_a_task_is_followed_answered_and_cancelled_from_another_replica(pair, clock):
    a, b = await pair(tasks_per_token=1)
    one = task(clock, "1")
    assert await a.tasks.open(one) and not await b.tasks.open(task(clock, "2"))
    assert await b.tasks.get("u", "1") is None and [each async for each in b.tasks.follow("u", "1")] == []
    following = b.tasks.follow("t", "1")
    assert await anext(following) == one
    command = await waiting(a.tasks.next_command(one))
    await a.tasks.publish(replace(one, state=State.INPUT_REQUIRED, asked=("p", "q"), message=b"\xff"))
    asked = [("t", "p"), ("u", "pq"), ("t", "qp"), ("t", "qp"), ("t", "")]
    assert [await b.tasks.answer(token, "1", keys, b"{}") for token, keys in asked] == [0, 0, 1, 0, 0]
    await b.tasks.cancel("t", "1")
    assert [await command, await a.tasks.next_command(one)] == [Command(b"{}"), Command()]
    reads = (Seen(KEY, 1_800_000_000_000_001),)
    await a.tasks.publish(replace(one, state=State.COMPLETED, reads=reads))
    await a.tasks.publish(one)
    updates = [(each.state, each.message) async for each in following]
    assert updates == [(State.INPUT_REQUIRED, b"\xff"), (State.WORKING, b""), (State.COMPLETED, b"")]
    assert await b.tasks.get("t", "1") == replace(one, state=State.COMPLETED, reads=reads)
    assert [await live.tasks.take_reads("t", "1") for live in (b, a)] == [reads, ()]
    assert await b.tasks.get("t", "1") == replace(one, state=State.COMPLETED)


async def test_tasks_are_found_by_page_and_kept_within_time_and_room(pair, clock):
    a, b = await pair(task_lifetime="10s", stored_tasks="4KB")
    began = clock.now()
    for n in range(6):
        await clock.skip(n % 2)
        await a.tasks.open(opened := task(clock, str(n), context="cd"[n % 2]))
        if n:
            await a.tasks.publish(replace(opened, state=State.COMPLETED))

    async def found(count=9, **query):
        tasks, matching = await b.tasks.find("t", Query(count, **query))
        return "".join(each.id for each in tasks), matching

    assert await found(2) == ("54", 6) and await found(2, before=(began + 2, "4")) == ("32", 6)
    assert await found(context_id="c", state=State.COMPLETED) == ("42", 2)
    assert await found(since=began + 2) == ("543", 3) and await found(since=1e300, before=(1e300, "")) == ("", 0)
    await a.tasks.open(task(clock, "6", "u"))
    await a.tasks.publish(task(clock, "6", "u", state=State.FAILED))
    assert await found() == ("54320", 5)
    await clock.skip(9)
    assert await found() == ("50", 2)
