"""What is listed of an upstream, under which names."""

import re

import pytest

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.misbehaving import stdio, told
from tests.support.ports import free_port


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


async def test_a_dead_or_hanging_upstream_costs_only_its_own_tools(start):
    dead = {"url": f"http://127.0.0.1:{free_port()}/mcp"}
    gateway = await start({"dead": dead, "hanging": stdio(gate="never"), "good": stdio()})
    wire = await gateway.wire()
    assert told(await wire.call("good__read"))
    await gateway.clock.skip(10)
    assert set(await wire.tools()) == {"good__read", "good__write"}
    refused = await wire.call("dead__read")
    assert code_of(refused) == "UPSTREAM_UNAVAILABLE" and "dead is unavailable" in text_of(refused)


async def test_a_listing_that_fails_is_read_again(front, upstream):
    server = await upstream(list_error=True)
    _, wire = await front(server)
    assert "the database is down" in text_of(await wire.call("bad__read"))
    server.options["list_error"] = False
    assert told(await wire.call("bad__read"))


async def test_names_are_plain_short_and_depend_on_no_other_connector(project):
    own = ["a.b", "a:b", "a_b", "größe", "x" * 100, "x" * 101]
    connector, seen = stdio(tools=[tool(name) for name in own]), []
    for connectors in ({"bad": connector}, {"another": connector, "bad": connector}):
        async with project(connectors).run() as gateway:
            wire = await gateway.wire(token=await gateway.token(f"run-{len(seen)}"))
            names = [name for name in await wire.tools() if name.startswith("bad__")]
            seen.append({name: told(await wire.call(name))["tool"] for name in names})
    assert seen[0] == seen[1] and list(seen[0].values()) == ["read", "write", *own]
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in seen[0]) and seen[0]["bad__a_b"] == "a_b"


async def test_schemas_and_descriptions_are_relayed_unchanged(start, era):
    schema = {"type": "object", "$defs": {"n": {"type": "integer"}}, "properties": {"n": {"$ref": "#/$defs/n"}}}
    definition = tool("sql", inputSchema=schema, description="Runs `a | b && c; <d> $(e)`", unknown=[1])
    wire = await (await start({"bad": stdio(tools=[definition])})).wire(era)
    assert (await wire.tools())["bad__sql"] == definition | {"name": "bad__sql"}
    assert code_of(await wire.call("bad__sql", {"n": "one"})) == "VALIDATION_ERROR"


@pytest.mark.parametrize("loop", [False, True])
async def test_all_pages_are_read_and_a_loop_ends(front, caplog, loop):
    _, wire = await front(stdio(pages=4, loop=loop))
    assert list(await wire.tools()) == [f"bad__page{number}" for number in range(4)]
    assert ("tools/list never ends" in caplog.text) == loop


async def test_a_listing_stops_at_the_size_limit(front, caplog):
    _, wire = await front(stdio(pages=500), limits={"response_size": "2KB"})
    assert 10 < len(await wire.tools()) < 30 and "tools/list passes limits.response_size" in caplog.text


async def test_a_schema_that_is_nonsense_does_not_stop_its_tool(front):
    schema = {
        "type": "object",
        "properties": {"a": 5, "b": {"type": {}, "items": "x", "$ref": 1}},
        "anyOf": 3,
        "$defs": [],
    }
    _, wire = await front(
        stdio(tools=[tool("odd", inputSchema=schema, outputSchema=schema, annotations={"readOnlyHint": []})])
    )
    assert told(await wire.call("bad__odd"))["tool"] == "odd"


async def test_a_bad_tool_is_mended_or_left_out_aloud_and_spoils_no_list(start, caplog, era):
    tools = [
        tool("task", execution={"taskSupport": "required"}),
        tool("array", inputSchema={"type": "array"}),
        {"description": "nameless"},
        "text",
        tool("optional_task", execution={"taskSupport": "optional"}),
        tool(
            "odd", description=5, annotations="x", outputSchema=None, inputSchema={"required": None, "properties": []}
        ),
        {"name": "bare"},
    ]
    async with (await start({"bad": stdio(tools=tools)})).client(era) as client:
        names = [each.name.removeprefix("bad__") for each in (await client.list_tools()).tools]
        assert [each.name for each in (await client.list_resources()).resources] == ["bad://thing"]
    assert names == ["gateway__more", "read", "write", "optional_task", "odd", "bare"]
    for problem in ("task is left out", "array is left out", "an entry with no name", "malformed description"):
        assert problem in caplog.text


async def test_a_modern_server_that_is_redeployed_without_a_word_is_read_again(front, upstream):
    server = await upstream("modern")
    gateway, wire = await front(server)
    await wire.tools()
    server.options["tools"] = [tool("new")]
    await gateway.clock.skip(290)
    assert "bad__new" not in await wire.tools() and len(server.got("tools/list")) == 1
    await gateway.clock.skip(11)

    async def is_listed():
        return "bad__new" in await wire.tools()

    await eventually(is_listed)
    assert len(server.got("tools/list")) == 2
