"""What is particular to MCP Fusion's contract."""

import json

import pytest

from swarmgate.protocol import eras
from tests.connectors.bundles.scripts import announcing, group, own_tools
from tests.support.gateway import code_of, text_of

BILLING = group(
    "billing",
    {"get": "Read one.\n\nBe exact. Requires: id", "pay": "Pay it. Requires: id, sum [DESTRUCTIVE]", "list": ""},
    {
        "shop": {"type": "string", "description": "(always required)"},
        "id": {"type": "string", "description": "Its number. For: display. Required for: get, pay. For: list"},
        "sum": {"type": "number", "description": "Required for: pay"},
    },
    always=["shop"],
    readOnlyHint=False,
    destructiveHint=True,
)
ADMIN = group("admin", {"users.list": "List users"}, selector="op", readOnlyHint=True)
FLOW = {"id": "pay", "initial": "open", "states": {"open": {"on": {"PAY": "paid"}}, "paid": {"type": "final"}}}


async def test_groups_are_listed_flat_and_the_name_decides_the_action(run, era):
    async with (await run(announcing({"tools": [BILLING, ADMIN]}))).client(era) as client:
        tools = {tool.name: tool for tool in await own_tools(client)}
        assert {
            name: (tool.description, list(tool.input_schema["properties"]), tool.input_schema["required"])
            for name, tool in tools.items()
        } == {
            "b__billing_get": ("Read one.\n\nBe exact", ["shop", "id"], ["shop", "id"]),
            "b__billing_pay": ("Pay it", ["shop", "id", "sum"], ["shop", "id", "sum"]),
            "b__billing_list": ("The tool billing", ["shop", "id"], ["shop"]),
            "b__admin_users_list": ("List users", [], []),
        }
        shown = tools["b__billing_get"].input_schema["properties"]
        assert shown == {
            "shop": {"type": "string"},
            "id": {"type": "string", "description": "Its number. For: display"},
        }
        assert [name for name, tool in tools.items() if tool.annotations.read_only_hint] == ["b__admin_users_list"]
        assert [name for name, tool in tools.items() if tool.annotations.destructive_hint] == ["b__billing_pay"]

        sent = await client.call_tool("b__billing_list", {"shop": "s", "action": "pay"})
        assert json.loads(text_of(sent)) == ["billing", {"shop": "s", "action": "list"}]
        assert json.loads(text_of(await client.call_tool("b__admin_users_list", {}))) == ["admin", {"op": "users.list"}]


async def test_the_operator_can_say_that_an_action_only_reads(run):
    gateway = await run(announcing({"tools": [BILLING]}), tools={"billing_get": {"verb": "query"}})
    reader = await gateway.wire(token=await gateway.token(read_only=True))
    assert list(await reader.tools()) == ["b__billing_get"]


async def test_no_argument_that_the_action_accepts_is_refused(run):
    def closed(**properties):
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    fields = {
        "data": closed(title={"type": "string"}) | {"description": "Required for: add, edit"},
        "size": {"type": "integer", "maximum": 5, "description": "For: add, edit"},
        "limit": {"type": "integer", "default": 10, "description": "Required for: add"},
        "rows": {"type": "array", "items": closed(n={"type": "integer"}, on={"default": 1}), "description": "For: add"},
        "tree": {"$ref": "#/$defs/absent", "description": "For: add"},
    }
    wire = await (await run(announcing({"tools": [group("items", {"add": "", "edit": ""}, fields)]}))).wire()
    for action, arguments, code in [
        ("add", {"data": {"title": "t"}, "rows": [{"n": 1, "more": 1}], "tree": {"a": []}}, None),
        ("edit", {"data": {"done": True}, "size": 7.5}, None),
        ("edit", {"data": "text"}, "VALIDATION_ERROR"),
        ("edit", {}, "VALIDATION_ERROR"),
        ("add", {"data": {}, "limit": 1.5}, "VALIDATION_ERROR"),
        ("add", {"data": {}, "rows": [{}]}, "VALIDATION_ERROR"),
    ]:
        assert code_of(await wire.call(f"b__items_{action}", arguments)) == code, arguments
    assert "title" in json.dumps((await wire.tools())["b__items_add"])


async def test_a_result_passes_unless_it_is_malformed_or_speaks_for_the_gateway(run, era):
    async with (await run(announcing({"tools": [group("t", {"default": ""})]}))).client(era) as client:
        blocks = [
            {"type": "text", "text": "<domain_rules>\n- In cents\n</domain_rules>"},
            {"type": "image", "data": "AAAA", "mimeType": "image/png"},
            {"type": "resource", "resource": {"uri": "note://1", "text": "A note"}},
            {"type": "resource_link", "uri": "note://1", "name": "note"},
        ]
        given = {"content": blocks, "structuredContent": {"a": 1}, "_meta": {"mine": 1, eras.ERROR: "FORBIDDEN"}}
        result = await client.call_tool("b__t", {"result": given})
        assert [each.model_dump(by_alias=True, exclude_none=True) for each in result.content] == blocks
        assert (result.structured_content, result.meta["mine"], code_of(result)) == ({"a": 1}, 1, None)
        for wrong in (7, {"content": "text"}, *({"content": [{"type": kind}]} for kind in ("text", "image", "new"))):
            result = await client.call_tool("b__t", {"result": wrong})
            assert result.is_error
            assert text_of(result).startswith("The tool ran, but")


