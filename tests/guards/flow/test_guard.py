import asyncio
import json
import re

import pytest
from mcp import types
from sqlalchemy import text

from swarmgate.config.load import load_config
from swarmgate.connectors.base import ConnectorNotification
from swarmgate.protocol import eras, uris
from tests.guards.flow.conftest import ASK, LIMITS, read_both, tags_of
from tests.support.clock import eventually
from tests.support.gateway import code_of, messages, text_of


async def test_a_call_that_sends_waits_once_its_token_has_both_tags(start, office):
    running = await start(office.connectors, limits=LIMITS)
    token = await running.token("ada")
    async with running.client("modern", token) as client, running.client("legacy", token, "other") as other:
        await client.call_tool("crm__read", {})
        assert code_of(await client.call_tool("mail__send", {"text": "early"})) is None
        assert (await other.call_tool("web__fail", {})).is_error
        held = await client.call_tool("mail__send", {"text": "late"})
        assert code_of(held) == ASK and office.sent == ["early"]
        [asked] = await running.perform("approvals/list")
        for chain, tool in (("crm", "crm__read"), ("web", "web__fail")):
            named = f"{tool} (call {running.records(chain, 'call')[0]['call_id']})"
            assert named in text_of(held) and named in asked["why"]
        assert code_of(await (await running.wire()).call("mail__send", {"text": "another token"})) is None
        await running.perform("approvals/approve", id=asked["id"])
        assert code_of(await client.call_tool("mail__send", {"text": "late"})) is None
        assert code_of(await client.call_tool("mail__send", {"text": "late"})) == ASK
        await running.perform("flow/reset", token="ada")
        assert code_of(await client.call_tool("mail__send", {"text": "clean"})) is None
    assert len(running.records("gateway", "flow.reset")) == 1


@pytest.mark.parametrize(("then", "code"), [("deny", "FORBIDDEN"), ("log", None), ("confirm", ASK)])
async def test_each_verdict_with_tags_for_each_agent(start, office, then, code):
    running = await start(office.connectors, limits=LIMITS, flow={"then": then, "per": "agent"})
    token = await running.token()
    wire, other = await running.wire(token=token, label="bo@example.com"), await running.wire(token=token, label="b")
    await read_both(wire)
    assert code_of(await wire.call("mail__send")) == code
    assert code_of(await other.call("mail__send")) is None
    assert [each.get("flow") for each in running.records("mail", "call")] == [then, None]
    [holder] = await running.perform("flow/list")
    assert holder["agent"].startswith("[REDACTED:email] #")


async def test_tags_end_only_after_a_day_without_any_call(start, office):
    running = await start(office.connectors, limits=LIMITS)
    await read_both(wire := await running.wire())
    for _ in range(2):
        await running.clock.skip(23 * 3600)
        await wire.call("mail__read")
    await running.sweep()
    assert code_of(await wire.call("mail__send")) == ASK
    await running.clock.skip(24 * 3600 + 61)
    assert code_of(await wire.call("mail__send")) is None and await tags_of(running) == {}


async def test_every_kind_of_output_brings_its_tags(start, office):
    office.connectors["mail"]["tools"]["send"] = {"unmask": {"text": "email"}}
    running = await start(office.connectors, limits=LIMITS)
    wire = await running.wire("legacy", await running.token("ada"))

    async def brought():
        found = await tags_of(running)
        await running.perform("flow/reset", everything=True)
        return {tag: source for (_, tag), source in found.items()}

    first = json.dumps(await wire.call("crm__read", {"lines": 500}))
    assert await brought() == {"private": "crm__read"}
    await wire.call("gateway__more", {"cursor": re.search(r"\b[0-9a-f]{16}\b", first)[0]})
    assert await brought() == {"private": "a later page of crm__read"}
    await wire.request("resources/read", {"uri": uris.qualified("web", "note://fixed")})
    assert await brought() == {"untrusted": "a resource of web"}
    await wire.request("prompts/get", {"name": "web__draft"})
    assert await brought() == {"untrusted": "web__draft"}

    slow = wire.start("web__slow", _meta={"progressToken": 1})
    await eventually(lambda: wire.heard)
    assert await brought() == {"untrusted": "web__slow"}
    office.go.set()
    await slow
    assert await tags_of(running) == {("ada", "untrusted"): "web__slow"}
    held = await wire.call("mail__send", {"text": re.search(r"\[REDACTED:email:\w+\]", first)[0]})
    assert code_of(held) == ASK and "a masked value that this call restores" in text_of(held)
    assert await brought() == {"untrusted": "web__slow"}

    opened = await wire.call("gateway__handoff", {"specialist": "desk", "intent": "Help", "state": {"id": 1}})
    assert await brought() == {}
    await wire.call("gateway__return", {"handle": opened["structuredContent"]["handle"]})
    assert await brought() == {"private": "a handoff from desk"}

    await wire.request("logging/setLevel", {"level": "info"})
    async with wire.http.get(wire.url, headers=wire.headers) as stream:
        for number in range(3):
            notice = ConnectorNotification("web", "", eras.LOG_MESSAGE, {"level": "error", "data": number})
            running.gateway.catalogue.hear(notice)
        heard = (each["params"]["data"] async for each in messages(stream) if each["method"] == eras.LOG_MESSAGE)
        assert await anext(heard) == 0
        assert await tags_of(running) == {("ada", "untrusted"): "a notification of web"}
        assert [await anext(heard), await anext(heard)] == [1, 2]
        await brought()
        await wire.request("resources/subscribe", {"uri": uris.qualified("crm", "note://fixed")})
        assert await brought() == {"private": "a notification of crm"}


