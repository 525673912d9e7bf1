"""A token's `deny` and `ask` rules, by every route to a tool."""

import asyncio

import pytest

from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.tokens import Tokens
from swarmgate.protocol import eras
from tests.auth.conftest import refusal
from tests.support.clock import eventually
from tests.support.gateway import code_of, messages


@pytest.mark.parametrize("rule", ["up__w*", "up__write@/some/project"])
async def test_a_denied_tool_is_neither_listed_nor_reached(start, up, rule):
    running = await start({"up": up.config, "expert": up.config | {"expose": "handoff"}})
    wire = await running.wire(token=await running.token(deny=[rule, "expert__write"]))
    assert "up__read" in (listed := await wire.tools()) and "up__write" not in listed
    opened = (await wire.call("gateway__handoff", {"specialist": "expert", "intent": "write"}))["structuredContent"]
    found = (await wire.call("gateway__search", {"query": "write"}))["structuredContent"]
    assert not [tool for tool in (*opened["tools"], *found["tools"]) if tool["name"].endswith("write")]
    assert code_of(await wire.call("up__write")) == "FORBIDDEN"
    for tool in ("write", "expert__write", "up__write"):
        assert code_of(await wire.call("gateway__call", {"handle": opened["handle"], "tool": tool})) == "FORBIDDEN"
    parts = [{"data": {"tool": "up__write", "arguments": {}}}]
    message = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": parts}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": message}
    async with wire.http.post(
        f"{running.url}/a2a", json=request, headers=wire.headers | {"a2a-version": "1.0"}
    ) as sent:
        assert "FORBIDDEN" in await sent.text()
    assert not up.calls


async def test_a_denied_resource_is_refused_however_it_is_spelled(start, up):
    running = await start({"up": up.config})
    wire = await running.wire(token=await running.token(deny=["up__doc:///closed/*", "*open*"]))
    assert "result" in await wire.request("resources/read", {"uri": "doc:///open/a"})
    for uri in ("doc:///closed/a", "doc:///%63losed/a", "doc:///open/../closed/a"):
        assert (await wire.request("resources/read", {"uri": uri}))["error"]["data"] == {eras.ERROR: "FORBIDDEN"}


async def test_a_tool_under_ask_is_listed_and_called_only_by_its_name(start, up, era):
    running = await start({"expert": up.config | {"expose": "handoff"}})
    wire = await running.wire(era, await running.token(ask=["expert__write"]))
    assert [name for name in await wire.tools() if name.startswith("expert")] == ["expert__write"]
    assert code_of(await wire.call("expert__write")) is None
    opened = (await wire.call("gateway__handoff", {"specialist": "expert", "intent": "write"}))["structuredContent"]
    handle = {"handle": opened["handle"]}
    assert code_of(await wire.call("gateway__call", handle | {"tool": "write"})) == "FORBIDDEN"
    assert code_of(await wire.call("gateway__call", handle | {"tool": "read"})) is None
    assert code_of(await wire.call("expert__write")) is None
    assert [call["name"] for call in up.calls] == ["write", "read", "write"]


async def test_new_rules_replace_the_old_at_once(start, up):
    running = await start({"up": up.config | {"tools": {"write": {"approve": True}}}})
    wire = await running.wire("legacy", await running.token("ada", deny=["up__read"]))
    unheard = Tokens(running.gateway.installation.records, running.clock, MasterKey.load().cli_token)
    await unheard.load()
    waiting = wire.start("up__write")
    await eventually(lambda: running.perform("approvals/list"))
    async with wire.http.get(wire.url, headers=wire.headers) as stream:
        await running.perform("tokens/rules", name="ada", deny=["up__write"])
        heard = await asyncio.wait_for(anext(messages(stream)), 10)
    assert heard["method"] in eras.LIST_CHANGES.values()
    assert code_of(await waiting) == "FORBIDDEN" and code_of(await wire.call("up__read")) is None
    assert running.records(event="token.rules")[0]["deny"] == ["up__write"]
    await unheard.sync()  # A replica that missed the message polls like this.
    assert unheard.find("ada").scopes.deny == ("up__write",)


async def test_a_rule_that_could_never_hold_is_refused(start, up):
    running = await start({"up": up.config})
    for rule, said in (("up", "'up__*'"), ("up@/shop", "'up__*'"), ("up__*@~/shop", "absolute"), ("@/shop", "GLOB")):
        assert said in await refusal(running, "tokens/create", name="ada", deny=[rule])
