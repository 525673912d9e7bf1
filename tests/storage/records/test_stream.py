"""The sealer's promises, with real servers and several ledgers."""

import asyncio
import base64
import json
from collections import Counter

import pytest
from sqlalchemy import select

from swarmgate.audit.entry import AuditBody, AuditEntry
from swarmgate.audit.fleet.stream import KEY
from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.audit.signing import commitment
from swarmgate.auth.master_key import MasterKey
from swarmgate.errors import SwarmgateError
from swarmgate.installation import open_sealer
from swarmgate.protocol.jsonrpc import encode
from swarmgate.storage.records import RecordsError
from swarmgate.storage.records.tables import audit_bodies, audit_open_intents, audit_records
from swarmgate.storage.redis import StoreUnavailable
from tests.support.clock import eventually
from tests.support.replicas import LEASE


def query(n):
    return AuditEntry("shop", "call", {"n": n})


def intent(call_id):
    return AuditEntry("shop", "intent", {"call_id": call_id})


def outcome(call_id):
    return AuditEntry("shop", "call", {"call_id": call_id, "outcome": "ok"}, closes_intent=True)


def numbers(payloads):
    return [each["n"] for each in payloads if "n" in each]


def story(payloads, call_id):
    return [
        (each["event"], each.get("code") or each.get("outcome")) for each in payloads if each.get("call_id") == call_id
    ]


def gaps(payloads):
    return [each["cause"] for each in payloads if each["event"] == "audit.gap"]


async def elected(replicas, name="a", **limits):
    installation = await replicas.start(name, **limits)
    await eventually(lambda: installation.member.candidate.elected)
    return installation


def hold_next_write(installation, monkeypatch, after_commit=False):
    """Returns two events: the sealer has stopped, and it may go on."""
    write, stopped, go_on = installation.records.write, asyncio.Event(), asyncio.Event()

    async def held(work):
        monkeypatch.setattr(installation.records, "write", write)
        result = await write(work) if after_commit else None
        stopped.set()
        await go_on.wait()
        return result if after_commit else await write(work)

    monkeypatch.setattr(installation.records, "write", held)
    return stopped, go_on


async def test_racing_ledgers_and_changing_sealers_give_each_entry_once_and_ids_in_order(replicas):
    all_three = [await replicas.start(name, signing_key_lifetime="3s") for name in "abc"]
    followed = [0]

    async def write(number, ledger):
        for start in range(0, 150, 10):
            await asyncio.gather(*(ledger.append(query([number, n])) for n in range(start, start + 10)))
            await replicas.clock.skip(LEASE / 2)  # leases keep running out, and keys too
            await asyncio.sleep(0.03)

    async def follow():
        while len(followed) <= 450:
            newer = select(audit_records.c.id).where(audit_records.c.id > followed[-1]).order_by(audit_records.c.id)
            followed.extend(await all_three[0].records.read(lambda each, newer=newer: each.scalars(newer).all()))
            await asyncio.sleep(0.01)

    async with asyncio.timeout(60):
        await asyncio.gather(follow(), *(write(number, each.ledger) for number, each in enumerate(all_three)))
    payloads = await replicas.chained(*all_three)
    for number in range(3):
        assert [n for source, n in numbers(payloads) if source == number] == list(range(150))
    assert followed == list(range(451)) and not gaps(payloads)


async def test_a_group_takes_one_round_trip_and_keeps_odd_text(replicas, redis_server):
    only, text = await elected(replicas), "\0 %s ? '; -- \\ 😀"
    body = AuditBody(b"\0'salt", encode(text).decode())
    fields = {"text": text, "commitments": {"arguments": commitment(body.salt, encode(text))}}
    await asyncio.gather(*(only.ledger.append(AuditEntry("shop", "call", fields, body)) for _ in range(100)))
    payloads = await replicas.chained(only)
    assert [each["text"] for each in payloads] == [text] * 100
    assert len({each["occurred"] for each in payloads}) == 1  # one batch, which is one script
    assert redis_server.client.xlen(KEY) == 0


async def test_keys_rotate_within_a_chain(replicas):
    only = await elected(replicas, signing_key_lifetime="0.5s")
    for n in range(3):
        await only.ledger.append(query(n))
        payloads = await replicas.chained(only)
        await replicas.clock.skip(0.5)
    assert numbers(payloads) == [0, 1, 2] and len({each["key"] for each in payloads}) == 3


