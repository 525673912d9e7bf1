"""`rules test`, `rules try` and the warnings of `check`."""

import json

from tests.guards.rules.test_guard import LARGE, rule
from tests.pipeline.upstream import tool

CANDIDATES = """\ufeff# These are not in force.\r
connectors: {other: {url: "${env:NOT_SET}"}}\r
rules:\r
  - {name: large, tools: up__write, when: args.amount > 500, then: Approve}\r
  - {name: ours, tools: up__write, unless: 'domain(args.to) == "example.com"', then: deny}\r
  - {name: ci, when: 'caller.name == "ci" && verb == "query"', then: log}\r
"""


async def test_a_replay_counts_what_each_rule_would_do_and_sends_nothing(start, up, cli, monkeypatch):
    monkeypatch.setattr("swarmgate.guards.rules.replay._BATCH", 3)
    running = await start({"up": up.config})
    wire = await running.wire(token=await running.token("ci"))
    for amount in ({"amount": 10}, {"amount": 600}, {"amount": 700.5}, {}):
        await wire.call("up__write", amount | {"to": "robin@example.com"})
    await wire.call("up__read")
    await wire.request("tools/call", {"name": "up__unknown"})
    (file := running.folder / "new.yaml").write_bytes(CANDIDATES.encode())
    found = json.loads((await cli("rules", "test", file, "--json")).stdout)
    counts = [[each[key] for key in ("calls", "matches", "unevaluated", "unjudged")] for each in found["rules"]]
    assert counts == [[4, 3, 1, 0], [4, 0, 0, 4], [5, 1, 0, 0]]
    assert (found["calls"], found["verdicts"]) == (5, {"deny": 0, "approve": 3, "confirm": 0, "log": 1})
    shown = (await cli("rules", "test", file)).stdout
    assert "would deny 0, hold 3 and only log 1" in shown and "700.5" in shown and "'amount' is absent" in shown
    assert "robin" not in shown and len(up.calls) == 5
    assert (await running.perform("rules/test", rules=[LARGE], seconds=1e-6))["calls"] == 0


async def test_a_replay_cannot_judge_arguments_that_were_not_stored(start, up):
    running = await start({"up": up.config}, audit={"bodies": "none"})
    await (await running.wire()).call("up__write", {"amount": 600})
    found = await running.perform("rules/test", rules=[LARGE, rule("always")])
    assert [(each["matches"], each["unjudged"]) for each in found["rules"]] == [(0, 1), (1, 0)]


async def test_one_call_is_tried_and_check_warns(start, up, cli):
    up.tools.append(tool("pay", {"properties": {"amount": {"type": "number"}}}))
    rules = [
        rule("large", "approve", tools=["up__pay", "up__write"], when="args.amount > 500"),
        rule("typo", "log", tools="up__pay", when="args.amuont > 1"),
        rule("ci", tools="up__pay", when='caller.name == "ci"'),
        rule("idle", tools="pay"),
    ]
    running = await start({"up": up.config}, rules=rules)
    await running.token("ci")
    shown = (await cli("rules", "try", "up__pay", '{"amount": "600"}')).stdout
    assert [line.split(None, 2)[-1].strip() for line in shown.splitlines()[1:]] == [
        *("matches", "matches, as it cannot be evaluated: 'amuont' is absent"),
        *("does not match", "is for other tools", "approve"),
    ]
    assert (await running.perform("rules/try", name="up__pay", token="ci"))["verdict"] == "deny"
    assert not up.calls and not running.records("up", "call")
    warnings = "\n".join(json.loads((await cli("check", "--json")).stdout)["warnings"])
    for said in ("up__write does not have", "amuont, which none", "did you mean up__pay?", "the resources of up"):
        assert said in warnings
