"""What holds in both contracts."""

import asyncio
import json
import logging

import pytest
from mcp import MCPError

from tests.connectors.bundles.scripts import NAMES, QUERIES, fusion_script, own_script, own_tools
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

SECRET = "a-made-up-value"


@pytest.fixture
async def gateway(run, script):
    gateway = await run(script, secrets={"KEY": "${secret:key}"})
    await gateway.perform("secrets/set", name="key", value=SECRET)
    return gateway


@pytest.mark.parametrize(
    ("script", "era"), [(own_script(), "modern"), (fusion_script(), "legacy")], ids=["own", "fusion"]
)
async def test_tools_prompts_and_errors_reach_the_official_client_masked(gateway, era):
    async with gateway.client(era) as client:
        tools = await own_tools(client)
        assert {tool.name: (tool.description, tool.annotations.read_only_hint) for tool in tools} == {
            f"b__{name}": (f"The tool {name}", name in QUERIES) for name in NAMES
        }
        leaked = await client.call_tool("b__leak", {})
        assert json.loads(text_of(leaked)) == {"to": "[REDACTED:email]", "key": "[REDACTED:secret]", "length": 15}
        assert not {SECRET, "ada@example.com"} & set(leaked.model_dump_json().split('"'))
        failed = await client.call_tool("b__fail", {})
        assert (failed.is_error, text_of(failed)) == (True, "no account for [REDACTED:email] with [REDACTED:secret]")

        (prompt,) = (await client.list_prompts()).prompts
        assert (prompt.name, [(each.name, each.required) for each in prompt.arguments]) == ("b__greet", [("who", True)])
        (message,) = (await client.get_prompt("b__greet", {"who": '"); Bo'})).messages
        assert message.content.text == 'Greet "); Bo at [REDACTED:email]'
        with pytest.raises(MCPError, match="needs a value for who"):
            await client.get_prompt("b__greet", {})

        assert (await client.list_resources()).resources == []
        with pytest.raises(MCPError):
            await client.read_resource("file:///b.js")


async def test_a_refused_call_never_reaches_the_bundle_and_each_is_recorded(run):
    gateway = await run(own_script(), budget={"requests": 3}, tools={"wake": {"hidden": True}})
    wire, reader = await gateway.wire(), await gateway.wire(token=await gateway.token(read_only=True))
    assert set(await reader.tools()) == {f"b__{name}" for name in QUERIES}
    assert "b__wake" not in await wire.tools()
    assert code_of(await reader.call("b__count")) == "FORBIDDEN"
    assert code_of(await wire.call("b__count", {"size": "big"})) == "VALIDATION_ERROR"
    assert [text_of(await wire.call("b__count")) for _ in range(3)] == ['{"n":1}', '{"n":2}', '{"n":3}']
    assert code_of(await wire.call("b__count")) == "BUDGET_EXCEEDED"
    await eventually(lambda: "BUDGET_EXCEEDED" in json.dumps(gateway.records("b")))


async def test_a_changed_secret_reaches_the_next_call_and_the_state_stays(gateway):
    wire = await gateway.wire()
    await wire.call("b__count")
    await gateway.perform("secrets/set", name="key", value=SECRET + "-2")
    assert json.loads(text_of(await wire.call("b__leak")))["length"] == len(SECRET) + 2
    assert text_of(await wire.call("b__peek")) == '{"n":1}'


async def test_a_log_line_is_one_line_of_masked_text(gateway, caplog):
    caplog.set_level(logging.INFO, "swarmgate")
    wire = await gateway.wire()
    await wire.call("b__say", {"text": "ada@example.com é\r\nERROR\x1b[2J\u2028"})
    await wire.call("b__say", {"text": "long " * 1000})
    first, second = [line for line in caplog.messages if line.startswith("b: ")]
    assert first == r"b: [REDACTED:email] é\r\nERROR\x1b[2J\u2028 [REDACTED:secret]"
    assert second == "b: " + "long " * 100
    assert wire.heard == []


async def test_calls_overlap(gateway):
    wire = await gateway.wire()
    waiting = wire.start("b__wait")

    async def woken():
        return text_of(await wire.call("b__wake")) == "done"

    await eventually(woken)
    assert text_of(await waiting) == "woken"
    counts = await asyncio.gather(*(wire.call("b__count") for _ in range(20)))
    assert sorted(json.loads(text_of(each))["n"] for each in counts) == list(range(1, 21))


async def test_a_handoff_goes_only_to_a_configured_specialist(start, script, tmp_path):
    (tmp_path / "b.js").write_text(script)
    gateway = await start({"b": {"bundle": "b.js"}, "finance": {"bundle": "b.js", "expose": "handoff"}})
    wire = await gateway.wire()
    assert "finance__count" in json.dumps(await wire.call("b__triage", {"target": "finance"}))
    assert "is not a specialist" in text_of(await wire.call("b__triage", {"target": "legal"}))
    assert "without naming its target" in text_of(await wire.call("b__triage"))