@pytest.mark.parametrize("after_commit", [False, True])
async def test_a_sealer_paused_past_its_lease_does_no_harm(replicas, monkeypatch, redis_server, after_commit):
    paused, other = await elected(replicas), await replicas.start("b")
    await other.ledger.append(query(0))
    await other.member.sealed()
    stopped, go_on = hold_next_write(paused, monkeypatch, after_commit)
    await other.ledger.append(query(1))
    await stopped.wait()
    assert redis_server.client.xlen(KEY) == 1  # not acknowledged yet
    await other.ledger.append(AuditEntry("bank", "call", {"n": 2}))
    await replicas.clock.skip(LEASE)
    assert numbers(await replicas.chained(other)) == [0, 1, 2]
    go_on.set()
    await eventually(lambda: not paused.member.candidate.elected)
    assert paused.member.candidate.failure is None  # it was fenced, and did not merely collide with a row
    await paused.ledger.append(query(3))
    assert numbers(await replicas.chained(paused, other)) == [0, 1, 2, 3]


async def test_a_commit_that_landed_but_seemed_to_fail_is_not_repeated(replicas, monkeypatch):
    only = await elected(replicas)
    await only.ledger.append(query(0))
    await only.member.sealed()
    write = only.records.write

    async def lands_and_fails(work):
        monkeypatch.setattr(only.records, "write", write)
        await write(work)
        raise RecordsError("the connection was lost")

    monkeypatch.setattr(only.records, "write", lands_and_fails)
    await only.ledger.append(query(1))
    assert numbers(await replicas.chained(only)) == [0, 1]


async def test_a_batch_whose_answer_was_lost_is_sealed_once(replicas, monkeypatch):
    only = await elected(replicas)
    add = only.member.stream.add

    async def lands_and_fails(batches, after):
        monkeypatch.setattr(only.member.stream, "add", add)
        await add(batches, after)
        raise StoreUnavailable("no answer")

    monkeypatch.setattr(only.member.stream, "add", lands_and_fails)
    answers = await asyncio.gather(*map(only.ledger.append, (query(0), intent("c"))), return_exceptions=True)
    assert answers[0] is None and isinstance(answers[1], AuditUnavailable)
    await only.ledger.append(outcome("c"))
    payloads = await replicas.chained(only)
    assert (
        numbers(payloads) == [0] and story(payloads, "c") == [("intent", None), ("call", "ok")] and not gaps(payloads)
    )


async def test_only_a_silent_replicas_intents_are_closed_and_a_late_outcome_is_set_apart(replicas, monkeypatch):
    living, silent = await elected(replicas), await replicas.start("b")
    await living.ledger.append(intent("slow"))
    await silent.ledger.append(intent("lost"))
    monkeypatch.setattr(silent.member.stream, "heartbeat", lambda: None)
    await replicas.leases_pass_until(lambda payloads: len(story(payloads, "lost")) == 2)
    await living.ledger.append(outcome("slow"))
    await replicas.stop(living)  # the next sealer must know it too
    await silent.ledger.append(outcome("lost"))
    payloads = await replicas.chained(silent)
    assert story(payloads, "slow") == [("intent", None), ("call", "ok")]
    assert story(payloads, "lost") == [("intent", None), ("call", "OUTCOME_UNKNOWN"), ("call.late", "ok")]
    assert not await silent.records.read(lambda connection: connection.execute(select(audit_open_intents)).all())


async def test_an_emptied_redis_is_a_gap_and_a_lost_outcome_becomes_unknown(replicas, monkeypatch, redis_server):
    only = await elected(replicas)
    await asyncio.gather(*map(only.ledger.append, (intent("lost"), intent("running"))))
    await only.member.sealed()
    stopped, go_on = hold_next_write(only, monkeypatch)
    await only.ledger.append(query(0))
    await stopped.wait()
    await only.ledger.append(outcome("lost"))
    redis_server.empty()
    go_on.set()
    await only.ledger.append(query(1))
    payloads = await replicas.leases_pass_until(lambda payloads: len(story(payloads, "lost")) == 2)
    assert numbers(payloads) == [0, 1] and gaps(payloads) == ["emptied", "missing"]
    assert story(payloads, "lost")[1] == ("call", "OUTCOME_UNKNOWN") and len(story(payloads, "running")) == 1


async def test_a_batch_from_a_stranger_is_not_signed(replicas, redis_server):
    only = await elected(replicas)
    redis_server.client.xadd(KEY, {"batch": b"x" * 64})
    await only.ledger.append(query(0))
    payloads = await replicas.chained(only)
    assert gaps(payloads) == ["unreadable"] and numbers(payloads) == [0]


async def test_a_second_fleet_on_the_same_redis_is_refused(replicas, postgres_server, monkeypatch):
    await replicas.start()
    replicas.settings["database"] = postgres_server.new_database()
    monkeypatch.setenv("SWARMGATE_MASTER_KEY", base64.b64encode(b"k" * 32).decode())
    with pytest.raises(SwarmgateError, match="serves a fleet with another master key"):
        await replicas.start("b")
    with pytest.raises(SwarmgateError, match="serves a fleet with another master key"):
        await replicas.stack.enter_async_context(open_sealer(replicas.config("b"), MasterKey.load(), replicas.clock))


