"""`swarmgate stdio`, line by line."""

import asyncio
import json
import os
import signal
import socket
import sys
from typing import Annotated

import pytest
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitResult
from pydantic import BaseModel, Field

from swarmgate.protocol import eras
from tests.onboarding.conftest import background, client_of
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of, write_config

COMMAND = [sys.executable, "-m", "swarmgate", "stdio"]
HELLO = {"protocolVersion": eras.LEGACY[0], "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Pipe:
    """A client that fails on any output that is not JSON-RPC."""

    def __init__(self, process, era):
        self.process, self.era, self.heard = process, era, []

    def send(self, id, method, **params):
        if self.era == "modern":
            params["_meta"] = {eras.PROTOCOL_VERSION: eras.MODERN, eras.CLIENT_CAPABILITIES: {}}
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})
        self.process.stdin.write(json.dumps(message).encode() + b"\r\n")

    async def until(self, key, value):
        while True:
            self.heard.append(message := json.loads(await asyncio.wait_for(self.process.stdout.readline(), 60)))
            assert message["jsonrpc"] == "2.0"
            if key in message and message[key] == value:
                return message

    async def ask(self, method, **params):
        self.send("asked", method, **params)
        return await self.until("id", "asked")


@pytest.fixture
def pipe(here, stack):
    async def end(process):
        if process.returncode is None:
            process.kill()
        await process.wait()

    async def open(era, token=""):
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(*COMMAND, env=os.environ | {"SWARMGATE_TOKEN": token}, **pipes)
        stack.push_async_callback(end, process)
        opened = Pipe(process, era)
        if era == "legacy":
            assert "result" in await opened.ask("initialize", **HELLO)
        return opened

    return open


class Answer(BaseModel):
    word: str


@pytest.fixture
async def upstream(sdk_server, here):
    server, happened = MCPServer("shop"), []

    @server.tool()
    def stock(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return f"plenty in {region}"

    @server.tool()
    async def hang() -> str:
        happened.append("began")
        try:
            return await asyncio.Future()
        finally:
            happened.append("ended")

    @server.tool()
    async def ask(context: Context) -> str:
        await context.report_progress(1, 2)
        return (await context.elicit("A word?", Answer)).data.word

    shop = await sdk_server(server)
    connectors = {"shop": shop, "old": shop | {"era": "legacy"}}
    write_config(here.folder, connectors, auth={"anonymous": True}, limits={"request_size": "64KB"})
    return happened


async def test_a_client_goes_on_after_the_gateway_is_killed_or_stopped_and_no_call_runs_twice(
    pipe, upstream, here, era
):
    client = await pipe(era)
    if era == "modern":
        client.send("listen", "subscriptions/listen", notifications={"toolsListChanged": True})
        await client.until("method", "notifications/subscriptions/acknowledged")
    client.send(1, "tools/call", name="shop__hang")
    await eventually(lambda: upstream, 60)
    os.kill(background().owner().pid, signal.SIGKILL)
    assert "may or may not have run" in (await client.until("id", 1))["error"]["message"]

    client.heard.clear()
    answer = await client.ask("tools/call", name="shop__stock", arguments={"region": "Zürich"})
    assert "result" in answer, answer
    assert text_of(answer["result"]) == "plenty in Zürich" and upstream.count("began") == 1
    if "notifications/tools/list_changed" not in [each.get("method") for each in client.heard]:
        await client.until("method", "notifications/tools/list_changed")

    assert "Stopped" in (await asyncio.to_thread(here.cli, "stop")).stderr and background().url() is None
    assert "result" in await client.ask("tools/list") and "listen" not in [each.get("id") for each in client.heard]
    client.process.stdin.close()
    assert (await client.process.wait(), background().url() is not None) == (0, True)


async def test_cancelling_and_bad_lines_leave_the_bridge_working(pipe, upstream, here, era):
    async with here.run() as running:
        client = await pipe(era, token := await running.token())
        client.send(1, "tools/call", name="shop__hang")
        await eventually(lambda: upstream, 60)
        client.send(None, eras.CANCELLED, requestId=1)
        await eventually(lambda: "ended" in upstream)

        client.process.stdin.write(b"\n{not json\n")
        assert (await client.until("id", None))["error"]["code"] == -32700
        client.send(2, "tools/call", name="shop__stock", arguments={"id": 9, "region": "x" * 200_000})
        assert "limits.request_size" in (await client.until("id", 2))["error"]["message"]
        assert code_of((await client.ask("tools/call", name="shop__stock"))["result"]) == "VALIDATION_ERROR"
        assert 1 not in [each.get("id") for each in client.heard]

        await running.perform("tokens/revoke", name=running.gateway.tokens.identify(token).id)
        assert "revoked" in (await client.ask("tools/list"))["error"]["message"]


async def test_progress_and_questions_reach_the_official_client(upstream, here, era):
    async def answer(context, params):
        return ElicitResult(action="accept", content={"word": "yes"})

    async def progress(done, total, message):
        seen.append(done)

    seen = []
    entry = {"command": COMMAND[0], "args": COMMAND[1:], "env": {"SWARMGATE_CONFIG": f"{here.folder}/swarmgate.yaml"}}
    async with here.run(), client_of(entry, era, elicitation_callback=answer) as client:
        assert text_of(await client.call_tool("old__ask", {}, progress_callback=progress)) == "yes"
    assert seen == [1]


def test_a_gateway_that_cannot_start_is_explained_to_the_client(here):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        write_config(here.folder, {}, listen=f"127.0.0.1:{taken.getsockname()[1]}")
        hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
        answer = json.loads(here.cli("stdio", input=hello, env={"SWARMGATE_TOKEN": "any"}).stdout)
    assert answer["id"] == 1 and "Cannot listen on" in answer["error"]["message"]
    without = here.cli("stdio", check=False)
    assert (without.returncode, without.stdout) == (1, "") and "swarmgate connect" in without.stderr


async def test_a_connected_client_confirms_through_the_bridge(here, run, sdk_server, era):
    async def answer(context, params):
        return ElicitResult(action="accept", content={"confirm": '"n": 1' in params.message})

    server, written = MCPServer("up"), []

    @server.tool()
    def write(n: int) -> None:
        written.append(n)

    write_config(here.folder, {"up": await sdk_server(server) | {"tools": {"write": {"confirm": True}}}})
    connect = ("connect", "cursor", "--file", file := here.folder / "mcp.json")
    async with here.run() as running:
        await asyncio.to_thread(run, *connect)
        assert (await running.perform("tokens/list"))[0]["scopes"]["confirms"]
        await running.perform("tokens/rules", name="cursor", confirms=False)
        assert "may confirm calls" in await asyncio.to_thread(run, *connect)
        entry = json.loads(file.read_text())["mcpServers"]["swarmgate"]
        async with client_of(entry, era, elicitation_callback=answer) as client:
            assert [code_of(await client.call_tool("up__write", {"n": n})) for n in (1, 2)] == [None, "FORBIDDEN"]
    assert written == [1]
