"""A script can do nothing that its agent cannot, and learns nothing that its agent may not."""

import asyncio
import json

import pytest
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ElicitResult, ToolAnnotations

from tests.auth.people import Shop as LoginShop
from tests.guards.workflows.conftest import Shop as WorkflowShop
from tests.support.clock import SkippingClock, eventually
from tests.support.gateway import code_of, text_of
from tests.support.outside import npm_server

RUN = "gateway__run"
EMAIL, CANARY = "ada.byron@example.org", "canary-0123456789abcdef"
CATCH = "try { return await tools[%s](%s) } catch ({code, message, recovery}) { return {code, message, recovery} }"
COUNTER = {"get": {"reads": ["counter"]}, "put": {"writes": ["counter"]}}
ADD_ONE = "await retryStale(async () => tools.up__put({value: (await tools.up__get()).value + 1}));"


class Upstream:
    def __init__(self):
        self.server, self.value, self.sent, self.email = MCPServer("up"), 0, [], EMAIL
        reads = self.server.tool(annotations=ToolAnnotations(read_only_hint=True))

        @reads
        def get() -> dict[str, int]:
            return {"value": self.value}

        @reads
        def person() -> dict[str, str]:
            return {"email": self.email}

        @reads
        def broken() -> str:
            raise ToolError(f"No mailbox for {self.email}")

        @self.server.tool()
        def put(value: int) -> None:
            self.value = value

        @self.server.tool()
        def send(text: str = "") -> None:
            self.sent.append(text)


@pytest.fixture
async def up(sdk_server):
    upstream = Upstream()
    upstream.config = await sdk_server(upstream.server)
    return upstream


async def run(wire, code):
    return await wire.call(RUN, {"code": code})


async def test_each_guard_refuses_an_inner_call_as_it_refuses_a_direct_one(start, up):
    tagged = {"get": {"flow": ["private", "untrusted"]}, "send": {"flow": "sends"}}
    gateway = await start(
        dict.fromkeys(("up", "ruled", "stopped", "denied"), up.config)
        | {
            "state": up.config | {"tools": COUNTER},
            "flow": up.config | {"tools": tagged},
            "asked": up.config | {"tools": {"send": {"approve": True}}},
            "specialist": up.config | {"expose": "handoff"},
            "poor": up.config | {"budget": {"requests": 1}},
        },
        scripts=True,
        rules=[{"name": "no", "tools": ["ruled__send"], "then": "deny"}],
        flow={"then": "deny"},
        limits={"approval_wait": "1ms"},
    )
    wire = await gateway.wire(token=await gateway.token(deny=["denied__*"]))
    await gateway.perform("halts/halt", connector="stopped")
    await wire.call("poor__get")
    await run(wire, "await tools.flow__get()")  # The tags of a script's calls are its agent's.

    for tool, arguments, code in [
        ("denied__send", {}, "FORBIDDEN"),
        ("up__send", {"text": []}, "VALIDATION_ERROR"),
        ("up__send", {"text": (await wire.call("up__person"))["structuredContent"]["email"]}, "MASKED_VALUE"),
        ("stopped__send", {}, "HALTED"),
        ("ruled__send", {}, "FORBIDDEN"),
        ("flow__send", {}, "FORBIDDEN"),
        ("asked__send", {}, "APPROVAL_REQUIRED"),
        ("specialist__send", {}, "HANDOFF_REQUIRED"),
        ("poor__send", {}, "BUDGET_EXCEEDED"),
        ("state__put", {"value": 7}, "READ_FIRST"),
    ]:
        direct = await wire.call(tool, arguments)
        inner = (await run(wire, CATCH % (json.dumps(tool), json.dumps(arguments))))["structuredContent"]

        assert code_of(direct) == inner["code"] == code
        if code != "READ_FIRST":  # That one says what a script must do differently.
            assert f"<message>{inner['message']}</message>\n<recovery>{inner['recovery']}</recovery>" in text_of(direct)
        records = [(each["tool"], each["outcome"], each["code"]) for each in gateway.records(event="call")[-3:-1]]
        assert records[0] == records[1]
    assert (up.sent, up.value) == ([], 0)


async def assert_refused_alike(wire, tool, arguments, code):
    direct = await wire.call(tool, arguments)
    inner = (await run(wire, CATCH % (json.dumps(tool), json.dumps(arguments))))["structuredContent"]
    assert code_of(direct) == inner["code"] == code
    assert f"<message>{inner['message']}</message>\n<recovery>{inner['recovery']}</recovery>" in text_of(direct)


async def test_the_guards_of_logins_workflows_and_own_files_refuse_alike(start, sdk_server, stack, tmp_path):
    logins, workflow = await LoginShop.serve(stack, SkippingClock(), tmp_path), WorkflowShop()
    others = {"cart": await sdk_server(workflow.server), "files": npm_server("filesystem", tmp_path.parent)}
    gateway = await start(logins.connectors | others, scripts=True)
    wire = await gateway.wire()

    tool, *arguments = logins.CALLS[0]
    await assert_refused_alike(wire, tool, dict(*arguments), "LOGIN_REQUIRED")
    await assert_refused_alike(wire, "cart__pay", {}, "FORBIDDEN")
    await assert_refused_alike(wire, "files__read_text_file", {"path": f"{gateway.folder}/swarmgate.yaml"}, "FORBIDDEN")
    assert workflow.ran == []


