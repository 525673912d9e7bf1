"""An agent on the official SDK, behind the gateway."""

import json

import pytest

from swarmgate.config.limits import Limits
from swarmgate.egress import Egress
from tests.a2a.clients import LARGE
from tests.egress.network import Network
from tests.support.clock import eventually
from tests.support.gateway import Project, code_of, text_of, write_config

SEND, GET, CANCEL = (f"planner__{tool}" for tool in ("send_message", "get_task", "cancel_task"))


async def shown(wire, tool=SEND, **arguments):
    result = await wire.call(tool, arguments)
    assert "structuredContent" in result, result
    return result["structuredContent"]


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_conversation(start, agent, streaming):
    planner = await agent(streaming=streaming)
    running = await start({"planner": {"a2a": planner.url, "headers": {"X-Team": "blue"}}})
    wire = await running.wire()
    assert "Booking: Books a seat." in (await wire.tools())[SEND]["description"]
    assert (await shown(wire, text="hello"))["text"] == "hi"

    asked = await shown(wire, text="book")
    assert (asked["state"], asked["text"]) == ("input_required", "Which day?")
    async with running.client(token=wire.token) as client:
        answer = {"text": "Monday", "data": {"seats": 2}, "task_id": asked["task_id"]}
        result = await client.call_tool(SEND, answer)
    done = json.loads(text_of(result))
    assert (done["state"], done["task_id"]) == ("completed", asked["task_id"])
    [plan] = done["artifacts"]
    assert plan["text"].startswith("Monday: ask [REDACTED:email") and repr(plan["data"]) == "[{'seats': 2}]"
    assert (result.content[1].type, result.content[1].data) == ("image", "AAEC")
    assert await shown(wire, GET, task_id=done["task_id"]) == done | {"gateway__notice": result.content[-1].text}

    failed = await wire.call(SEND, {"text": "break", "context_id": done["context_id"]})
    assert failed["isError"] and failed["structuredContent"]["context_id"] == done["context_id"]
    assert planner.headers[-1]["x-team"] == "blue"
    assert running.records("planner", "call")[-1]["trace_id"] in planner.headers[-1]["traceparent"]
    assert "a2a_code" in text_of(await wire.call(SEND, {"text": "more", "task_id": done["task_id"]}))
    assert code_of(await wire.call(SEND, {})) == "VALIDATION_ERROR"


@pytest.mark.parametrize("streaming", [True, False])
async def test_progress_is_relayed_and_a_caller_that_leaves_cancels_the_task(start, agent, streaming):
    planner = await agent(streaming=streaming)
    wire = await (await start({"planner": {"a2a": planner.url}})).wire()
    call = wire.start(SEND, {"text": "slow"}, _meta={"progressToken": 1})
    await eventually(lambda: "thinking" in [each["params"]["message"] for each in wire.heard])
    call.cancel()
    await planner.cancelled.wait()


async def test_a_handle_is_good_only_for_its_token(start, agent):
    planner = await agent()
    running = await start({"planner": {"a2a": planner.url}})
    owner, other = await running.wire(), await running.wire()
    begun = await shown(owner, text="slow", wait=False)
    await planner.began.wait()
    for handle in (begun["task_id"], begun["task_id"].partition("~")[0], "é"):
        for tool, arguments in ((GET, {}), (CANCEL, {}), (SEND, {"text": "x"})):
            assert code_of(await other.call(tool, arguments | {"task_id": handle})) == "VALIDATION_ERROR"
    assert code_of(await other.call(SEND, {"text": "x", "context_id": begun["context_id"]})) == "VALIDATION_ERROR"
    assert (await shown(owner, GET, task_id=begun["task_id"]))["state"] == "working"
    cancelled = await owner.call(CANCEL, {"task_id": begun["task_id"]})
    assert (cancelled["isError"], cancelled["structuredContent"]["state"]) == (False, "canceled")


async def test_an_agent_is_a_specialist(start, agent):
    wire = await (await start({"planner": {"a2a": (await agent()).url, "expose": "handoff"}})).wire("legacy")
    assert code_of(await wire.call(SEND, {"text": "hello"})) == "HANDOFF_REQUIRED"
    assert not (await wire.call("gateway__handoff", {"specialist": "planner", "intent": "book a seat"})).get("isError")
    assert (await shown(wire, text="hello"))["text"] == "hi"


async def test_another_origin_in_a_card_meets_the_guard(project, agent):
    inner = await agent()
    port = int(inner.url.rpartition(":")[2])
    outer = await agent(points_to=f"http://inner.test:{port}")
    network = Network({"inner.test": ["127.0.0.1"]})
    network.ports = {port, int(outer.url.rpartition(":")[2])}
    connectors = {
        "planner": {"a2a": outer.url},
        "keyed": {"a2a": outer.url, "headers": {"X-Team": "blue"}},
        "permitted": {"a2a": f"{outer.url}/.well-known/agent-card.json", "egress": {"private": f"inner.test:{port}"}},
    }
    async with project(connectors).run(egress=Egress(Limits(), network, network.dial)) as running:
        wire = await running.wire()
        assert "connectors.keyed.egress.allow" in text_of(await wire.call("keyed__send_message", {"text": "hello"}))
        assert network.looked_up == []
        assert code_of(await wire.call(SEND, {"text": "hello"})) == "EGRESS_DENIED"
        assert ("127.0.0.1", port) not in network.dialled
        assert (await shown(wire, "permitted__send_message", text="hello"))["text"] == "hi"
        surface = await running.backends["planner"].connector.listing()
        assert (surface.hosts, surface.credentials) == ((f"inner.test:{port}",), ("staff",))


async def test_an_unusable_agent_is_explained(start, agent):
    old = await agent(version="0.3")
    wire = await (await start({"old": {"a2a": old.url}, "astray": {"a2a": f"{old.url}/x"}})).wire()
    assert "offers JSONRPC 0.3, and the gateway speaks JSONRPC 1.0" in text_of(await wire.call("old__send_message"))
    assert "HTTP 404; check that connectors.astray.a2a" in text_of(await wire.call("astray__send_message"))


async def test_a_gateway_behind_a_gateway_keeps_large_integers(start, desk, stack, tmp_path_factory):
    inner = await start({"desk": desk.config})
    planner = {"a2a": inner.url, "headers": {"Authorization": f"Bearer {await inner.token()}"}}
    write_config(folder := tmp_path_factory.mktemp("outer"), {"planner": planner})
    wire = await (await stack.enter_async_context(Project(folder).run())).wire()
    assert "desk__add" in (await wire.tools())[SEND]["description"]
    done = await shown(wire, data={"tool": "desk__add", "arguments": {"a": LARGE, "b": 2}})
    assert done["artifacts"][0]["data"] == [{"result": LARGE + 2}]
