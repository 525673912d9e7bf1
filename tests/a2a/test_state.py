"""A2A agents and MCP agents in one shared state."""

import asyncio

import pytest

from tests.a2a.clients import Plain, code, said, state
from tests.guards.shared_state.shop import KEYS, Shop, increment
from tests.support.clock import eventually
from tests.support.gateway import code_of


@pytest.fixture
async def shop(stack, start):
    shop = await stack.enter_async_context(Shop(KEYS).serving())
    shop.running = await start({"shop": shop.config | {"tools": KEYS}})
    shop.token = await shop.running.token()
    return shop


async def test_a_race_between_the_protocols_loses_no_write(shop):
    agents = [Plain(shop.running, shop.token, "one"), await shop.running.wire()]
    for first, second in (agents, agents[::-1]):
        for agent in agents:
            await agent.call("shop__get", {"id": 1})
        write = {"id": 1, "value": shop.values["1"] + 1}
        assert [code_of(await each.call("shop__put", write)) for each in (first, second)] == [None, "STALE_STATE"]
        await increment(second, [1])
    await asyncio.gather(*(increment(agent, [2] * 10) for agent in agents))
    assert (shop.values["1"], shop.values["2"], shop.stale) == (4, 20, 0)


async def test_a_message_without_a_context_is_a_new_agent_and_is_told_so(shop):
    plain = Plain(shop.running, shop.token)
    read = await plain.task("shop__get", {"id": 1})
    await increment(await shop.running.wire(), [1])
    refused = await plain.task("shop__put", {"id": 1, "value": 1})
    assert (state(refused), code(refused)) == ("REJECTED", "READ_FIRST") and "contextId" in said(refused)
    plain.context = read["contextId"]
    assert code(await plain.task("shop__put", {"id": 1, "value": 1})) == "STALE_STATE"


async def test_a_read_that_nobody_waited_for_counts_once_it_is_fetched(shop):
    plain = Plain(shop.running, shop.token, "one")
    read = await plain.task("shop__get", {"id": 1}, wait=False)

    async def finished():
        return (await plain.result("ListTasks", status="TASK_STATE_COMPLETED"))["tasks"]

    await eventually(finished)
    assert code(await plain.task("shop__put", {"id": 1, "value": 1})) == "READ_FIRST"
    await plain.result("GetTask", id=read["id"])
    assert state(await plain.task("shop__put", {"id": 1, "value": 1})) == "COMPLETED"


async def test_a_guarded_write_to_an_agent_must_wait_for_its_task(start, agent):
    planner, keys = await agent(), {"send_message": {"writes": ["plan"], "blind": True}}
    wire = await (await start({"planner": {"a2a": planner.url, "tools": keys}})).wire()
    assert code_of(await wire.call("planner__send_message", {"text": "slow", "wait": False})) == "VALIDATION_ERROR"
    assert not planner.began.is_set()
    assert code_of(await wire.call("planner__send_message", {"text": "hello"})) is None
