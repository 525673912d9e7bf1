"""A token's legacy sessions: the cap, sleeping and waking."""

from contextlib import AsyncExitStack

import pytest
from mcp.server.mcpserver import MCPServer

from swarmgate.protocol import eras
from swarmgate.server.mcp import session_records
from tests.support.clock import eventually
from tests.support.gateway import Wire, text_of


@pytest.fixture
async def shop(sdk_server):
    server = MCPServer("shop")
    server.tool(name="hello")(lambda: "hello")
    return {"shop": await sdk_server(server)}


async def initialize(gateway, token):
    offer = {"protocolVersion": eras.LEGACY[0], "capabilities": {}, "clientInfo": eras.IMPLEMENTATION}
    async with Wire(gateway, "legacy", token, None, {}).post("initialize", offer) as response:
        return response.status, await response.text()


async def test_the_fifty_first_session_waits_for_a_slot(start, shop):
    gateway = await start(shop)
    token = await gateway.token()
    sessions = [await gateway.wire("legacy", token) for _ in range(50)]
    status, text = await initialize(gateway, token)
    assert status == 429 and "limits.sessions_per_token" in text and "limits.when_full" in text
    assert (await initialize(gateway, await gateway.token()))[0] == 200

    async with gateway.http.delete(sessions[0].url, headers=sessions[0].headers):
        assert [(await initialize(gateway, token))[0] for _ in range(2)] == [200, 429]
    assert len(gateway.records("gateway", "session.open")) == 52


async def test_a_tokens_sessions_past_the_rate_are_counted(start, monkeypatch):
    monkeypatch.setattr(session_records, "PER_WINDOW", 3)
    gateway = await start({})
    token = await gateway.token()
    for _ in range(5):
        session = await gateway.wire("legacy", token)
        async with gateway.http.delete(session.url, headers=session.headers) as response:
            assert response.status == 200
    await gateway.wire("legacy", await gateway.token())
    assert [len(gateway.records("gateway", event)) for event in ("session.open", "session.end")] == [3, 1]
    await gateway.clock.skip(61)
    [count] = await eventually(lambda: gateway.records("gateway", "session.count"))
    assert (count["opened"], count["ended"]) == (3, 4)
    for _ in range(4):
        await gateway.wire("legacy", token)
    await gateway.gateway.tasks.cancel()  # A shutdown does this.
    assert len(gateway.records("gateway", "session.open")) == 6
    assert [each["opened"] for each in gateway.records("gateway", "session.count")] == [3, 1]


async def test_an_idle_session_gives_up_its_slot_and_wakes_even_when_all_are_taken(start, shop):
    gateway = await start(shop, limits={"sessions_per_token": 2})
    token = await gateway.token()
    idle, busy = [await gateway.wire("legacy", token) for _ in range(2)]
    await gateway.clock.skip(100)
    await busy.request("ping")
    assert (await initialize(gateway, token))[0] == 429
    await gateway.clock.skip(21)
    assert [(await initialize(gateway, token))[0] for _ in range(2)] == [200, 429]
    assert text_of(await idle.call("shop__hello")) == text_of(await busy.call("shop__hello")) == "hello"


async def test_reclaim_serves_a_client_that_opens_a_session_for_each_call(start, shop):
    gateway = await start(shop, limits={"sessions_per_token": 2, "when_full": "reclaim"})
    token = await gateway.token()
    sessions = [await gateway.wire("legacy", token) for _ in range(5)]
    assert [text_of(await session.call("shop__hello")) for session in sessions] == ["hello"] * 5


async def test_the_official_client_works_after_ten_idle_minutes_and_after_its_upstream_session_has_closed(start, shop):
    gateway = await start({"shop": shop["shop"] | {"era": "legacy"}})
    held = gateway.gateway.context.upstream_sessions
    async with gateway.client("legacy") as client:
        for minutes, still_connected in ((10, True), (31, False)):
            assert text_of(await client.call_tool("shop__hello", {})) == "hello"
            await gateway.clock.skip(minutes * 60)
            await gateway.sweep()
            assert bool(len(held)) == still_connected
        assert text_of(await client.call_tool("shop__hello", {})) == "hello"


async def test_a_session_ends_after_an_idle_day(start, shop):
    gateway = await start(shop)
    session = await gateway.wire("legacy")
    for hours, status in ((23, 200), (23, 200), (25, 404)):
        await gateway.clock.skip(hours * 3600)
        async with session.post("ping") as response:
            assert response.status == status


async def test_the_token_with_most_sessions_loses_one_when_the_store_is_full(start, shop):
    gateway = await start(shop, limits={"stored_sessions": 3})
    modest, greedy = await gateway.wire("legacy"), await gateway.token()
    sessions = [modest] + [await gateway.wire("legacy", greedy) for _ in range(3)]
    async with AsyncExitStack() as stack:
        replies = [await stack.enter_async_context(session.post("ping")) for session in sessions]
        assert [reply.status for reply in replies] == [200, 404, 200, 200]


async def test_the_sweep_runs_by_itself(start, shop):
    gateway = await start({"shop": shop["shop"] | {"era": "legacy"}})
    await (await gateway.wire()).call("shop__hello")
    assert len(gateway.gateway.context.upstream_sessions)
    await gateway.clock.skip(31 * 60)
    await eventually(lambda: not len(gateway.gateway.context.upstream_sessions))
