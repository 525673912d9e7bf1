"""Features that could undo each other, used together."""

import json

import pytest

from tests.guards.handoff.test_handoff import hand
from tests.guards.test_approvals import ASK, AT_ONCE, pending
from tests.pipeline.upstream import tool
from tests.support.gateway import code_of, text_of


async def test_a_decoy_springs_under_its_short_name_in_a_handoff(start, up):
    running = await start({"far": up.config | {"expose": "handoff"}}, traps={"decoys": {"far__write": "Writes."}})
    wire = await running.wire()
    result = await wire.call("gateway__call", {"handle": await hand(wire, "far"), "tool": "write"})
    assert not up.calls and code_of(result) == code_of(await wire.call("far__read")) == "HALTED"


async def test_a_script_meets_rules_with_fixed_and_converted_arguments_and_is_not_shown_them(start, up):
    up.tools.append(tool("pay", {"properties": {"amount": {"type": "integer"}, "org": {"type": "string"}}}))
    config = up.config | {"expose": "search", "tools": {"pay": {"verb": "action", "fixed": {"org": "hidden-org"}}}}
    rules = [{"name": "large", "when": 'args.amount > 500 && args.org == "hidden-org"', "then": "approve"}]
    running = await start({"up": config}, rules=rules, scripts=True, limits=AT_ONCE)
    wire = await running.wire()
    code = 'await tools.up__pay({amount: "5"}); await tools.up__pay({amount: "501"});'
    result = await wire.call("gateway__run", {"code": code})
    assert ASK in text_of(result) and "<writes_sent>" in json.dumps(result) and "hidden-org" not in json.dumps(result)
    await running.perform("approvals/approve", id=(await pending(running))["id"])
    assert code_of(await wire.call("gateway__call", {"tool": "up__pay", "arguments": '{"amount": 501}'})) is None
    assert [each["arguments"] for each in up.calls] == [{"amount": each, "org": "hidden-org"} for each in (5, 501)]


async def test_flow_tags_add_up_across_a_script_and_a_wrapped_call(start, up):
    tools = {"read": {"flow": ["private"]}, "debug": {"flow": ["untrusted"]}, "write": {"flow": ["sends"]}}
    running = await start({"up": up.config | {"expose": "search", "tools": tools}}, scripts=True, flow={"then": "deny"})
    wire = await running.wire()
    assert code_of(await wire.call("gateway__run", {"code": "await tools.up__read({});"})) is None
    assert code_of(await wire.call("gateway__call", {"tool": "up__debug"})) is None
    assert code_of(await wire.call("gateway__call", {"tool": "up__write"})) == "FORBIDDEN"
    wrapped = 'await tools.gateway__call({tool: "up__write"});'
    for code in ("await tools.up__write({});", wrapped):
        assert "can send data out" in text_of(await wire.call("gateway__run", {"code": code}))
    assert len(up.calls) == 2


async def test_a_rule_that_is_only_tried_reads_arguments_as_a_live_one_would(start, up):
    running = await start({"up": up.config})
    rules = [{"name": "one", "when": "args.id == 42", "then": "deny"}]
    assert (await running.perform("rules/try", name="up__write", arguments={"id": 42}, rules=rules))[
        "verdict"
    ] == "deny"
    with pytest.raises(Exception, match="could also be read as JSON number"):
        await running.perform("rules/try", name="up__write", arguments={"id": "42"}, rules=rules)


async def test_erasing_a_person_ends_their_approvals_and_lifts_no_flow_tag(start, up):
    tools = {"read": {"flow": ["private", "untrusted"]}, "write": {"flow": ["sends"]}}
    running = await start({"up": up.config | {"tools": tools}}, limits=AT_ONCE)
    wire = await running.wire(token=await running.token("leaver"))
    assert [code_of(await wire.call(name)) for name in ("up__read", "up__write")] == [None, ASK]
    await running.perform("approvals/approve", id=(await pending(running))["id"])
    assert (await running.perform("audit/erase", token="leaver"))["approvals"] == 1
    assert "leaver" not in json.dumps(await running.perform("flow/list"))
    assert code_of(await wire.call("up__write")) == ASK and len(up.calls) == 1


async def test_a_replay_sees_the_fixed_and_converted_arguments_of_a_script(start, up):
    up.tools.append(tool("pay", {"properties": {"amount": {"type": "integer"}, "org": {"type": "string"}}}))
    running = await start({"up": up.config | {"tools": {"pay": {"fixed": {"org": "acme"}}}}}, scripts=True)
    code = 'for (const amount of ["5", "501"]) await tools.up__pay({amount});'
    assert code_of(await (await running.wire()).call("gateway__run", {"code": code})) is None
    rules = [{"name": "large", "when": 'args.org != "acme" || args.amount > 500', "then": "deny"}]
    (tally,) = (await running.perform("rules/test", rules=rules))["rules"]
    assert (tally["calls"], tally["matches"], tally["unevaluated"], tally["unjudged"]) == (2, 1, 0, 0)
