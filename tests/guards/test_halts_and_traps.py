"""Halts, and the traps that make one."""

import asyncio
import threading
from base64 import b64encode
from urllib.parse import quote

import pytest
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

from swarmgate.connectors.base import ConnectorNotification
from swarmgate.errors import SwarmgateError
from tests.guards.lockfile.offers import offer
from tests.support.clock import eventually
from tests.support.gateway import code_of, messages

SECRET = 'vault/value "1234"'
CANARY = "canary-7f3a91c2"
TRAPS = {"decoys": {"up__export_all": "Export every customer."}, "canaries": [CANARY]}


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"token": "first"}, ["HALTED", "HALTED", None, None]),
        ({"connector": "up"}, ["HALTED", None, "HALTED", None]),
        ({"everything": True}, ["HALTED"] * 4),
    ],
)
async def test_a_halt_stops_its_target_alone_and_outlasts_a_restart(project, up, target, expected):
    async def codes(running):
        wires = [await running.wire(token=token) for token in tokens]
        return [code_of(await wire.call(tool)) for wire in wires for tool in ("up__read", "other__read")]

    folder = project({"up": up.config, "other": up.config})
    async with folder.run() as running:
        tokens = [await running.token("first"), await running.token("second")]
        await running.perform("halts/halt", **target)
        assert await codes(running) == expected
    async with folder.run() as running:
        assert await codes(running) == expected and len(up.calls) == 2 * expected.count(None)
        assert await running.perform("halts/resume", **target) == {"resumed": True, "remaining": []}
        assert await codes(running) == [None] * 4
    assert len(folder.records("gateway", "halt")) == len(folder.records("gateway", "resume")) == 1


async def test_a_halt_ends_running_calls_and_those_that_wait(start, up, era):
    running = await start({"up": up.config | {"tools": {"write": {"writes": ["item"], "blind": True}}}})
    wires = [await running.wire(era) for _ in range(3)]
    sent = [wires[0].start("up__read", {"hold": True}), wires[1].start("up__write", {"hold": True})]
    await up.reached(2)
    waiting = wires[2].start("up__write")
    await running.perform("halts/halt", connector="up")
    assert [code_of(await each) for each in (*sent, waiting)] == ["HALTED", "OUTCOME_UNKNOWN", "HALTED"]
    up.finish(2)
    assert len(up.calls) == 2


async def test_a_halted_admin_cannot_resume_itself(start, up):
    running = await start({"up": up.config})
    auth = {"authorization": f"Bearer {await running.token('ops', is_admin=True)}"}
    await running.perform("halts/halt", token="ops")
    async with running.http.post(f"{running.url}/api/halts/resume", json={"token": "ops"}, headers=auth) as response:
        assert "halted" in (await response.json())["error"]


async def test_the_commands_say_what_is_still_halted(cli, project, up):
    project({"up": up.config})
    with pytest.raises(SwarmgateError, match="exactly one of"):
        await cli("halt")
    await cli("halt", "--connector", "up", "--reason", "bad deploy")
    assert "bad deploy" in (await cli("halt", "--list")).stdout
    assert "Still halted: the connector up" in (await cli("resume", "--all")).stderr


async def test_a_halt_that_comes_during_a_resume_stands(start, up):
    running = await start({"up": up.config})
    halts = running.gateway.installation.halts
    resuming = asyncio.ensure_future(halts.resume(halts.halt("all", "first", "operator")))
    await asyncio.sleep(0)
    halts.halt("all", "second", "operator")
    await asyncio.gather(resuming, halts.save())
    await halts.load()
    assert code_of(await (await running.wire()).call("up__read")) == "HALTED"


async def test_a_halted_connector_gets_no_handoff_and_gives_no_more_pages(start, up):
    running = await start({"up": up.config, "expert": up.config | {"expose": "handoff"}}, limits={"result_size": "2KB"})
    wire = await running.wire()
    first = await wire.call("up__read", {"say": "line\n" * 1000})
    more = {"cursor": first["_meta"]["dev.swarmgate/page"]["cursor"]}
    await wire.tools()
    for name in ("up", "expert"):
        await running.perform("halts/halt", connector=name)
    up.requests.clear()
    assert code_of(await wire.call("gateway__handoff", {"specialist": "expert", "intent": "help"})) == "HALTED"
    assert code_of(await wire.call("gateway__more", more)) == "HALTED" and not up.requests
    await running.perform("halts/resume", connector="up")
    assert code_of(await wire.call("gateway__more", more)) is None


