"""Rules on live calls."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.server.mcpserver import MCPServer

from swarmgate.catalogue.arguments.reading import read_arguments
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.conditions import DEEPEST, HELPER_NAMES, LONGEST, compile_condition
from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from swarmgate.guards.rules.evaluator import Evaluator
from swarmgate.guards.rules.helpers import HELPERS
from tests.apps.conftest import a  # noqa: F401
from tests.guards.handoff.test_handoff import hand
from tests.guards.test_approvals import ASK, AT_ONCE, pending
from tests.pipeline.upstream import tool
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of, write_config

LARGE = {
    "name": "large",
    "tools": "up__write",
    "when": "args.amount > 500",
    "then": "deny",
    "message": "Keep it small.",
}


def rule(name, then="deny", **fields):
    return {"name": name, "then": then, **fields}


async def test_the_strictest_rule_wins_on_a_server_of_the_sdk(start, sdk_server, era):
    server, paid = MCPServer("billing"), []

    @server.tool()
    def refund(amount: float, owner: str = "acme") -> str:
        paid.append(amount)
        return "done"

    rules = [
        rule("seen", "log", tools="b__*"),
        rule("large", "approve", when="args.amount > 500", message="Large refunds need a person."),
        rule("ours", unless='!has(args.owner) || args.owner == "acme"', message="Only acme."),
    ]
    running = await start({"b": await sdk_server(server)}, rules=rules, limits=AT_ONCE)
    async with running.client(era) as client:
        assert not (await client.call_tool("b__refund", {"amount": 500})).is_error
        for amount in (500.5, "501", 10**30):
            held = (await client.call_tool("b__refund", {"amount": amount})).content[0].text
            assert ASK in held and "Large refunds need a person." in held
        denied = (await client.call_tool("b__refund", {"amount": 900, "owner": "other"})).content[0].text
        assert "FORBIDDEN" in denied and "ours" in denied and "Only acme." in denied
        assert running.records("b", "call")[-1]["rules"] == ["seen", "large", "ours"]
        assert "VALIDATION_ERROR" in (await client.call_tool("b__refund", {"amount": 1, "Owner": "x"})).content[0].text
        await running.perform("approvals/approve", id=(await pending(running))["id"])
        assert not (await client.call_tool("b__refund", {"amount": 10**30})).is_error
    assert paid == [500, 1e30]


async def test_what_cannot_be_evaluated_matches(start, up):
    rules = [LARGE, rule("flag", tools="up__debug", unless="args.safe")]
    running = await start({"up": up.config}, rules=rules)
    wire = await running.wire()
    for arguments in ({}, {"amount": None}, {"amount": "one"}, {"amount": [1]}, {"amount": True}):
        assert "could not be evaluated (it reads amount)" in text_of(await wire.call("up__write", arguments)), arguments
    assert running.records("up", "call")[-1]["rules_unevaluated"] == ["large"]
    assert [code_of(await wire.call("up__debug", {"safe": each})) for each in (1, "yes", False)] == ["FORBIDDEN"] * 3
    assert not up.calls
    for name, arguments in (("write", {"amount": 1, "say": "x" * 9000}), ("debug", {"safe": True}), ("read", {})):
        assert code_of(await wire.call(f"up__{name}", arguments)) is None
    assert "rules" not in running.records("up", "call")[-1]


async def test_what_the_schema_leaves_open_has_one_reading_too(start, up):
    declared = {"id": {}, "code": {"type": "string"}, "body": {"type": "object"}, "n": {}, "N": {}}
    up.tools += [tool(name, {"properties": declared}) for name in ("ruled", "keyed")]
    conditions = {
        "id": "has(args.id) && args.id == 42",
        "code": 'has(args.code) && args.code == "7"',
        "owner": 'has(args.owner) && args.owner != "acme"',
        "body": 'has(args.body) && has(args.body.team) && args.body.team != "ours"',
        "key": 'has(args.body) && "x-role" in args.body',
    }
    rules = [rule(name, tools="up__ruled", when=when) for name, when in conditions.items()]
    running = await start({"up": up.config | {"tools": {"keyed": {"writes": ["thing"]}}}}, rules=rules)
    wire = await running.wire()
    two_ways = [
        ({"owner": "acme", "Owner": "other"}, "owner must be spelled"),
        ({"OWNER": "other"}, "owner must be spelled"),
        ({"body": {"Team": "other"}}, "body.team must be spelled"),
        ({"body": {"X-Role": "admin"}}, "body.x-role must be spelled"),
        ({"body": {"rows": [{"kind": 1, "\u212aind": 2}]}}, "body.rows.0 has two names"),
        ({"other": 1, "Other": 2}, "the call has two names"),
        *(({"id": text}, "id is a text") for text in ("42", " 42.0", "4.2e001", "42.000000000000000001", "true")),
        ({"body": {"ids": ["42"]}}, "body.ids.0 is a text"),
    ]
    for arguments, said in two_ways:
        result = await wire.call("up__ruled", arguments)
        assert code_of(result) == "VALIDATION_ERROR" and said in text_of(result), arguments
    assert code_of(await wire.call("up__ruled", {"id": 42})) == "FORBIDDEN" and not up.calls
    clear = {"id": "042", "code": "42", "unread": {"Team": "42"}, "body": {"team": "ours"}, "n": "1", "N": 2}
    assert code_of(await wire.call("up__ruled", clear)) is None and up.calls[0]["arguments"] == clear
    for arguments, _ in two_ways:
        assert code_of(await wire.call("up__keyed", arguments)) is None, arguments


async def test_what_conditions_see(start, up):
    seen = (
        'tool == "up__write" && connector == "up" && verb == "mutation" && caller.name == "ci" && caller.agent == "one"'
        ' && caller.owner != "" && size(caller.claims) == 0 && now > timestamp("2020-01-01T00:00:00Z")'
        ' && args.c.upperAscii() == "X"'
        ' && args["a-b"].trim().lowerAscii() == "x" && type(args.n) == int && host(args.url) == "example.com"'
    )
    running = await start({"up": up.config}, rules=[rule("all", unless=seen)])
    token, arguments = await running.token("ci"), {"a-b": " X", "c": "x", "n": 1, "url": "https://Example.com/a"}
    assert code_of(await (await running.wire(token=token, label="one")).call("up__write", arguments)) is None
    assert code_of(await (await running.wire(token=token, label="two")).call("up__write", arguments)) == "FORBIDDEN"
    wire = await running.wire(token=token, label="one")
    assert code_of(await wire.call("up__write", arguments | {"c": ["x"]})) == "FORBIDDEN"
    assert set(HELPER_NAMES) == set(HELPERS)


async def test_rules_hold_on_every_way_in(start, up, a):  # noqa: F811
    connectors = {"up": up.config, "far": up.config | {"expose": "handoff"}, "a": a.config}
    running = await start(connectors, rules=[rule("none", tools=["*__write", "a__poll", "gateway__*"])])
    await running.settle(fully=True)
    wire = await running.wire()
    for result in (
        await wire.call("gateway__call", {"handle": await hand(wire, "far"), "tool": "write"}),
        await wire.call("poll"),
        await running.perform("tools/call", name="up__write"),
    ):
        assert code_of(result) == "FORBIDDEN" and "none" in text_of(result)
    assert not up.calls and not a.calls


async def test_a_long_evaluation_is_ended_and_stalls_no_other_call(start, up):
    pairs = rule(
        "pairs", tools="up__write", unless='args.items.all(x, args.items.all(y, x + y >= 0 && "a".matches("a")))'
    )
    running = await start({"up": up.config}, rules=[pairs], limits={"argument_check": "200ms"})
    wire = await running.wire()
    slow = wire.start("up__write", {"items": list(range(20_000))})
    await eventually(lambda: running.gateway.pipeline.running)
    assert code_of(await wire.call("up__read")) is None and not slow.done()
    assert "could not be evaluated" in text_of(await slow)
    assert code_of(await wire.call("up__write", {"items": [1, 2]})) is None


async def test_no_hidden_value_shows_in_a_verdict(start, up, caplog):
    up.tools.append(tool("mail", {"properties": {"to": {"type": "string"}}}))
    tools = {"write": {"fixed": {"key": "${secret:key}", "org": "acme"}}, "mail": {"unmask": {"to": "email"}}}
    rules = [
        rule("probe", tools="up__write", when='args.key.startsWith("violet") || args.org != "acme"'),
        rule("restored", "log", tools="up__mail", when='domain(args.to) == "example.com"'),
        rule("broken", tools="up__mail", when='int(args.to) > 1 || host(args.to) == ""'),
    ]
    running = await start({"up": up.config | {"tools": tools}}, rules=rules)
    await running.perform("secrets/set", name="key", value="violet-tuba-91")
    wire = await running.wire()
    assert code_of(await wire.call("up__write")) is None and up.calls[0]["arguments"]["key"] == "violet-tuba-91"
    marker = re.search(r"\[REDACTED:email:\w+\]", text_of(await wire.call("up__read", {"say": "robin@example.com"})))[0]
    refused = await wire.call("up__mail", {"to": marker})
    record = running.records("up", "call")[-1]
    assert (record["rules"], record["rules_unevaluated"]) == (["restored", "broken"], ["broken"])
    assert "robin" not in json.dumps([refused, record]) + caplog.text and "cel" not in {r.name for r in caplog.records}


@pytest.mark.parametrize(("then", "code"), [("deny", "SERVER_BUSY"), ("log", None)])
async def test_a_waiting_call_does_not_pass_a_new_rule(start, up, then, code):
    running = await start({"up": up.config | {"tools": {"write": {"approve": True}}}})
    call = (await running.wire()).start("up__write", {"amount": 900})
    asked = await pending(running)
    await running.perform("rules/save", name="new", rule={"when": "args.amount > 500", "then": then})
    await running.perform("approvals/approve", id=asked["id"])
    assert code_of(await call) == code and len(up.calls) == (0 if code else 1)


async def test_reloads_and_overrides(start, up):
    running = await start({"up": up.config}, rules=[LARGE])
    wire = await running.wire()

    async def denied():
        return [code_of(await wire.call("up__write", {"amount": each})) == "FORBIDDEN" for each in (200, 600)]

    write_config(running.folder, {"up": up.config}, rules=[LARGE | {"when": "args.amount >"}])
    with pytest.raises(Exception, match="not valid CEL"):
        await running.perform("config/reload")
    assert await denied() == [False, True]
    seen = (await running.perform("reports/rules", name="large"))["edit"]["seen"]
    lower = {"when": "args.amount > 100", "then": "deny"}
    for bad, said in (({"when": "amount > 1"}, "the name amount"), ({"then": "block"}, "then: must be")):
        with pytest.raises(Exception, match=said):
            await running.perform("rules/save", name="large", rule=lower | bad, seen=json.loads(seen))
    await running.perform("rules/save", name="large", rule=lower, seen=json.loads(seen))
    with pytest.raises(Exception, match="since you looked"):
        await running.perform("rules/save", name="large", rule=lower | {"then": "log"}, seen=json.loads(seen))
    write_config(running.folder, {"up": up.config}, rules=[LARGE | {"when": "args.amount > 900"}])
    await running.perform("config/reload")
    assert await denied() == [True, True]
    await running.perform("overrides/revert", path=["rules", "large"])
    assert await denied() == [False, False]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("when: args.a = 1", r":5: rules\[0\].when: is not valid CEL at character 8"),
        pytest.param(f"when: {'(' * 500}true{')' * 500}", ":5: .*more than 95 levels deep", id="deep"),
        pytest.param(f"when: {'true && ' * 512}true", ":5: .*longer than 4,096 characters", id="long"),
        ("when: args.a == 99999999999999999999", "does not fit in 64 bits"),
        ("when: has(args['a'])", "a field after a dot"),
        ("when: has(args.a && true", "is not valid CEL at character 19"),
        ("when: arg.a > 1", "did you mean args"),
        ("unless: hots(args.a) == 'b'", ":5: .*did you mean host"),
        ("when: caller.nmae == 'b'", "did you mean name"),
        ("when: !has(args.a)", "in quotes"),
        ("tools: a, b", "a list of them"),
        ("tools: []", "a list of them"),
        ("tools: a\n  - {name: ' r', then: log}", "2 rules are named"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, line, said):
    (path := tmp_path / "swarmgate.yaml").write_text(
        f"connectors: {{}}\nrules:\n  - name: r\n    then: deny\n    {line}"
    )
    with pytest.raises(SwarmgateError, match=said):
        load_config(path)


@pytest.mark.parametrize("level", ["({})", "[{}][0]", "dyn({})", "false ? false : {}", "[1].all(x, {})"])
def test_a_condition_may_be_nested_exactly_as_deep_as_its_refusal_says(level):
    source = "true"
    for _ in range(DEEPEST):
        source = level.format(source)
    assert Evaluator(((source, None),)).run({}) == [True]
    with pytest.raises(ValueError, match=f"more than {DEEPEST} levels deep"):
        compile_condition(level.format(source))


def test_the_longest_chain_of_operators_is_evaluated():
    source = "1" + "+1" * 2043 + "  == 2044"
    assert len(source) == LONGEST and Evaluator(((source, None),)).run({}) == [True]


@pytest.mark.parametrize(
    ("source", "names", "whole"),
    [
        ("args . a > 1 && args['b c'] == 'args.d' // args.e", {"a", "b c"}, False),
        (r'r"\" == args.a && "\"args" == args.b', {"a", "b"}, False),
        ("'''it's''' == args.a", {"a"}, False),
        ("args.exists(k, k == 'a')", set(), True),
        ("args.size // why\n() > 1", set(), True),
        ("'a' in args || args['a' + 'b'] == 1", set(), True),
    ],
)
def test_every_argument_that_a_condition_reads_is_found(source, names, whole):
    found = compile_condition(source)
    assert (found.arguments, found.reads_all_arguments) == (names, whole)


@given(
    st.dictionaries(
        st.sampled_from(["n", "N", "text", "Text", "either", "any", "other"]),
        st.sampled_from([1, 1.5, True, None, "1", "null", "[1]", "word", ["1"], {"N": 1}]),
    )
)
def test_the_quick_look_at_arguments_agrees_with_the_strict_reading(arguments):
    types = {"n": {"type": "integer"}, "text": {"type": "string"}, "either": {"type": ["string", "null"]}, "any": {}}
    entry = CatalogueEntry("up", "t", "t", "t", {}, input_schema={"properties": types})
    assert entry.takes_as_given({"n": 1, "text": "[1]"})
    for name, value in arguments.items():
        if entry.takes_as_given(one := {name: value}):
            assert read_arguments(entry.input_schema, one, True, 10) is one


async def test_the_report_counts_matches_and_finds_the_latest_across_its_steps(start, up):
    rules = [LARGE, {"name": "huge", "when": "args.amount > 900", "then": "log"}]
    running = await start({"up": up.config}, rules=rules)
    wire = await running.wire()
    for amounts in ([901, 5, 902], [*range(501, 513), 5], [5], [*range(513, 525), 5]):
        for amount in amounts:
            await wire.call("up__write", {"amount": amount})
        await running.clock.skip(61)

    async def report(**chosen):
        found = await running.perform("reports/rules", period="1h", **chosen)
        return found, [json.loads(call["arguments"]).get("amount") for call in found["calls"]]

    found, amounts = await report()
    assert (found["matches"], found["unevaluated"]) == ({"large": 26, "huge": 2}, {})
    assert amounts == list(range(524, 504, -1))
    assert (await report(name="huge"))[1] == [902, 901]
    await wire.call("up__write", {})
    assert (await report())[0]["unevaluated"] == {"large": 1, "huge": 1}
