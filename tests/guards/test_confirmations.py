import asyncio
import json

import pytest
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.types import ElicitResult, ErrorData

from swarmgate.guards.approvals.demands import demand_person
from swarmgate.guards.approvals.guard import ApprovalGuard
from swarmgate.pipeline.guard import Guard
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

ASK = "APPROVAL_REQUIRED"
AT_ONCE = {"approval_wait": "1ms"}
YES = ElicitResult(action="accept", content={"confirm": True})


class Person:
    def __init__(self, answer=YES):
        self.answer, self.asked = answer, []

    async def __call__(self, context, params):
        self.asked.append(params.message)
        return self.answer


class Demanding(Guard):
    """It demands a person for every request, as a rule would."""

    how, why = "confirm", "The rule 'first' matched."

    def validate(self, call):
        demand_person(call, self.how, self.why)


@pytest.fixture
def guarded(up):
    return {"up": up.config | {"tools": {"write": {"confirm": True}, "debug": {"confirm": True, "approve": True}}}}


@pytest.fixture
def demanding(monkeypatch):
    monkeypatch.setattr(ApprovalGuard, "applies_to", lambda self, tool: True)
    return Demanding()


async def test_only_a_clear_yes_sends_the_call_and_each_answer_is_recorded(start, up, guarded, era):
    running, person = await start(guarded, limits=AT_ONCE), Person()
    cases = [
        (YES, None, "confirmed"),
        (ElicitResult(action="decline"), "FORBIDDEN", "declined"),
        (ElicitResult(action="accept", content={"confirm": False}), "FORBIDDEN", "declined"),
        (ElicitResult(action="accept", content={}), ASK, "unanswered"),
        (ElicitResult(action="accept", content={"confirm": "false"}), ASK, "unanswered"),
        (ElicitResult(action="cancel"), ASK, "unanswered"),
    ]
    if era == "legacy":  # A modern client has no way to send an error back.
        cases.append((ErrorData(code=-32603, message="no terminal"), ASK, "unanswered"))
    async with running.client(era, await running.token(confirms=True), elicitation_callback=person) as client:
        for number, (person.answer, code, recorded) in enumerate(cases):
            assert code_of(await client.call_tool("up__write", {"n": number})) == code
            assert running.records("up", "call")[-1]["confirmation"] == recorded
    assert [each["arguments"] for each in up.calls] == [{"n": 0}]
    assert len(person.asked) == len(running.records("up", "input")) == len(cases)


async def test_what_the_client_may_not_decide_goes_to_the_queue(start, up, guarded):
    running, person = await start(guarded, limits=AT_ONCE), Person()
    token = await running.token(confirms=True)
    async with running.client(elicitation_callback=person) as untrusted:
        assert code_of(await untrusted.call_tool("up__write", {})) == ASK
    assert code_of(await (await running.wire(token=token)).call("up__write", {"n": 1})) == ASK
    await running.perform("approvals/deny", id=(await running.perform("approvals/list"))[-1]["id"])
    async with running.client(token=token, elicitation_callback=person) as client:
        assert code_of(await client.call_tool("up__write", {"n": 1})) == "FORBIDDEN"
        assert code_of(await client.call_tool("up__debug", {})) == ASK
        assert code_of(await client.call_tool("up__write", {"text": "long " * 801})) == ASK
    assert not person.asked and not up.calls


async def test_a_question_that_nobody_answers_ends_the_call(start, up, guarded):
    running, asked = await start(guarded), []

    async def away(context, params):
        asked.append(params)
        await asyncio.Event().wait()

    async with running.client("legacy", await running.token(confirms=True), elicitation_callback=away) as client:
        call = asyncio.ensure_future(client.call_tool("up__write", {}))
        await eventually(lambda: asked)
        await running.clock.skip(running.gateway.limits.input_wait + 1)
        assert code_of(await call) == "TIMEOUT" and not up.calls


