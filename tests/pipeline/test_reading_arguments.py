"""Converted, fixed and ambiguous arguments, and the input schemas that agents are shown."""

import asyncio
import json
from typing import Annotated, Literal

import jsonschema
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel, Field, TypeAdapter

from tests.pipeline.upstream import READS, tool
from tests.support.gateway import code_of, text_of

REFUSED = object()
INTEGER, NUMBER, TEXT = {"type": "integer"}, {"type": "number"}, {"type": "string"}
NUMBERS = {"type": "array", "items": INTEGER}

# A schema, what a client sends, and what the server gets.
CONVERSIONS = [
    (INTEGER, "5", 5),
    (INTEGER, "-12345678901234567890123", -12345678901234567890123),
    (INTEGER, "5.0", 5),
    (INTEGER, "5.5", REFUSED),
    (INTEGER, "007", REFUSED),
    (INTEGER, "", REFUSED),
    (INTEGER, "true", REFUSED),
    (NUMBER, "19.99", 19.99),
    (NUMBER, "5", 5),
    (NUMBER, "0.12345678901234567890123", REFUSED),
    (NUMBER, "NaN", REFUSED),
    ({"type": "boolean"}, "False", False),
    ({"type": "boolean"}, "1", REFUSED),
    ({"enum": [1, 2]}, "2", 2),
    ({"anyOf": [INTEGER, {"type": "null"}]}, "null", None),
    ({"anyOf": [INTEGER, TEXT]}, "5", "5"),
    ({"anyOf": [INTEGER, {}]}, "5", "5"),
    ({}, "[1]", "[1]"),
    (TEXT, 5, REFUSED),
    (NUMBERS, '[1, "2"]', [1, 2]),
    (NUMBERS, "[1, 2", REFUSED),
    (NUMBERS, "1", REFUSED),
    ({"type": "array"}, "[" * 500 + "]" * 500, REFUSED),
    ({"type": "array", "prefixItems": [TEXT, INTEGER]}, ["1", "2", "3"], ["1", 2, "3"]),
    ({"type": "object", "additionalProperties": NUMBER}, '{"a": "1.5"}', {"a": 1.5}),
    ({"allOf": [{"$ref": "#/$defs/tree"}]}, {"n": "1", "next": '{"n": "2"}'}, {"n": 1, "next": {"n": 2}}),
]
TREE = {"type": "object", "properties": {"n": INTEGER, "next": {"$ref": "#/$defs/tree"}}}


async def test_a_text_is_converted_where_the_schema_allows_none_and_nothing_is_lost(start, up):
    schemas = [{"properties": {"x": case[0], "y": INTEGER}, "$defs": {"tree": TREE}} for case in CONVERSIONS]
    up.tools = [tool(f"t{index}", schema, **READS) for index, schema in enumerate(schemas)]
    wire = await (await start({"up": up.config})).wire()
    for index, (schema, sent, wanted) in enumerate(CONVERSIONS):
        result = await wire.call(f"up__t{index}", {"x": sent, "y": "1"})
        if wanted is REFUSED:
            assert code_of(result) == "VALIDATION_ERROR", (schema, sent)
        else:
            assert json.dumps(up.calls.pop()["arguments"]) == json.dumps({"x": wanted, "y": 1}), (schema, sent)
    assert not up.calls


async def test_what_the_official_server_accepts_directly_it_accepts_through_the_gateway(start, sdk_server):
    server = MCPServer("shop")

    class Line(BaseModel):
        sku: str
        count: int

    @server.tool()
    def order(lines: list[Line], rush: bool, limit: int | None = None, note: str = "") -> str:
        return repr((lines[0].sku, lines[0].count, rush, limit, note))

    given = {"lines": '[{"sku": "7", "count": "2"}]', "rush": "true", "limit": "5", "note": "[1]"}
    async with (await start({"shop": await sdk_server(server)})).client() as client:
        assert text_of(await client.call_tool("shop__order", given)) == "('7', 2, True, 5, '[1]')"


async def test_escapes_in_a_converted_text_hide_nothing_from_the_guards(start, up):
    up.tools = [tool("save", {"properties": {"notes": {"type": "array"}}})]
    running = await start({"up": up.config}, traps={"canaries": ["canary-4417"]})
    wire = await running.wire()
    assert code_of(await wire.call("up__save", {"notes": r'["\u005bREDACTED:email]"]'})) == "MASKED_VALUE"
    assert code_of(await wire.call("up__save", {"notes": r'["c\u0061nary-4417"]'})) == "HALTED"
    assert not up.calls


REPOSITORY = {"properties": {"owner": TEXT, "repo": TEXT, "page": INTEGER}, "required": ["owner", "repo"]}


async def test_a_fixed_argument_is_hidden_always_sent_and_never_the_callers(start, up, monkeypatch):
    monkeypatch.setenv("PAGE", "3")
    up.tools = [tool("issues", REPOSITORY), tool("me", {"properties": {}})]
    rules = {"*": {"fixed": {"owner": 37}}, "issues": {"fixed": {"page": "${env:PAGE}", "extra": [True]}}}
    wire = await (await start({"up": {**up.config, "tools": rules}})).wire()
    listed = (await wire.tools())["up__issues"]["inputSchema"]
    assert listed == {"type": "object", "properties": {"repo": TEXT}, "required": ["repo"]}
    for own in ({"owner": "acme"}, {"owner": None}, {"Owner": "other"}, {"page": 1}):
        refused = await wire.call("up__issues", {"repo": "a", **own})
        assert code_of(refused) == "VALIDATION_ERROR", own
        assert next(iter(own)).lower() in text_of(refused)
    await wire.call("up__issues", {"repo": "a"})
    await wire.call("up__me")
    assert [call["arguments"] for call in up.calls] == [{"repo": "a", "owner": "37", "page": 3, "extra": [True]}, {}]