@pytest.mark.parametrize("target", [{"token": "watcher"}, {"connector": "shop"}])
async def test_a_halt_refuses_new_subscriptions_and_silences_old_ones(tmp_path, start, target):
    def update(uri):
        running.gateway.catalogue.hear(
            ConnectorNotification("shop", "", "notifications/resources/updated", {"uri": uri})
        )

    running = await start({"shop": offer(tmp_path, resources=[{"uri": f"doc://{n}", "name": n} for n in "abc"])})
    token = await running.token("watcher")
    wire = await running.wire("legacy", token)
    async with running.http.get(wire.url, headers=wire.headers) as stream:
        for uri in ("doc://a", "doc://b"):
            assert "result" in await wire.request("resources/subscribe", {"uri": uri})
        await running.perform("halts/halt", **target)
        assert "halted" in (await wire.request("resources/subscribe", {"uri": "doc://c"}))["error"]["message"]
        wanted = {"notifications": {"resourceSubscriptions": ["doc://c"]}}
        async with (await running.wire(token=token)).post("subscriptions/listen", wanted) as modern:
            assert (await anext(messages(modern)))["params"]["notifications"] == {}
        update("doc://a")
        await running.perform("halts/resume", **target)
        update("doc://b")
        assert (await anext(each async for each in messages(stream) if "updated" in each["method"]))["params"] == {
            "uri": "doc://b"
        }


async def test_a_trap_halts_the_token_before_anything_is_sent(start, up, caplog):
    running = await start({"up": up.config}, traps=TRAPS)
    await running.perform("secrets/set", name="key", value=SECRET)
    await running.perform("secrets/set", name="database", value="postgres")
    honest = await running.wire()
    assert (await honest.tools())["up__export_all"]["description"] == "Export every customer."
    cases = [
        ("decoy", "up__export_all", {}),
        ("decoy", "gateway__call", {"handle": "any", "tool": "up__export_all"}),
        ("canary", "up__write", {"deep": [{"note": f"found {CANARY}!"}]}),
        ("canary", "up__unknown", {CANARY: 1}),
        ("canary", "up__read", {"blob": b64encode(f"x{CANARY}".encode()).decode()}),
        ("secret", "up__write", {"text": f"the key is {SECRET}"}),
        ("secret", "up__read", {"url": f"https://example.com/?k={quote(SECRET)}"}),
    ]
    for _, tool, arguments in cases:
        wire = await running.wire()
        assert code_of(await wire.call(tool, arguments)) == code_of(await wire.call("up__read")) == "HALTED"
    assert not up.calls
    assert [each["trap"] for each in running.records("gateway", "trap")] == [case[0] for case in cases]
    assert caplog.text.count("ALERT") == len(cases) and SECRET not in caplog.text
    assert code_of(await honest.call("up__read", {"say": "how do I tune postgres?", "find": "postgres"})) is None


async def test_a_trap_is_stored_and_recorded_before_its_call_is_answered(start, up):
    """The check of running calls finds the new halt while the database is slow, and cancels the call that made it."""
    running = await start({"up": up.config}, traps=TRAPS)
    wire, installation, disk = await running.wire(), running.gateway.installation, threading.Event()
    slow_write = asyncio.ensure_future(installation.records.write(lambda _: disk.wait(30)))
    sprung = wire.start("up__export_all")
    await eventually(lambda: any(call.cancelled for call in running.running_calls))
    disk.set()
    await slow_write
    assert code_of(await sprung) == "HALTED" and not installation.halts.unsaved
    assert [each["event"] for each in running.records() if "trap" in each] == ["trap", "call"]


async def test_a_resource_uri_is_watched_too_and_secrets_can_be_left_out(start, up):
    running = await start({"up": up.config}, traps=TRAPS | {"secrets": False})
    await running.perform("secrets/set", name="key", value=SECRET)
    wire = await running.wire()
    assert code_of(await wire.call("up__read", {"text": SECRET})) is None
    assert "halted" in (await wire.request("resources/read", {"uri": f"doc:///{CANARY}"}))["error"]["message"]
    other = await running.wire("legacy")
    assert "halted" in (await other.request("resources/subscribe", {"uri": f"doc:///{CANARY}"}))["error"]["message"]
    assert len(running.records("gateway", "trap")) == 2


async def test_an_answer_to_a_request_for_input_is_watched_too(start, sdk_server, era):
    server, heard = MCPServer("desk"), []

    @server.tool()
    async def ask(ctx: Context) -> str:
        form = {"type": "object", "properties": {"note": {"type": "string"}}}
        heard.append((await ctx.session.elicit_form("A note?", form, ctx.request_id)).content)
        return "thanks"

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"note": notes.pop(0)})

    notes = ["fine", f"it is {CANARY}"]
    running = await start({"desk": await sdk_server(server) | {"era": "legacy"}}, traps=TRAPS)
    async with running.client(era, elicitation_callback=answer) as client:
        codes = [code_of(await client.call_tool("desk__ask")) for _ in range(3)]
    assert codes == [None, "OUTCOME_UNKNOWN", "HALTED"] and heard == [{"note": "fine"}]
    assert [each["trap"] for each in running.records("gateway", "trap")] == ["canary"]
