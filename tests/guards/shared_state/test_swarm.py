"""A hundred agents on ten counters."""

import asyncio
from collections import Counter
from random import Random

from tests.guards.shared_state.shop import KEYS, Shop, increment
from tests.support.gateway import code_of

AGENTS, ROUNDS, ITEMS = 100, 20, 10
WORK = [Random(agent).choices([f"Sku-{n}" for n in range(ITEMS)], k=ROUNDS) for agent in range(AGENTS)]
DUE = Counter(id for ids in WORK for id in ids)


async def test_a_hundred_agents_lose_nothing(start, shop, era):
    up = await shop(KEYS)
    running = await start({"shop": up.config}, budget={"requests": 12_100})
    tokens = [await running.token() for _ in range(4)]
    agents = [await running.wire(era, tokens[n % 4], f"agent-{n}") for n in range(AGENTS)]
    async with asyncio.timeout(120):
        met = [each for done in await asyncio.gather(*map(increment, agents, WORK)) for each in done]
    retries = sum(map(len, met)) / len(met)
    print(f"{era}: {retries:.2f} retries per write, worst {max(map(len, met))}")
    assert up.values == DUE and up.stale == 0
    assert 0 < retries <= 2


async def test_the_same_agents_lose_updates_without_the_gateway():
    up = Shop(KEYS)
    await asyncio.gather(*(increment(up, ids, prefix="") for ids in WORK))
    print(f"direct: {DUE.total() - up.values.total()} of {DUE.total()} lost, {up.stale} stale")
    assert up.values.total() < DUE.total() and up.stale


async def test_guarded_calls_count_against_the_budget(start, shop):
    agent = await (await start({"shop": (await shop(KEYS)).config}, budget={"requests": 4})).wire()
    assert await increment(agent, "ab") == [[], []]
    assert code_of(await agent.call("shop__get", {"id": "a"})) == "BUDGET_EXCEEDED"
