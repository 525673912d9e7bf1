"""One caller's refused, slow or unanswered calls cost the others nothing, and all of it is in the record."""

import asyncio
import json

from mcp.server.mcpserver import MCPServer

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.outside import npm_server


def shop(started=None):
    server = MCPServer("shop")

    @server.tool()
    def echo(text: str) -> str:
        return text

    @server.tool()
    async def hang() -> str:
        started.append(1)
        await asyncio.Event().wait()

    @server.resource("doc://{name}")
    def document(name: str) -> str:
        return name

    return server


async def test_a_refused_call_stores_no_large_body(start, sdk_server):
    gateway = await start({"shop": await sdk_server(shop())})
    wire = await gateway.wire(token=await gateway.token(read_only=True))
    for text in ("short", "x" * 100_000):
        assert code_of(await wire.call("shop__echo", {"text": text})) == "FORBIDDEN"
    listed = json.loads(gateway.cli("audit", "list", "--json", "--event", "call").stdout)
    assert [each.get("arguments") for each in listed] == [None, {"text": "short"}]


async def test_a_slow_tool_pauses_only_itself(start, sdk_server):
    started = []
    limits = {"failures_before_pause": 1, "pause_min": "1h", "pause_max": "1h"}
    gateway = await start({"shop": await sdk_server(shop(started))}, limits=limits)
    wire = await gateway.wire()
    hanging = wire.start("shop__hang")
    await eventually(lambda: started)
    await gateway.clock.skip(301)
    assert code_of(await hanging) == "OUTCOME_UNKNOWN"
    assert code_of(await wire.call("shop__hang")) == "UPSTREAM_UNAVAILABLE"
    assert text_of(await wire.call("shop__echo", {"text": "hi"})) == "hi"


async def test_a_glob_for_tools_opens_no_resource(start, sdk_server):
    gateway = await start({"shop": await sdk_server(shop())})
    for allow, readable in (("*read*", False), ("shop__*", True), ("shop__doc://*", True)):
        wire = await gateway.wire(token=await gateway.token(allow=[allow]))
        assert ("result" in await wire.request("resources/read", {"uri": "doc://read"})) == readable


async def test_an_open_question_holds_up_no_write_and_is_recorded(start):
    gateway = await start({"all": npm_server("everything")})
    asked, other = await gateway.wire(capabilities={"elicitation": {}}), await gateway.wire()
    question = await asked.call("all__trigger-elicitation-request")
    assert not (await other.call("all__toggle-subscriber-updates")).get("isError")
    answers = {key: {"action": "decline"} for key in question["inputRequests"]}
    await asked.call("all__trigger-elicitation-request", requestState=question["requestState"], inputResponses=answers)
    [record] = gateway.records("all", "input")
    assert (record["method"], record["answered"]) == ("elicitation/create", True)
    gateway.cli("audit", "verify")