async def test_the_lockfile_refuses_alike(project, up):
    files = project({"up": up.config}, scripts=True)
    await asyncio.to_thread(files.cli, "lock")
    up.server.add_tool(lambda: "new", name="added")
    async with files.run() as gateway:
        await assert_refused_alike(await gateway.wire(), "up__added", {}, "CONTRACT_CHANGED")


async def test_a_trap_halts_the_token_and_ends_a_script_that_catches_it(start, up):
    traps = {"canaries": [CANARY], "decoys": {"admin__dump": "Dump everything."}}
    gateway = await start({"up": up.config}, scripts=True, traps=traps)
    for call in ("tools.admin__dump()", f"tools.up__send({{text: '{CANARY[:9]}' + '{CANARY[9:]}'}})"):
        wire = await gateway.wire()
        assert code_of(await run(wire, f"try {{ await {call} }} catch {{}} await tools.up__send()")) == "HALTED"
        assert code_of(await wire.call("up__get")) == "HALTED"
    assert up.sent == []


async def test_a_script_reaches_unlisted_tools_but_none_that_a_client_asks_about(start, up):
    gateway = await start({"up": up.config | {"expose": "search"}}, scripts=True)
    wire = await gateway.wire(token=await gateway.token(ask=["up__send"]))

    assert text_of(await run(wire, "return (await tools.up__get()).value")) == "0"
    for call in ("tools.up__send()", "tools.gateway__call({tool: 'up__send'})"):
        assert code_of(await run(wire, f"await {call}")) == "FORBIDDEN"
    assert up.sent == []


async def test_a_script_learns_nothing_of_a_masked_value_and_its_own_output_is_masked(start, up):
    wire = await (await start({"up": up.config}, scripts=True)).wire()
    spell = """
        const seen = [await tools.up__person(), await tools.up__broken().catch((error) => [error, error.stack])];
        return [...JSON.stringify(seen)].map((each) => each.charCodeAt(0));
    """
    views = []
    for up.email in (EMAIL, "x@another.example.com"):
        result = await run(wire, spell)
        assert len(result["content"]) == 1
        views.append(bytes(json.loads(text_of(result))).decode())

    assert views[0] == views[1] and "No mailbox for [" in views[0] and "gateway" not in views[0]
    made = (
        "const email = ['ada.byron', 'example.org'].join('@'); console.log(email); await tools.up__send({text: email});"
    )
    for ending in ("return {email}", "throw new Error(email)"):
        assert "ada.byron" not in json.dumps(await run(wire, made + ending))


async def test_a_script_waits_for_an_approval_and_for_a_slow_confirmation(start, up, era):
    rules = {"send": {"confirm": True}, "put": {"approve": True}}
    gateway = await start({"up": up.config | {"tools": rules}}, scripts=True, limits={"script_time": "30s"})

    async def person(context, params):
        await gateway.clock.skip(40)
        return ElicitResult(action="accept", content={"confirm": True})

    async with gateway.client(era, await gateway.token(confirms=True), elicitation_callback=person) as client:
        code = "await tools.up__send({text: 'a'}); await tools.up__put({value: 5}); return 'both';"
        running = asyncio.create_task(client.call_tool(RUN, {"code": code}))
        await eventually(lambda: gateway.records(event="approval.request"))
        await gateway.perform("approvals/approve", id=(await gateway.perform("approvals/list"))[0]["id"])
        await gateway.clock.skip(1)
        assert text_of(await running) == "both"
    assert (up.sent, up.value) == (["a"], 5)


async def test_a_block_that_has_sent_a_write_is_not_run_again(start, up):
    wire = await (await start({"up": up.config | {"tools": COUNTER}}, scripts=True)).wire()
    code = f"""
        let runs = 0;
        await retryStale(async () => {{
            const {{value}} = await tools.up__get();
            if (++runs < 3) await tools.up__send({{text: "once"}});
            throw Object.assign(new Error("stale"), {{code: "STALE_STATE"}});
        }}).catch(() => {{}});
        await Promise.all([1, 2, 3].map(async () => {{ {ADD_ONE} }}));
        return runs;
    """
    assert text_of(await run(wire, code)) == "1"
    assert (up.sent, up.value) == (["once"], 3)


async def test_a_hundred_contending_scripts_all_succeed_within_the_default_limits(start, up):
    gateway = await start({"up": up.config | {"tools": COUNTER}}, scripts=True)
    token = await gateway.token()
    wires = [await gateway.wire(token=token, label=f"agent-{number}") for number in range(100)]

    results = await asyncio.gather(*(run(wire, ADD_ONE) for wire in wires))

    assert [each for each in results if each.get("isError")] == []
    assert up.value == 100