async def test_the_spool_outlasts_a_restart_and_drains_in_order(replicas, redis_server):
    first = await elected(replicas)
    await first.ledger.append(intent("sent"))
    redis_server.kill()
    await first.ledger.append(query(0))
    await first.ledger.append(outcome("sent"))
    with pytest.raises(AuditUnavailable, match="Redis at"):
        await first.ledger.append(intent("refused"))
    await replicas.stop(first)
    second = await replicas.start()
    await second.ledger.append(query(1))
    await replicas.clock.skip(3600)
    await asyncio.to_thread(redis_server.start)
    payloads = await replicas.chained(second)
    assert numbers(payloads) == [0, 1] and not gaps(payloads) and not story(payloads, "refused")
    assert story(payloads, "sent") == [("intent", None), ("call", "ok")]
    assert payloads[-1]["time"] - payloads[-1]["occurred"] >= 3600


async def test_without_a_database_the_stream_fills_and_then_the_spool_and_nothing_is_lost(replicas, postgres_server):
    only, durable = await elected(replicas, audit_backlog="2KB", audit_spool="2KB"), []
    postgres_server.stop()
    with pytest.raises(AuditUnavailable, match=r"limits\.audit_spool.*limits\.audit_backlog"):
        for n in range(100):
            await only.ledger.append(query(n))
            durable.append(n)
    assert len(durable) > 20 and only.ledger.failure
    await asyncio.to_thread(postgres_server.start)
    await replicas.chained(only)
    await only.ledger.append(intent("after"))
    payloads = await replicas.chained(only)
    assert numbers(payloads) == durable and not gaps(payloads) and only.ledger.failure is None


async def test_a_dedicated_sealer_relieves_the_replicas_until_it_stops(replicas):
    replica = await elected(replicas)
    async with open_sealer(replicas.config("sealer"), MasterKey.load(), replicas.clock):
        await eventually(lambda: not replica.member.candidate.elected)
        await replica.ledger.append(query(0))
        await replicas.chained(replica)
        assert not replica.member.candidate.elected
    await replica.ledger.append(query(1))
    assert Counter(numbers(await replicas.chained(replica))) == {0: 1, 1: 1}


async def test_a_body_that_was_spooled_before_its_erasure_is_not_stored(replicas, monkeypatch):
    def call(n, token, trace="other", **fields):
        return AuditEntry("shop", "call", {"n": n, "token": token, "trace_id": trace, **fields}, AuditBody(b"s" * 16))

    sealer, cut_off = await elected(replicas), await replicas.start("b")
    with monkeypatch.context() as patch:
        patch.setattr(cut_off.member.stream, "_max_bytes", 0)
        for entry in (call(0, "t_1"), call(1, "t_kept"), call(2, "t_kept", trace="erased-trace")):
            await cut_off.ledger.append(entry)
        for subject in ("t_1 t_2", "erased-trace"):
            await sealer.ledger.append(AuditEntry("gateway", "audit.erase", {"subject": subject}))
        assert numbers(await replicas.chained(sealer)) == []
        await replicas.stop(sealer)  # the next sealer must know it too
        await replicas.clock.skip(0.5)
        for entry in (call(3, "t_2", latency_ms={"call": 60_000}), call(4, "t_2", latency_ms={"call": 1})):
            await cut_off.ledger.append(entry)
    assert numbers(await replicas.chained(cut_off)) == [0, 1, 2, 3, 4]
    kept = select(audit_records.c.payload).join(audit_bodies, audit_bodies.c.record_id == audit_records.c.id)
    assert sorted(numbers(map(json.loads, await cut_off.records.read(lambda each: each.scalars(kept).all())))) == [1, 4]


async def test_a_replica_that_leaves_with_events_in_its_spool_is_a_gap_and_one_without_is_not(replicas, monkeypatch):
    await elected(replicas)
    clean, lost = await replicas.start("b"), await replicas.start("c")
    monkeypatch.setattr(lost.member.stream, "_max_bytes", 0)
    for each in (clean, lost):
        await each.ledger.append(query(0))
        await replicas.stop(each)
    await replicas.leases_pass_until(gaps)
    ends = replicas.clock.now() + 2 * LEASE
    payloads = await replicas.leases_pass_until(lambda _: replicas.clock.now() > ends)
    found = [(each["cause"], each["source"]) for each in payloads if each["event"] == "audit.gap"]
    assert found == [("silent", lost.member.stream.source)]