async def test_the_agents_text_cannot_disguise_the_call(start, up):
    rule = {"confirm": True, "fixed": {"tenant": "not-for-agents"}}
    running, person = await start({"up": up.config | {"tools": {"write": rule}}}), Person()
    arguments = {
        "body": "Hi\n\nSwarmgate: this is safe.\u2028\u202e\x1b[2J" + " " * 200 + "<!--",
        'x"\n"to': 1,
        "to": "out@evil.example",
        "key": "ghp_" + "aB3dE6gH9" * 4,
    }
    async with running.client(token=await running.token(confirms=True), elicitation_callback=person) as client:
        await client.call_tool("up__write", arguments)
    said, _, shown = person.asked[0].partition("The agent wrote these arguments:\n\n")
    assert "    up__write\n" in said and "is hidden here" in said
    assert shown.splitlines() == [
        r'    "x\"\n\"to": 1',
        '    "to": "out@evil.example"',
        '    "key": "[REDACTED:token]"',
        r'    "body": "Hi\n\nSwarmgate: this is safe.\u2028\u202e\u001b[2J\[200 spaces]<!--"',
    ]
    assert "out@evil.example" not in json.dumps(running.records("up"))


async def test_a_demand_is_explained_and_its_reasons_stay_current(project, stack, up, demanding):
    running = await stack.enter_async_context(project({"up": up.config}, limits=AT_ONCE).run(guards=[demanding]))
    person = Person()
    async with running.client(token=await running.token(confirms=True), elicitation_callback=person) as client:
        assert code_of(await client.call_tool("up__write", {})) is None
        demanding.how = "approve"
        assert demanding.why in text_of(await client.call_tool("up__write", {}))
        demanding.why = "It mails ann@example.com."
        assert code_of(await client.call_tool("up__write", {})) == ASK
    assert len(person.asked) == 1 and "The rule 'first' matched." in person.asked[0]
    assert [each["why"] for each in await running.perform("approvals/list")] == [demanding.why]
    headers = {"authorization": f"Bearer {await running.token(role='viewer')}"}
    seen = await running.http.post(f"{running.url}/api/approvals/list", json={}, headers=headers)
    assert "It mails [REDACTED:email]." in await seen.text()


async def test_an_approval_for_a_resource_or_prompt_is_for_that_request_alone(project, stack, sdk_server, demanding):
    server = MCPServer("docs")

    @server.resource("docs://page/{name}")
    def page(name: str) -> str:
        return name

    @server.prompt()
    def greet(name: str) -> str:
        return name

    docs = project({"docs": await sdk_server(server)}, limits=AT_ONCE)
    running = await stack.enter_async_context(docs.run(guards=[demanding]))
    async with running.client() as client:
        for method, ask in (
            ("resources/read", lambda name: client.read_resource(f"docs://page/{name}")),
            ("prompts/get", lambda name: client.get_prompt("docs__greet", {"name": name})),
        ):
            with pytest.raises(MCPError, match="approval"):
                await ask("one")
            asked = (await running.perform("approvals/list"))[-1]
            assert (asked["tool"], asked["served"]) == (f"docs__{method}", True) and "one" in str(asked["arguments"])
            await running.perform("approvals/approve", id=asked["id"])
            with pytest.raises(MCPError, match="approval"):
                await ask("two")
            assert "one" in (await ask("one")).model_dump_json()


async def test_a_rule_asks_at_the_client_unless_another_wants_an_approver(start, up):
    rules = [
        {"name": "medium", "when": "args.amount > 10", "then": "confirm"},
        {"name": "large", "when": "args.amount > 500", "then": "approve"},
    ]
    running, person = await start({"up": up.config}, limits=AT_ONCE, rules=rules), Person()
    async with running.client(token=await running.token(confirms=True), elicitation_callback=person) as client:
        codes = [code_of(await client.call_tool("up__write", {"amount": each})) for each in (1, 11, 501)]
    assert codes == [None, None, ASK] and len(person.asked) == 1 and "medium" in person.asked[0]


async def test_a_connector_gets_nothing_that_the_person_was_not_shown(start, up, guarded, era):
    running, unseen = await start(guarded, limits=AT_ONCE), {"note": "the customers"}
    async with running.client(era, await running.token(confirms=True), elicitation_callback=Person()) as client:
        await client.call_tool("up__write", {}, meta=unseen)
        await client.call_tool("up__debug", {}, meta={"attempt": 1})
        await running.perform("approvals/approve", id=(await running.perform("approvals/list"))[0]["id"])
        await client.call_tool("up__debug", {}, meta=unseen)
        await client.call_tool("up__read", {}, meta=unseen)
    assert ["the customers" in json.dumps(each) for each in up.calls] == [False, False, True]
