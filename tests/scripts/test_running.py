"""What a script can do, what comes back from it, and how it ends."""

import asyncio
import json

import psutil
import pytest
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

RUN = "gateway__run"
READS = ToolAnnotations(read_only_hint=True)


class Shop:
    def __init__(self):
        self.server, self.saved = MCPServer("shop"), []
        self.hanging, self.meeting = asyncio.Event(), asyncio.Barrier(3)
        tool = self.server.tool

        @tool(annotations=READS)
        def stock(sku: str) -> dict[str, int | str]:
            return {"sku": sku, "count": 3, "id": 9007199254740993}

        @tool(annotations=READS, structured_output=False)
        def text(size: int) -> str:
            return "word " * size

        @tool(annotations=READS, structured_output=False)
        async def meet() -> str:
            await self.meeting.wait()
            return "[1]"

        @tool(structured_output=False)
        def save(value: int) -> str:
            self.saved.append(value)
            return "saved"

        @tool()
        def fail() -> str:
            raise ValueError("no")

        @tool()
        async def hang() -> str:
            self.hanging.set()
            await asyncio.Event().wait()


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def serve(start, sdk_server, shop):
    async def serve(**settings):
        return await start({"shop": await sdk_server(shop.server)}, **{"scripts": True, **settings})

    return serve


def all_text(result):
    return "\n".join(block["text"] for block in result["content"])


def workers(gateway):
    """The gateway's Deno processes that are alive."""
    alive = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
    return [each for each in alive if each.cwd().startswith(str(gateway.folder))]


async def test_a_script_chains_calls_for_the_official_client_as_one_trace(serve, shop):
    gateway = await serve()
    code = """
        const stock = await tools.shop__stock({sku: "a"});
        console.log("count", stock.count, "<b>");
        const met = await Promise.all([1, 2, 3].map(() => tools.shop__meet()));
        [stock.id].forEach(async (value) => { await tools.shop__text({size: 1}); await tools.shop__save({value}); });
        return {next: stock.count + 1, met, long: (await tools.shop__text({size: 30000})).length, set: new Set([1])};
    """
    async with gateway.client() as client:
        assert "retryStale" in next(each for each in (await client.list_tools()).tools if each.name == RUN).description
        result = await client.call_tool(RUN, {"code": code})

    assert json.loads(text_of(result)) == {"next": 4, "met": [[1]] * 3, "long": 150000, "set": [1]}
    assert result.structured_content["next"] == 4
    assert shop.saved == [9007199254740993]
    assert [each.text for each in result.content[1:]] == [
        '<writes_sent>\nshop__save {"value":9007199254740993}: done\n</writes_sent>',
        "<console>\ncount 3 &lt;b>\n</console>",
    ]
    *inner, outer = gateway.records(event="call")
    assert (outer["tool"], outer["script_calls"], len(inner)) == (RUN, 7, 7)
    assert {each["estimate"][part] for each in inner for part in ("argument_tokens", "result_tokens", "cost")} == {0}
    assert outer["estimate"]["result_tokens"] > 0
    assert {(each["trace_id"], each["parent_id"]) for each in inner} == {(outer["trace_id"], outer["call_id"])}


async def test_an_error_comes_back_with_its_line_and_the_writes_before_it(serve):
    wire = await (await serve(limits={"script_calls": 3})).wire()
    save = "await tools.shop__save({value: 1});\r\n"
    for code, refusal, said in [
        ("let a = 1;\nlet b = ;\nreturn a;", "SCRIPT_ERROR", "line 2: SyntaxError: Unexpected token ';'"),
        (save + "\r\nnull.x;", "SCRIPT_ERROR", "line 3: TypeError"),
        (save + "await tools.shop__save({value: 'x'});", "VALIDATION_ERROR", "line 2: ToolError: The arguments"),
        (save + "await tools.shop__fail();", "SCRIPT_ERROR", "shop__fail {}: answered with an error"),
        (save + "for (;;) try { await tools.shop__text({size: 1}) } catch {}", "BUDGET_EXCEEDED", "script_calls"),
        ("await tools.gateway__run({code: ''});", "FORBIDDEN", "cannot start another script"),
    ]:
        result = await wire.call(RUN, {"code": code})
        assert (code_of(result), said in all_text(result)) == (refusal, True), result
        assert ('shop__save {"value":1}: done' in all_text(result)) == code.startswith(save)
        assert "Nothing was" not in all_text(result)


async def test_the_forms_that_models_write_run_or_get_advice(serve):
    async with (await serve()).client() as client:
        for code, fails, said in [
            ("```js\r\nreturn 41 + 1\r\n```\n", False, "42"),
            ("async () => { return 42 };", False, "42"),
            ("(async () => 42)()", False, "42"),
            ("const n = 42;\nexport default async function () { return n }", False, "42"),
            ("function f() {}\nnull.x", True, "line 2: TypeError"),
            ("const n: number = 1", True, "no TypeScript"),
            ("\ufeff#!/usr/bin/env node\r\nnull.x\r\n", True, "line 2: TypeError"),
            ("return \u201ca\u201d", True, "straight quotes"),
            # Read again from each of its 100,000 starts, this comment would take 10^10 steps.
            ("//" + "tools.a-" * 100_000 + "\n;tools.my-crm__find()", True, 'tools["my-crm__find"]'),
            ("await tools.my-crm__find({})", True, 'tools["my-crm__find"]'),
        ]:
            result = await client.call_tool(RUN, {"code": code})
            assert (result.is_error, said in text_of(result)) == (fails, True), result


