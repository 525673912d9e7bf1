"""Each part fails in turn. `under_load` checks the chain, the counters and the return of service."""

import asyncio
import signal
from collections import Counter

from tests.fleet.conftest import BUDGET, DECOY, one_fleet
from tests.fleet.load import under_load
from tests.fleet.rig import CAN_ANSWER, command
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

pytestmark = one_fleet


def gaps(payloads):
    return [each["cause"] for each in payloads if each["event"] == "audit.gap"]


def holder(fleet):
    return fleet.redis.client.hget("swarmgate:audit:lease", "holder")


async def test_a_replica_is_killed_and_then_the_sealer(fleet):
    sealer = await fleet.sealer()
    other, survivor = (each for each in fleet.replicas if each is not sealer)
    wires = {each: await each.wire(capabilities=CAN_ANSWER) for each in (other, sealer)}
    async with under_load(fleet) as load:
        for victim, wire in wires.items():
            retry = {
                "name": "modern__interview",
                "requestState": (await wire.call("modern__interview"))["requestState"],
            }
            victim.kill()
            answer = await survivor.seeing(wire).request("tools/call", retry)
            assert "may or may not have taken effect" in answer["error"]["message"]
            await load.is_served()
        await load.gently(fleet.mend())
    ends = [each for each in load.payloads if each["event"] == "call" and each["tool"] == "modern__interview"]
    assert [each["code"] for each in ends[-2:]] == ["OUTCOME_UNKNOWN"] * 2


async def test_a_sealer_is_paused_past_its_lease_and_resumed(fleet):
    replica = await eventually(lambda: holder(fleet))
    with command(fleet.folder, "audit", "seal") as sealer:
        await eventually(lambda: "now seals" in (fleet.folder / "seal.log").read_text(), 60)
        async with under_load(fleet) as load:
            dedicated = holder(fleet)
            assert dedicated != replica
            sealer.send_signal(signal.SIGSTOP)
            await eventually(lambda: holder(fleet) != dedicated)
            last = next(reversed(load.answered))
            await fleet.chained(lambda payloads: {last} - {each.get("trace_id") for each in payloads})
            sealer.send_signal(signal.SIGCONT)
        sealer.terminate()
        await eventually(lambda: sealer.poll() is not None)
        assert sealer.returncode == 0


async def test_redis_is_killed_and_restarted(fleet):
    (revoked, lost), (halted, stopped), token = await fleet.named(), await fleet.named(), await fleet.token()
    first, before = fleet.replicas[0], gaps(fleet.records())
    async with under_load(fleet) as load:
        fleet.redis.kill()
        await eventually(lambda: load.codes["SERVER_BUSY"] >= 6)
        assert await fleet.codes(token) == [None] * 3
        for refusal in await fleet.everywhere(token, "shop__put", {"id": "never", "value": 1}):
            assert code_of(refusal) == "SERVER_BUSY" and "Redis" in text_of(refusal)
        assert (await first.health())["redis"] == "unavailable"

        wire = await first.wire(token=token)
        alone = await asyncio.gather(*(wire.call("capped__read") for _ in range(BUDGET + 5)))
        assert [code_of(each) for each in alone].count(None) == BUDGET

        assert "were not told" in (await first.perform("tokens/revoke", name=revoked))["warning"]
        assert "were not told" in (await first.perform("halts/halt", token=halted))["warning"]
        await fleet.come_to(401, lost)
        await fleet.come_to("HALTED", stopped)
        await fleet.come_to(None, await fleet.token())
        for each in fleet.replicas:
            each.configure(fleet.connectors | {"later": fleet.up.config}, **fleet.settings)
        assert "were not told" in (await first.perform("config/reload"))["warning"]
        await fleet.come_to(None, token, "later__read")
        await fleet.mend()
    await fleet.perform("budgets/reset")
    assert gaps(load.payloads) == before and "never" not in fleet.shop.values
    assert {"token.revoke", "halt"} <= {each["event"] for each in load.payloads}


async def test_postgresql_is_down_for_a_while(fleet):
    (revoked, lost), (halted, stopped), trapped = await fleet.named(), await fleet.named(), await fleet.token()
    first, *others = fleet.replicas
    async with under_load(fleet) as load:
        await asyncio.to_thread(fleet.postgres.stop)
        await load.is_served()
        assert "not yet stored" in (await first.perform("tokens/revoke", name=revoked))["warning"]
        assert "not yet stored" in (await first.perform("halts/halt", token=halted))["warning"]
        assert code_of(await (await first.wire(token=trapped)).call(DECOY)) == "HALTED"
        assert await fleet.codes(lost) == [401] * 3
        assert await fleet.codes(stopped) == await fleet.codes(trapped) == ["HALTED"] * 3
        first.kill()  # so only those who heard of them can store them
        await load.gently(fleet.mend())
    await fleet.come_to(401, lost)
    await fleet.come_to("HALTED", stopped)
    await others[0].perform("halts/resume", token=halted)
    assert await fleet.codes(stopped) == [None] * 3


async def test_what_is_stopped_while_both_stores_are_down_spreads_when_one_is_back(fleet):
    (revoked, lost), first = await fleet.named(), fleet.replicas[0]
    fleet.redis.kill()
    await asyncio.to_thread(fleet.postgres.stop)
    assert "on this replica only" in (await first.perform("tokens/revoke", name=revoked))["warning"]
    assert await fleet.codes(lost) == [401, None, None]
    await asyncio.to_thread(fleet.redis.start)
    await fleet.come_to(401, lost)


async def test_redis_is_emptied(fleet):
    wire, item = await fleet.wire(), {"id": "emptied"}
    await wire.call("shop__get", item)
    await asyncio.gather(*(wire.call("capped__read") for _ in range(BUDGET + 1)))
    async with under_load(fleet, eras=["modern"]) as load:  # sessions are lost
        fleet.redis.empty()
        assert code_of(await wire.call("shop__put", item | {"value": 1})) == "READ_FIRST"
        await load.is_served()
        load.answered.clear()  # so are the events not yet sealed
    assert gaps(load.payloads).count("emptied") == 1
    assert max(Counter(each["call_id"] for each in load.payloads if each["event"] == "call").values()) == 1
    await fleet.come_to("BUDGET_EXCEEDED", wire.token, "capped__read")
    await fleet.perform("budgets/reset")
    await wire.call("shop__get", item)
    assert not code_of(await wire.call("shop__put", item | {"value": 1}))
    assert await fleet.codes(await fleet.token()) == [None] * 3
