"""Children and sessions keep their state where they can, and their agents are told where they could not."""

import asyncio
import os
import signal

import pytest

from tests.connectors.mcp.test_children import pid_of
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.misbehaving import stdio, told
from tests.support.outside import npm_server

LOST = "is lost"


def notices(result):
    return [block["text"] for block in result["content"][1:] if LOST in block["text"]]


async def test_a_hundred_tokens_keep_their_children(start):
    gateway = await start({"bad": stdio()})
    wires = [await gateway.wire() for _ in range(100)]
    await asyncio.gather(*(wire.call("bad__read", {"keep": n}) for n, wire in enumerate(wires)))
    results = [await wire.call("bad__read") for wire in wires]
    assert [told(each)["kept"] for each in results] == list(range(100))
    assert not any(map(notices, results))


async def test_past_the_cap_a_newcomer_is_refused_until_a_child_has_been_idle(front):
    gateway, first = await front(stdio(), limits={"children": 2})
    second, third = await gateway.wire(), await gateway.wire()
    pids = [await pid_of(first), await pid_of(second)]
    refused = await third.call("bad__read")
    assert code_of(refused) == "SERVER_BUSY" and "limits.children" in text_of(refused)
    assert [await pid_of(first), await pid_of(second)] == pids
    await gateway.clock.skip(121)
    assert told(await third.call("bad__read"))
    assert "closed while it was idle" in notices(await first.call("bad__read"))[0]


async def test_one_tokens_labels_cannot_reserve_every_child(front):
    gateway, wire = await front(stdio() | {"sharing": "agent"}, limits={"children": 2})
    for label in "abc":
        await pid_of(await gateway.wire(token=wire.token, label=label))
    assert await pid_of(await gateway.wire())


async def test_each_agent_of_a_dead_child_is_told_once(front):
    gateway, wire = await front(stdio())
    colleague, newcomer = [await gateway.wire(token=wire.token, label=label) for label in "ab"]
    await pid_of(wire)
    os.kill(await pid_of(colleague), signal.SIGKILL)
    await eventually(lambda: gateway.backends["bad"].connector.lost_state)
    counts = [len(notices(await each.call("bad__read"))) for each in (wire, colleague, newcomer) * 2]
    assert counts == [1, 1, 0, 0, 0, 0]


async def test_the_agents_that_a_connector_remembers_are_bounded(front):
    gateway, wire = await front(stdio(), limits={"agents_per_connector": 2})
    lost = gateway.backends["bad"].connector.lost_state
    for labels in ("abc", "def"):
        wires = [await gateway.wire(token=wire.token, label=label) for label in labels]
        pids = [await pid_of(each) for each in wires]
        os.kill(pids[-1], signal.SIGKILL)
        await eventually(lambda last=labels[-1]: last in {agent.label for agent in lost})
        assert len(lost) == 2
    assert notices(await wires[-1].call("bad__read"))


@pytest.mark.parametrize("over", ["stdio", "legacy", "sse", "modern"])
async def test_closing_for_idleness_is_told_unless_there_was_no_session(front, upstream, over):
    gateway, wire = await front(stdio() if over == "stdio" else {"url": (await upstream(over)).url})
    await wire.call("bad__write", {"keep": 1})
    await gateway.clock.skip(31 * 60)
    await gateway.sweep()
    assert [len(notices(await wire.call("bad__read"))) for _ in range(2)] == [over != "modern", 0]


async def test_a_session_that_the_server_forgot_is_told_in_the_result_that_finds_it_out(front, upstream):
    server = await upstream()
    _, wire = await front(server)
    await wire.call("bad__write", {"keep": 1})
    server.sessions.clear()
    result = await wire.call("bad__read")
    assert told(result)["kept"] is None and "was ended by the server" in notices(result)[0]


async def test_the_official_client_takes_the_notice_in_a_real_servers_structured_result(start, tmp_path):
    gateway = await start({"memory": npm_server("memory") | {"env": {"MEMORY_FILE_PATH": tmp_path / "graph.jsonl"}}})
    async with gateway.client() as client:
        await client.call_tool("memory__read_graph")
        await gateway.clock.skip(31 * 60)
        await gateway.sweep()
        assert LOST in (await client.call_tool("memory__read_graph")).structured_content["gateway__notice"]
