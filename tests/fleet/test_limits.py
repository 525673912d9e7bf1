"""What is counted or guarded is so for the fleet, and not for each replica."""

import asyncio
import os
from collections import Counter

from swarmgate.protocol import eras
from tests.fleet.conftest import BUDGET, one_fleet
from tests.guards.shared_state.shop import increment
from tests.guards.shared_state.test_swarm import AGENTS, WORK
from tests.support.gateway import ERAS, Wire, code_of

pytestmark = one_fleet


async def test_a_budget_admits_exactly_its_number_and_one_reset_opens_it_everywhere(fleet):
    wire = await fleet.wire()
    results = await asyncio.gather(*(wire.call("capped__read") for _ in range(2 * BUDGET)))
    assert Counter(map(code_of, results)) == {None: BUDGET, "BUDGET_EXCEEDED": BUDGET}
    assert len(fleet.up.calls) == BUDGET
    await fleet.perform("budgets/reset", connector="capped")
    assert await fleet.codes(wire.token, "capped__read") == [None] * 3
    await fleet.perform("budgets/reset", connector="capped")


async def test_a_token_has_fifty_sessions_in_all(fleet):
    wire = Wire(fleet, "legacy", await fleet.token(), None, {})

    async def status():
        async with wire.post("initialize", {"protocolVersion": eras.LEGACY[0]}) as response:
            return response.status

    assert Counter(await asyncio.gather(*(status() for _ in range(150)))) == {200: 50, 429: 100}


async def test_a_hundred_agents_lose_nothing(fleet):
    tokens, stale = [await fleet.token() for _ in range(4)], fleet.shop.stale
    agents = await asyncio.gather(*(fleet.wire(ERAS[n // 4 % 2], tokens[n % 4], f"agent-{n}") for n in range(AGENTS)))
    work = [ids[: int(os.environ.get("ROUNDS", 3))] for ids in WORK]  # ROUNDS=20 is the whole run, and takes a minute
    due = Counter(id for ids in work for id in ids)
    met = [each for done in await asyncio.gather(*map(increment, agents, work)) for each in done]
    retries = sum(map(len, met)) / len(met)
    print(f"fleet: {retries:.2f} retries per write, worst {max(map(len, met))}")
    assert {id: fleet.shop.values[id] for id in due} == due and fleet.shop.stale == stale
    assert 0 < retries <= 2
