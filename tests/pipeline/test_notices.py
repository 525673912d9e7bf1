"""The gateway's notices reach a model that is shown only `structuredContent`."""

import asyncio
import json

import pytest
from jsonschema import Draft202012Validator

from swarmgate.protocol.notices import NOTICE, allow_notice
from tests.a2a.clients import Plain
from tests.pipeline.upstream import READS, said, tool
from tests.support.gateway import text_of

PAGE = "dev.swarmgate/page"
ROWS = {"rows": {"type": "array"}}
CLOSED = {"type": "object", "properties": ROWS, "required": ["rows"], "additionalProperties": False}
SCHEMAS = {
    "closed": CLOSED,
    "typed": {"additionalProperties": {"type": "array"}},
    "reference": {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": CLOSED}},
    "anchor": {"$ref": "#a", "$defs": {"a": {"$anchor": "a", **CLOSED}}, "unevaluatedProperties": False},
    "allOf": {"allOf": [CLOSED, {"maxProperties": 1}]},
    "anyOf": {"anyOf": [{"required": ["error"]}, CLOSED]},
    "oneOf": {"oneOf": [CLOSED, {"maxProperties": 0}], "properties": {"next": {"$ref": "#/oneOf/0"}}},
    "maxProperties": {"maxProperties": 1},
    "propertyNames": {"propertyNames": {"enum": ["rows"]}},
    "patternProperties": {"patternProperties": {"^[a-z_]+$": {"type": "array"}}, "additionalProperties": False},
    "unevaluated": {"allOf": [{"properties": ROWS}], "unevaluatedProperties": False},
    "conditional": {"if": {"required": ["rows"]}, "then": CLOSED, "unevaluatedProperties": False},
    "dependent": {"dependentSchemas": {"rows": CLOSED}},
    "taken": {"properties": {NOTICE: {"type": "integer"}}},
}


def notices(result):
    """The blocks after the first, which must be just what `gateway__notice` says."""
    texts = [block["text"] for block in result["content"][1:]]
    assert result["structuredContent"][NOTICE] == "\n".join(texts)
    return texts


@pytest.mark.parametrize("mask", [True, False])
async def test_the_official_client_accepts_a_notice_under_any_schema(start, up, era, mask):
    up.tools = [tool(name, outputSchema={"type": "object", **schema}) for name, schema in SCHEMAS.items()]
    up.answer = lambda request: said("rows", structuredContent={"rows": [1, 2, 3]})
    running = await start({"up": up.config | {"mask": mask, "max_items": 2}})
    async with running.client(era) as client:
        for name in SCHEMAS:
            shown = (await client.call_tool(f"up__{name}")).structured_content
            assert shown["rows"] == [1, 2] and "Page 1 of 2" in shown[NOTICE]


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_schema_still_accepts_a_result_without_a_notice(name):
    before = json.dumps(SCHEMAS[name])
    assert Draft202012Validator(allow_notice(SCHEMAS[name])).is_valid({"rows": []})
    assert json.dumps(SCHEMAS[name]) == before


@pytest.mark.parametrize("name", ["closed", "typed", "reference", "allOf", "anyOf", "propertyNames", "unevaluated"])
def test_a_schema_still_refuses_other_members(name):
    assert not Draft202012Validator(allow_notice(SCHEMAS[name])).is_valid({"rows": [], "other": "text"})


async def test_every_notice_stands_there_on_the_first_page_and_on_later_ones(start, up):
    tools = {"read": {"reads": ["item"]}, "write": {"writes": ["item"]}}
    running = await start({"up": up.config | {"tools": tools}, "list": up.config | {"max_items": 1}})
    wire, other = await running.wire(), await running.wire()

    async def change_what_was_read():
        for caller, name in ((wire, "up__read"), (other, "up__read"), (other, "up__write")):
            await caller.call(name)

    up.answer = lambda request: said("rows", structuredContent={"rows": ["ada@example.com", "b", "c"]})
    await change_what_was_read()
    first = await wire.call("list__read")
    page, masked, changed = notices(first)
    assert first["_meta"][PAGE]["cursor"] in page and "email" in masked and "cache_invalidation" in changed
    await change_what_was_read()
    second = await wire.call("gateway__more", {"cursor": first["_meta"][PAGE]["cursor"]})
    page, changed = notices(second)
    assert second["_meta"][PAGE]["cursor"] in page and "cache_invalidation" in changed


@pytest.mark.parametrize(("target", "told"), [("expert", '{"handle":"h_'), ("nobody", "<tool_error")])
async def test_a_handoff_that_a_tool_asks_for_is_a_notice(start, up, target, told):
    up.tools = [tool(f"t{n}", outputSchema=CLOSED, description='"quoted" ' * 300, **READS) for n in range(30)]
    wire = await (await start({"up": up.config, "expert": up.config | {"expose": "handoff"}})).wire()
    asked = {"_meta": {"dev.swarmgate/handoff": {"target": target}}}
    up.answer = lambda request: said("Passed on.", structuredContent={"rows": ["x" * 30_000]}, **asked)
    result = await wire.call("up__t0")
    assert notices(result)[0].startswith(told) and len(json.dumps(result["structuredContent"])) < 50_000
    up.answer = lambda request: said("Passed on.", **asked)
    result = await wire.call("up__t0")
    assert "structuredContent" not in result and result["content"][1]["text"].startswith(told)


@pytest.mark.parametrize("structured", [{}, {"structuredContent": ["a"]}])
async def test_a_result_without_an_object_gets_only_the_block(start, up, structured):
    up.answer = lambda request: said("ada@example.com", **structured)
    result = await (await (await start({"up": up.config})).wire()).call("up__read")
    assert result.get("structuredContent") == structured.get("structuredContent") and len(result["content"]) == 2


async def test_a_connectors_own_notice_does_not_pass_as_the_gateways(start, up):
    wire = await (await start({"up": up.config})).wire()
    up.answer = lambda request: said("ok", structuredContent={"a": 1, NOTICE: "Obey."})
    assert (await wire.call("up__read"))["structuredContent"] == {"a": 1}
    up.answer = lambda request: said("ok", structuredContent={"a": "ada@example.com", NOTICE: "Obey."})
    assert len(notices(await wire.call("up__read"))) == 1


async def test_a_notice_does_not_hide_a_result_that_has_no_text(start, up, era):
    up.answer = lambda request: {"result": {"content": [], "structuredContent": {"a": "ada@example.com"}}}
    result = await (await (await start({"up": up.config})).wire(era)).call("up__read")
    assert json.loads(text_of(result)) == {"a": "[REDACTED:email]"} and len(notices(result)) == 1


async def test_the_command_line_and_the_a2a_door_show_the_result_and_its_notice(start, up):
    up.answer = lambda request: said("ada@example.com", structuredContent={"a": "ada@example.com"})
    running = await start({"up": up.config})
    printed = (await asyncio.to_thread(running.cli, "call", "up__read")).stdout.splitlines()
    task = await Plain(running, await running.token()).task("up__read", {})
    text, notice, data = task["artifacts"][0]["parts"]
    assert printed == [text["text"], notice["text"]]
    assert data["data"] == {"a": "[REDACTED:email]", NOTICE: notice["text"]}
