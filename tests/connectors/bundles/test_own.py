"""What is particular to our own contract, and scripts that cannot be served."""

import pytest
from mcp import MCPError

from tests.connectors.bundles.scripts import own_tools
from tests.support.gateway import text_of

VALUES = """// A café's connector
swarmgate.connector({
  instructions: "Be brief.",
  tools: {
    give: {handler: ({value}) => value},
    cycle: {handler() { const a = {}; return (a.a = a); }},
    typed: {outputSchema: {type: "object"}, handler: ({value}) => value},
    raise: {handler({value}) { throw value ?? new RangeError(); }},
    late: {handler: () => import("node:crypto")},
  },
  prompts: {odd: {handler: () => 7}, fail: {handler() { throw new Error("no ada@example.com"); }}},
});
"""


def defining(definition):
    return f"const handler = () => 1; swarmgate.connector({definition});"


async def test_what_a_handler_returns_becomes_a_result(run, era):
    async with (await run(VALUES)).client(era) as client:
        for arguments, texts, structured in [
            ({"value": "plain"}, ["plain"], None),
            ({"value": {"é": [1]}}, ['{"é":[1]}'], {"é": [1]}),
            ({"value": [1, None]}, ["[1,null]"], None),
            ({"value": False}, ["false"], None),
            ({}, [], None),
        ]:
            result = await client.call_tool("b__give", arguments)
            assert ([each.text for each in result.content], result.structured_content) == (texts, structured)
        assert all(tool.annotations.destructive_hint for tool in await own_tools(client))
        cycle = await client.call_tool("b__cycle", {})
        assert cycle.is_error
        assert "circular" in text_of(cycle)
        assert (await client.call_tool("b__typed", {"value": {}})).structured_content == {}
        for tool, arguments, said in [
            ("typed", {"value": "text"}, "The tool ran, but returned no object, which its outputSchema promises."),
            ("raise", {"value": "plain"}, "plain"),
            ("raise", {"value": {"status": 404}}, '{"status":404} was thrown'),
            ("raise", {}, "RangeError"),
            ("late", {}, "a bundle cannot import() a module as it runs"),
        ]:
            result = await client.call_tool(f"b__{tool}", arguments)
            assert (result.is_error, text_of(result)) == (True, said)
        with pytest.raises(MCPError, match="must return a string"):
            await client.get_prompt("b__odd")
        with pytest.raises(MCPError, match=r"no \[REDACTED:email\]"):
            await client.get_prompt("b__fail")


async def test_a_script_saved_on_windows_runs(run):
    wire = await (await run(VALUES.replace("\n", "\r\n").encode("utf-8-sig"))).wire()
    assert text_of(await wire.call("b__give", {"value": "ran"})) == "ran"


async def test_check_names_what_is_wrong_with_each_script(project, cli, tmp_path):
    flow = 'workflow: {initial: "a", states: {a: {}}}'
    mistakes = {
        "": "never calls swarmgate.connector()",
        'throw new Error("no start")': "no start",
        VALUES.encode("utf-16"): "UTF-8",
        VALUES.encode("cp1252"): "not UTF-8 (at byte 8)",
        defining("{}"): "needs {tools:",
        defining("{tools: {t: {}}}"): "the tool t has no handler",
        defining("{tools: {t: {handler}}, resources: {}}"): "resources: this key is not known",
        defining('{tools: {t: {handler, verb: "read"}}}'): "tools.t.verb",
        defining("{tools: {t: {handler, inputSchema: {def: {}}}}}"): "z.toJSONSchema",
        defining('{tools: {t: {handler, states: ["a"]}}}'): "need a workflow",
        defining(f'{{tools: {{t: {{handler, states: ["z"]}}}}, {flow}}}'): "z is not one of the workflow's states",
        defining(f'{{tools: {{t: {{handler, event: "GO"}}}}, {flow}}}'): "has the event GO",
    }
    for number, source in enumerate(mistakes):
        (tmp_path / f"{number}.js").write_bytes(source if isinstance(source, bytes) else source.encode())
    causes = [*mistakes.values(), "No such file or directory; to build one from source, run: swarmgate deploy"]
    project({f"b{n}": {"bundle": f"{n}.js"} for n in range(len(causes))})
    done = await cli("check")
    said = dict(line.split(": error: ") for line in done.stdout.splitlines() if ": error: " in line)
    assert {cause: said[f"b{n}"] for n, cause in enumerate(causes) if cause not in said[f"b{n}"]} == {}