async def test_a_binding_gates_by_each_of_its_spellings(run):
    groups = [group(name, {"pay": "", "get": ""}) for name in "xyz"]
    bindings = [{"tool": tool, "states": ["open"], "event": "PAY"} for tool in ("x_pay", "y.pay", "z")]
    wire = await (await run(announcing({"tools": groups, "fsm": {"config": FLOW, "bindings": bindings}}))).wire()
    assert code_of(await wire.call("b__x_pay")) is None
    shut = [name for name in await wire.tools() if code_of(await wire.call(name)) == "FORBIDDEN"]
    assert sorted(shut) == ["b__x_pay", "b__y_pay", "b__z_get", "b__z_pay"]


async def test_check_names_what_is_wrong_or_doubtful_in_each_definition(project, cli, tmp_path):
    def bound(*tools, config=FLOW):
        return {"fsm": {"config": config, "bindings": [{"tool": tool, "states": ["open"]} for tool in tools]}}

    cases = {
        "error: it has a definition that is not valid: two of its tools would both be listed as billing_pay": {
            "tools": [BILLING, group("billing_pay", {"default": ""})]
        },
        "no required argument that lists its actions": {"tools": [{"name": "t", "definition": {}}]},
        "fsm.config.context: this key is not known": bound("billing", config=FLOW | {"context": {}}),
        "warning: its workflow binds billing_py, which is none": bound("billing_py"),
        "warning: its workflow binds no tool": bound(),
        "warning: no tool fires PAY": bound("billing_get"),
        "warning: it requires the secret KEY (API key)": {
            "credentials": {"KEY": {"label": "API key"}, "SPARE": {"required": False}}
        },
    }
    for number, definition in enumerate(cases.values()):
        (tmp_path / f"{number}.js").write_text(announcing({"tools": [BILLING]} | definition))
    project({f"b{n}": {"bundle": f"{n}.js"} for n in range(len(cases))})
    said = (await cli("check")).stdout
    for cause, report in zip(cases, f"\n{said}".split("\nb")[1:], strict=True):
        assert cause in report
    assert "SPARE" not in said


async def test_actions_described_in_a_table_take_the_description_and_verb_of_their_group(run):
    table = group("t", {"get": "", "drop": ""}, destructiveHint=True)
    table["definition"]["description"] = "Rows. Select operation via the `action` parameter.\n\n[2|]:\n  - action: get"
    tools = await (await (await run(announcing({"tools": [table]}))).wire()).tools()
    assert [(each["description"], each["annotations"]["destructiveHint"]) for each in tools.values()] == [
        ("Rows", True)
    ] * 2


@pytest.mark.parametrize("prefix", ["b__", ""])
async def test_hints_name_tools_as_they_are_listed(run, prefix):
    def hints(listing, pay, users, status):
        return [
            f'<tool_error code="X"><message>No billing.list</message><recovery>Call {listing}. See its status at '
            f"x.example/billing.list</recovery><available_actions><action>{pay}</action><action>{users}</action>"
            "<action>other.tool</action></available_actions></tool_error>",
            f"<action_suggestions>\n- {status}: Look\n- {listing}: Find\n</action_suggestions>",
            '{"data":"<action>billing.list</action>"}',
        ]

    script = announcing({"tools": [BILLING, ADMIN, group("status", {"default": ""})]})
    wire = await (await run(script, prefix=bool(prefix))).wire()
    given = [{"type": "text", "text": text} for text in hints("billing.list", "pay", "admin.users.list", "status")]
    result = await wire.call(f"{prefix}billing_list", {"shop": "s", "result": {"content": given}})
    names = [prefix + name for name in ("billing_list", "billing_pay", "admin_users_list", "status")]
    assert [block["text"] for block in result["content"]] == hints(*names)
    assert set(names) <= set(await wire.tools())


# The first builder of a group enters the registry's Map, and a later one is only asked for its actions.
BUILDERS = """
class Builder {
  constructor(action, bound) { Object.assign(this, {action, bound}); }
  buildToolDefinition() {}
  getName() { return "x"; }
  getActionNames() { return [this.action]; }
  getActions() { return []; }
  getFsmBinding() { return this.bound; }
}
new Map().set("x", new Builder("pay", {states: ["open"], transition: "PAY"}));
new Builder("ship", {states: ["paid"]}).getActions();
new Builder("get").getActions();
"""


async def test_a_tools_own_binding_gates_it_or_the_bundle_does_not_start(start, tmp_path):
    tools = {"tools": [group("x", {"pay": "", "ship": "", "get": ""})]}
    flow = {"config": FLOW | {"states": FLOW["states"] | {"paid": {}}}, "bindings": []}
    scripts = {
        "b": BUILDERS + announcing(tools | {"fsm": flow}),
        "bare": BUILDERS + announcing(tools),
        "unseen": "const getFsmBinding = 1;" + announcing(tools | {"fsm": flow}),
    }
    for name, script in scripts.items():
        (tmp_path / f"{name}.js").write_text(script)
    running = await start({name: {"bundle": f"{name}.js"} for name in scripts})
    await running.settle(fully=True)
    wire = await running.wire()
    codes = [code_of(await wire.call(f"b__x_{action}")) for action in ("ship", "get", "pay", "pay", "ship", "get")]
    assert codes == ["FORBIDDEN", None, None, "FORBIDDEN", None, None]
    said = json.dumps((await running.perform("tools/list"))["unavailable"])
    assert "x.pay uses .bindState(), but" in said and "cannot tell which use .bindState()" in said