async def test_work_that_is_not_awaited_is_neither_dropped_nor_fails_unseen(serve, shop):
    wire = await (await serve()).wire()
    refused = "tools.shop__save({value: 'x'})"
    assert code_of(await wire.call(RUN, {"code": f"{refused}; return 'ok'"})) == "VALIDATION_ERROR"
    late = f"const call = {refused}; await tools.shop__text({{size: 1}}); return await call.catch(() => 'caught')"
    assert text_of(await wire.call(RUN, {"code": late})) == "caught"
    retried = """let runs = 0;
        retryStale(async () => {
          await tools.shop__text({size: 1});
          if (++runs < 6) throw {code: "STALE_STATE"};
          await retryStale(() => tools.shop__save({value: runs}));
        });"""
    await wire.call(RUN, {"code": retried})
    assert shop.saved == [6]


async def test_a_script_has_no_network_and_leaves_nothing_for_the_next(serve):
    gateway = await serve()
    wire = await gateway.wire("legacy")
    code = f"globalThis.left = 1; return await fetch('{gateway.url}/readyz').catch((error) => error.message);"
    assert "has no network" in text_of(await wire.call(RUN, {"code": code}))
    kinds = await wire.call(RUN, {"code": "return [typeof left, typeof Deno, typeof swarmgate, typeof request];"})
    assert json.loads(text_of(kinds)) == ["undefined"] * 4


async def test_a_long_value_is_paged_and_a_long_log_is_bounded(serve):
    wire = await (await serve()).wire()
    code = """
        await tools.shop__save({value: 1});
        for (let line = 0; line < 5000; line++) console.log("line", line);
        return {rows: Array.from({length: 9000}, (_, number) => `row ${number}`)};
    """
    pages = [await wire.call(RUN, {"code": code})]
    while cursor := pages[-1]["_meta"]["dev.swarmgate/page"].get("cursor"):
        pages.append(await wire.call("gateway__more", {"cursor": cursor}))

    whole = "".join(map(all_text, pages))
    assert len(pages) > 1 and max(len(all_text(page)) for page in pages) < 50_000
    assert "The script's writes: 1 done." in all_text(pages[0])
    assert "row 8999" in whole and "line 199\n(The rest of the log is left out" in whole


@pytest.mark.parametrize("how", ["halt", "revocation", "time", "cancellation"])
async def test_a_script_is_ended_at_once_and_lists_its_writes(serve, shop, how):
    gateway = await serve()
    wire = await gateway.wire("legacy", await gateway.token("runner"))
    code = (
        "await tools.shop__save({value: 1}); try { await tools.shop__hang() } finally { tools.shop__save({value: 2}) }"
    )
    running = asyncio.create_task(wire.request("tools/call", {"name": RUN, "arguments": {"code": code}}, id="it"))
    await shop.hanging.wait()

    if how == "halt":
        await gateway.perform("halts/halt", everything=True)
    elif how == "revocation":
        await gateway.perform("tokens/revoke", name="runner")
    elif how == "time":
        await gateway.clock.skip(51)
    else:
        await wire.request("notifications/cancelled", {"requestId": "it"})
    response = await running
    await eventually(lambda: not gateway.running_calls)

    assert shop.saved == [1]
    assert [each["tool"] for each in gateway.records(event="call")] == ["shop__save", "shop__hang", RUN]
    if how != "cancellation":
        result = response["result"]
        assert code_of(result) == {"halt": "HALTED", "revocation": "FORBIDDEN", "time": "SANDBOX_TIMEOUT"}[how]
        assert 'shop__save {"value":1}: done\nshop__hang {}: outcome unknown' in all_text(result)


async def test_a_script_that_computes_or_allocates_without_end_is_ended(serve):
    wire = await (await serve(limits={"isolate_compute": "200ms", "isolate_heap": "16MB"})).wire()
    assert code_of(await wire.call(RUN, {"code": "for (;;);"})) == "SANDBOX_TIMEOUT"
    assert code_of(await wire.call(RUN, {"code": "new ArrayBuffer(1); 'x'.repeat(2e7).split('')"})) == "SANDBOX_MEMORY"


async def test_a_free_place_goes_to_the_token_that_holds_fewest(serve, shop):
    gateway = await serve(limits={"scripts": 2})
    greedy, modest = await gateway.wire(), await gateway.wire()
    hanging = [greedy.start(RUN, {"code": "await tools.shop__hang()"}) for _ in range(4)]
    await eventually(lambda: len(gateway.running_calls) == 6)
    waiting = modest.start(RUN, {"code": "return 'ran'"})
    await eventually(lambda: len(gateway.running_calls) == 7)

    next(each for each in gateway.running_calls if each.script).cancel()

    assert text_of(await waiting) == "ran"
    for each in hanging:
        each.cancel()


async def test_the_tool_and_its_spare_isolates_exist_only_while_scripts_are_on(serve):
    gateway = await serve(scripts=False)
    wire, file = await gateway.wire(), gateway.folder / "swarmgate.yaml"
    assert RUN not in await wire.tools() and not workers(gateway)

    for is_on in (True, False):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"scripts": is_on}))
        await gateway.perform("config/reload")
        assert (RUN in await wire.tools()) == is_on
        assert code_of(await wire.call(RUN, {"code": ""})) == (None if is_on else "FORBIDDEN")
        await eventually(lambda is_on=is_on: len(workers(gateway)) == (2 if is_on else 0))


async def test_a_stack_names_no_file_of_the_gateway(serve):
    code = """const shown = new Error().stack;
        Error.prepareStackTrace = (_, frames) => frames.map((each) => each.getFileName()?.slice(0, 200));
        return [shown, new Error().stack];"""
    said = all_text(await (await (await serve()).wire()).call(RUN, {"code": code}))
    assert "bundle.js" in said and "file:" not in said and "swarmgate/" not in said
