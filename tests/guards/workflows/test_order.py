"""Which call a gate lets through."""

import base64
import json
import re
from pathlib import Path

import pytest

from swarmgate.guards.workflows import store as gates
from swarmgate.protocol import eras
from tests.guards.workflows.conftest import FLOW
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of


def advised(result):
    return sorted(re.findall(r"<action>shop__(\w+)</action>", text_of(result)))


async def test_steps_run_only_in_order_and_a_refusal_says_what_is_allowed(run, shop, era):
    gateway = await run()
    async with gateway.client(era) as client:
        listed = (await client.list_tools()).tools
        assert not any(eras.GATE in (tool.meta or {}) for tool in listed)
        early = await client.call_tool("shop__pay", {})
        assert (early.is_error, code_of(early), advised(early)) == (True, "FORBIDDEN", ["add", "help"])
        assert "in the state empty" in text_of(early)
        for name in ("add", "add", "view", "pay", "help"):
            assert text_of(await client.call_tool(f"shop__{name}", {})) == name
        again = await client.call_tool("shop__pay", {})
        assert (code_of(again), advised(again)) == ("FORBIDDEN", ["help"])
        assert "Do not retry" in text_of(again)
    assert await eventually(lambda: json.dumps(gateway.records("shop")).count('"FORBIDDEN"') == 2)
    assert shop.ran == ["add", "add", "view", "pay", "help"]


async def test_the_list_does_not_change_and_only_a_success_advances(run):
    wire = await (await run()).wire()
    listed = await wire.tools()
    assert (await wire.call("shop__add", {"fail": True}))["isError"]
    assert code_of(await wire.call("shop__add", {"fail": []})) == "VALIDATION_ERROR"
    assert code_of(await wire.call("shop__view")) == "FORBIDDEN"
    await wire.call("shop__add")
    assert text_of(await wire.call("shop__view")) == "view"
    assert await wire.tools() == listed


async def test_a_refusal_names_no_tool_outside_the_token(run):
    gateway = await run()
    wire = await gateway.wire(token=await gateway.token(allow=["shop__pay"]))
    refused = await wire.call("shop__pay")
    assert (code_of(refused), advised(refused)) == ("FORBIDDEN", [])


async def test_each_agent_and_each_workflow_has_its_own_state(run, shop):
    shop.add("other", workflow=FLOW | {"id": "other"}, states=["empty"])
    gateway = await run()
    token = await gateway.token()
    first = await gateway.wire(token=token, label="a")
    await first.call("shop__add")
    assert text_of(await first.call("shop__other")) == "other"
    agents = [await gateway.wire(token=each, label=label) for each, label in ((token, "a"), (token, "b"), (None, "a"))]
    assert [code_of(await each.call("shop__view")) for each in agents] == [None, "FORBIDDEN", "FORBIDDEN"]


@pytest.mark.parametrize(
    ("era", "label", "code"), [("legacy", "a", None), ("legacy", None, "FORBIDDEN"), ("modern", None, None)]
)
async def test_only_an_unlabelled_session_starts_again_on_reconnecting(run, era, label, code):
    gateway = await run()
    token = await gateway.token()
    async with gateway.client(era, token, label) as client:
        await client.call_tool("shop__add", {})
    async with gateway.client(era, token, label) as client:
        assert code_of(await client.call_tool("shop__view", {})) == code


async def test_a_tool_whose_gate_cannot_be_read_is_not_served(run, shop):
    shop.add("typo", workflow=FLOW, states=["crat"])
    shop.add("bare", states=["cart"])
    shop.add("rival", workflow=FLOW | {"initial": "cart"}, states=["cart"])
    wire = await (await run()).wire()
    assert sorted(await wire.tools()) == ["shop__add", "shop__help", "shop__pay", "shop__view"]
    for name in ("typo", "bare", "rival"):
        await wire.request("tools/call", {"name": f"shop__{name}"})
    assert shop.ran == []


async def test_at_the_cap_the_token_with_most_states_loses_its_oldest(run, monkeypatch):
    monkeypatch.setattr(gates, "WORKFLOWS", 3)
    gateway = await run()
    token = await gateway.token()
    agents = [await gateway.wire()] + [await gateway.wire(token=token, label=label) for label in "abc"]
    for wire in agents:
        await wire.call("shop__add")
    assert [code_of(await each.call("shop__view")) for each in agents] == [None, "FORBIDDEN", None, None]


async def test_a_bundle_is_gated_across_hibernation_and_a_deploy(start, tmp_path):
    def source(flow, last):
        tools = f'add: {{event: "ADD", handler: () => "add"}}, view: {{states: ["{last}"], handler: () => "view"}}'
        return f"swarmgate.connector({{workflow: {json.dumps(flow)}, tools: {{{tools}}}}});"

    async def deploy(text):
        await gateway.perform("bundles/deploy", name="shop", bundle=base64.b64encode(text.encode()).decode())

    (tmp_path / "shop.js").write_text(source(FLOW, "cart"))
    gateway = await start({"shop": {"bundle": "shop.js"}})
    wire = await gateway.wire()
    assert code_of(await wire.call("shop__view")) == "FORBIDDEN"
    await wire.call("shop__add")
    await gateway.clock.skip(301)
    await gateway.sweep()
    await deploy(source(FLOW, "cart") + "// again")
    assert text_of(await wire.call("shop__view")) == "view"
    await deploy(source({"initial": "new", "states": {"new": {"on": {"ADD": "full"}}, "full": {}}}, "full"))
    assert "in the state new" in text_of(await wire.call("shop__view"))


async def test_the_example_of_the_manual_is_refused_as_it_says(start, tmp_path):
    page = (Path(__file__).parents[3] / "docs/workflows.md").read_text()
    script, refusal = re.findall(r"(?ms)^```\w+\n(.*?)\n```", page)
    (tmp_path / "shop.js").write_text(script)
    wire = await (await start({"shop": {"bundle": "shop.js"}})).wire()
    assert text_of(await wire.call("shop__pay")) == refusal


async def test_a_step_whose_isolate_is_stopped_leaves_the_state_and_frees_the_gate(start, tmp_path):
    add = "add: {event: 'ADD', handler: ({big}) => (big ? new ArrayBuffer(2 ** 40) : 'add')}"
    view = "view: {states: ['cart'], handler: () => 'view'}"
    (tmp_path / "shop.js").write_text(
        f"swarmgate.connector({{workflow: {json.dumps(FLOW)}, tools: {{{add}, {view}}}}})"
    )
    wire = await (await start({"shop": {"bundle": "shop.js"}})).wire()
    calls = [("add", {"big": True}), ("view", {}), ("add", {}), ("view", {})]
    codes = [code_of(await wire.call(f"shop__{name}", arguments)) for name, arguments in calls]
    assert codes == ["SANDBOX_MEMORY", "FORBIDDEN", None, None]