async def test_a_stored_a2a_task_brings_its_tags_again(start, office):
    running = await start(office.connectors, limits=LIMITS)
    headers = {"authorization": f"Bearer {await running.token('ada')}", "a2a-version": "1.0"}

    async def request(method, params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with running.http.post(f"{running.url}/a2a", json=body, headers=headers) as response:
            return (await response.json())["result"]

    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {"tool": "crm__read"}}]}
    task = (await request("SendMessage", {"message": message}))["task"]
    for method, params in (("GetTask", {"id": task["id"]}), ("ListTasks", {})):
        assert await running.perform("flow/reset", token="ada") == {"ended": 1}
        await request(method, params)
        assert await tags_of(running) == {("ada", "private"): f"the A2A task {task['id']}"}


async def test_every_way_out_is_judged(start, office):
    office.connectors["desk"]["delegation"] = {"secret": "s" * 40}
    running = await start(office.connectors, limits=LIMITS)
    token = await running.token()
    wire = await running.wire("legacy", token)

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"text": "the customers"})

    async with running.client("modern", token, elicitation_callback=answer) as client:
        asking = asyncio.ensure_future(client.call_tool("mail__send_answer", {}))
        await eventually(lambda: any(call.sent for call in running.running_calls))
        await read_both(wire)
        office.go.set()
        assert code_of(await asking) == "OUTCOME_UNKNOWN" and "answer was withheld" in text_of(await asking)

    async def outcome(method, params):
        found = re.search(f"{ASK}|FORBIDDEN", json.dumps(response := await wire.request(method, params)))
        assert found or "result" in response, response
        return found and found[0]

    fixed, chosen = uris.qualified("mail", "note://fixed"), uris.qualified("mail", "note://about/")
    assert await outcome("resources/read", {"uri": fixed}) is None
    assert await outcome("resources/read", {"uri": chosen + "customers"}) == ASK
    assert await outcome("resources/read", {"uri": chosen + "ada@example.com"}) == ASK
    assert "ada@example.com" in json.dumps((await running.perform("approvals/list"))[-1]["arguments"])
    assert "ada@example.com" not in json.dumps([running.records("mail"), running.records("gateway")])
    assert await outcome("resources/subscribe", {"uri": chosen + "customers"}) == "FORBIDDEN"
    assert await outcome("prompts/get", {"name": "mail__draft"}) is None
    assert await outcome("prompts/get", {"name": "mail__draft", "arguments": {"topic": "customers"}}) == ASK
    completion = {"ref": {"type": "ref/prompt", "name": "mail__draft"}, "argument": {"name": "topic", "value": "c"}}
    assert await outcome("completion/complete", completion) == "FORBIDDEN"
    assert code_of(await wire.call("gateway__handoff", {"specialist": "desk", "intent": "customers"})) == ASK
    assert office.sent == []


async def test_while_tags_are_out_of_reach_nothing_tagged_comes_or_goes(start, office):
    running = await start(office.connectors, limits=LIMITS)
    wire, records = await running.wire(), running.gateway.installation.records
    await records.write(lambda connection: connection.execute(text("ALTER TABLE flow_tags RENAME TO gone")))
    codes = [code_of(await wire.call(tool)) for tool in ("crm__read", "mail__send", "mail__read")]
    assert codes == ["SERVER_BUSY", ASK, None]


async def test_progress_after_a_reset_brings_its_tag_before_it_is_heard(start, office):
    running = await start(office.connectors, limits=LIMITS)
    wire = await running.wire("legacy", await running.token("ada"))
    call = wire.start("web__late", _meta={"progressToken": 1})
    await eventually(lambda: any(each.sent for each in running.running_calls))
    assert await running.perform("flow/reset", token="ada") == {"ended": 1}
    office.go.set()
    await eventually(lambda: wire.heard)
    assert await tags_of(running) == {("ada", "untrusted"): "web__late"}
    office.end.set()
    await call


async def test_a_single_gateway_does_not_read_tags_that_it_knows(start, office):
    running = await start(office.connectors, limits=LIMITS, flow={"then": "log"})
    wire, records = await running.wire(), running.gateway.installation.records
    await read_both(wire)
    await wire.call("mail__send")
    await records.write(lambda connection: connection.execute(text("DELETE FROM flow_tags")))
    await read_both(wire)
    await wire.call("mail__send")
    assert [each.get("flow") for each in running.records("mail", "call")] == ["log", "log"]
    assert await tags_of(running) == {}


def test_the_tags_of_matching_rules_add_up(project):
    rules = {"*": {"flow": "Private"}, "send*": {"flow": ["sends"]}, "send": {"flow": [], "approve": True}}
    config = load_config(project({"mail": {"command": "mail", "tools": rules}}).folder / "swarmgate.yaml")
    assert config.connectors["mail"].rule_for("send").flow == ("private", "sends")
