"""Whose state a call sees, and how long it lasts."""

import json

import pytest

from tests.connectors.bundles.scripts import fusion_script, own_script
from tests.support.gateway import text_of


async def count(wire, tool="b__count"):
    return json.loads(text_of(await wire.call(tool)))["n"]


async def hibernate(gateway):
    await gateway.clock.skip(301)
    await gateway.sweep()
    assert not len(gateway.gateway.context.isolates)


@pytest.mark.parametrize(
    ("script", "sharing", "first", "woken"),
    [
        (own_script(), None, [1, 2, 3], [3, 3, 3]),
        (fusion_script(), "token", [1, 2, 1], [2, 2, 1]),
        (own_script(), "agent", [1, 1, 1], [1, 1, 1]),
    ],
    ids=["shared", "token", "agent"],
)
async def test_each_share_has_its_own_state_and_wakes_with_it(run, script, sharing, first, woken):
    gateway = await run(script, sharing=sharing)
    token = await gateway.token()
    agents = [await gateway.wire(token=token, label=label) for label in "ab"] + [await gateway.wire(label="a")]
    assert [await count(each) for each in agents] == first
    await hibernate(gateway)
    assert [await count(each, "b__peek") for each in agents] == woken


async def test_the_isolate_of_a_session_ends_with_it(run):
    gateway = await run(own_script(), sharing="agent")
    async with gateway.client("legacy") as client:
        await client.call_tool("b__count", {})
        assert len(gateway.gateway.context.isolates) == 1
    assert not len(gateway.gateway.context.isolates)


async def test_a_state_past_the_limit_is_refused_and_the_last_one_kept(run, script):
    gateway = await run(script, {"limits": {"isolate_state": "1KB"}})
    wire = await gateway.wire()
    await count(wire)
    result = await wire.call("b__hoard", {"size": 2000})
    assert result["isError"]
    assert "limits.isolate_state" in text_of(result)
    assert await count(wire) == 2


async def test_a_token_with_many_states_pushes_out_only_its_own(run, caplog):
    gateway = await run(own_script(), {"limits": {"bundle_states": "10KB"}}, sharing="agent")
    modest, token = await gateway.wire(), await gateway.token()
    greedy = [await gateway.wire(token=token, label=label) for label in "abc"]
    await count(modest)
    for wire in greedy:
        await count(wire)
        await wire.call("b__hoard", {"size": 3000})
    assert [await count(each, "b__peek") for each in (modest, greedy[2], greedy[0])] == [1, 1, 0]
    assert "limits.bundle_states" in caplog.text