async def test_a_fixed_number_is_sent_as_a_text_wherever_the_server_wants_one(start, sdk_server):
    server = MCPServer("chat")

    @server.tool()
    def post(to: list[str], tags: dict[str, str], size: int | str, channel: str | None = None) -> str:
        return repr((to, tags, size, channel))

    fixed = {"to": [1, "a"], "tags": {"live": True}, "size": 3, "channel": 2048}
    running = await start({"chat": {**await sdk_server(server), "tools": {"post": {"fixed": fixed}}}})
    async with running.client() as client:
        assert text_of(await client.call_tool("chat__post", {})) == "(['1', 'a'], {'live': 'true'}, 3, '2048')"


async def test_the_advice_to_read_first_leaves_a_fixed_argument_out(start, up):
    up.tools = [tool("get", REPOSITORY, **READS), tool("put", REPOSITORY)]
    keys = ["repo.{owner}.{repo}"]
    rules = {"*": {"fixed": {"owner": "acme"}}, "get": {"reads": keys}, "put": {"writes": keys}}
    wire = await (await start({"up": {**up.config, "tools": rules}})).wire()
    assert 'Call up__get with {"repo":"a"}.' in text_of(await wire.call("up__put", {"repo": "a"}))
    assert [code_of(await wire.call(name, {"repo": "a"})) for name in ("up__get", "up__put")] == [None, None]


async def test_a_fixed_secret_reaches_only_the_connector(start, up):
    secret = "kq83-hunter-91xx-value"
    up.tools = [tool("post", {"properties": {"credential": TEXT}})]
    running = await start({"up": {**up.config, "tools": {"post": {"fixed": {"credential": "${secret:chat}"}}}}})
    wire = await running.wire()
    missing = await wire.call("up__post")
    assert code_of(missing) == "UPSTREAM_UNAVAILABLE" and "chat" in text_of(missing)
    await running.perform("secrets/set", name="chat", value=secret)
    result = await wire.call("up__post")
    assert [call["arguments"] for call in up.calls] == [{"credential": secret}]
    assert code_of(result) is None and secret not in json.dumps(result)
    assert not any(secret.encode() in file.read_bytes() for file in (running.folder / ".swarmgate").glob("records*"))


async def test_check_names_a_fixed_argument_that_cannot_work(project, up):
    up.tools = [tool("issues", REPOSITORY)]
    made = project({"up": {**up.config, "tools": {"issues": {"fixed": {"ownr": "acme", "repo": 1.5}}}}})
    report = " ".join((await asyncio.to_thread(made.cli, "check", check=False)).stdout.split())
    assert "names ownr, which is not an argument of that tool; did you mean 'owner'?" in report
    assert "fixed.repo must be a text" in report


async def test_a_tool_with_keys_refuses_what_its_server_could_read_in_two_ways(start, up):
    schema = {"properties": {"id": {"type": ["string", "array"]}, "of": {"properties": {"kind": TEXT}}, "any": {}}}
    up.tools = [tool("keyed", schema, **READS), tool("free", schema, **READS)]
    wire = await (await start({"up": {**up.config, "tools": {"keyed": {"reads": ["item.{id}"]}}}})).wire()
    for more in ({"ID": "b"}, {"id": '["b"]'}, {"of": {"\u212aind": "b"}}, {"any": ' {"a": 1}'}):
        assert code_of(await wire.call("up__keyed", {"id": "a", **more})) == "VALIDATION_ERROR", more
        assert code_of(await wire.call("up__free", {"id": "a", **more})) is None
    assert code_of(await wire.call("up__keyed", {"id": "[a", "any": "5", "other": "[1]"})) is None


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str


PET = TypeAdapter(Annotated[Cat | Dog, Field(discriminator="kind")]).json_schema()
EITHER = {"properties": {"route": TEXT, "file": TEXT}, "anyOf": [{"required": ["route"]}, {"required": ["file"]}]}
BOTH = {"allOf": [{"properties": {"a": NUMBERS}, "required": ["a"]}, {"properties": {"a": {"minItems": 1}}}]}
LINKED = {"anyOf": [{"properties": {"a": NUMBERS}}, {"properties": {"b": {"$ref": "#/anyOf/0/properties/a"}}}]}

# A schema, arguments that fit, arguments that do not, and what the description says.
UNIONS = [
    (PET, {"kind": "dog", "name": "a"}, {"kind": "cat", "name": "a"}, 'kind="cat" and lives; kind="dog" and name'),
    (EITHER, {"file": "a"}, {}, "[Give at least one of: route; file.]"),
    (BOTH, {"a": [1]}, {"a": []}, ""),
    (LINKED, {"b": [1]}, {"a": 1, "b": 1}, ""),
]


async def test_a_union_at_the_top_is_listed_as_one_object_and_still_checked(start, up):
    up.tools = [tool(f"t{index}", case[0], **READS) for index, case in enumerate(UNIONS)]
    wire = await (await start({"up": up.config})).wire()
    tools = await wire.tools()
    for index, (_, good, bad, told) in enumerate(UNIONS):
        listed = tools[name := f"up__t{index}"]
        schema = listed["inputSchema"]
        assert schema["type"] == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}
        assert good.keys() <= schema["properties"].keys() and told in listed.get("description", "")
        jsonschema.validate(good, schema)
        assert not jsonschema.Draft202012Validator(schema).is_valid(dict.fromkeys(good, 1.5))
        assert code_of(await wire.call(name, good)) is None
        assert code_of(await wire.call(name, bad)) == "VALIDATION_ERROR"
