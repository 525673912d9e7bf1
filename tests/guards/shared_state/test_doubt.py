"""A write that may still be running upstream keeps its keys."""

import asyncio
import os
import sys
import threading
from contextlib import closing

import aiohttp
import pytest
from aiohttp import web

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.guards.shared_state.store import Author, Write
from swarmgate.guards.shared_state.store.journal import Journal
from swarmgate.pipeline.refusals import outcome_unknown
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

A, HELD = {"id": "Secret-A"}, {"id": "Secret-A", "hold": True}
KEYS = {"read": {"reads": ["item.{id}"]}, "write": {"writes": ["item.{id}"]}}
QUICK = {"state_wait": "20ms"}
DYING = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    params = message.get("params", {})
    if params.get("arguments", {}).get("hold"):
        sys.exit(1)
    if params.get("arguments", {}).get("hang"):
        open("hanging", "w").close()
        continue
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("read", "write")]
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "tools": tools, "content": []}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


async def update(wire, arguments=A):
    await wire.call("up__read", {"id": arguments["id"]})
    return await wire.call("up__write", arguments)


async def time_out_at_a_proxy(wire, up):
    await wire.call("up__read", A)
    up.answer = lambda request: web.Response(status=504)
    assert code_of(await wire.call("up__write", A)) == "OUTCOME_UNKNOWN"
    up.answer = None


@pytest.mark.parametrize(("timeout", "seconds"), [({}, 60), ({"timeout": "5m"}, 300)])
async def test_after_a_504_the_keys_stay_locked_and_reads_go_stale(start, up, stores, timeout, seconds):
    tools = KEYS | {"write": KEYS["write"] | timeout}
    running = await start({"up": up.config | {"tools": tools}}, limits=QUICK, **stores)
    ann, bob = await running.wire(), await running.wire()
    await time_out_at_a_proxy(ann, up)
    await running.gateway.clock.skip(seconds - 10)
    refusal = await update(bob)
    assert code_of(refusal) == "STATE_BUSY" and "may still be running" in text_of(refusal)
    assert code_of(await update(bob, {"id": "other"})) is None
    await running.gateway.clock.skip(10)
    assert code_of(await bob.call("up__write", A)) == "STALE_STATE"
    assert code_of(await update(bob)) is None


@pytest.mark.parametrize(
    ("status", "code", "message", "then"),
    [
        (504, -32603, "No answer", "STATE_BUSY"),
        (502, -32603, "No answer", "STATE_BUSY"),
        (200, -32001, "MCP error -32001: Request timed out", "STATE_BUSY"),
        (200, -32000, "Connection closed", "STATE_BUSY"),
        (200, -32001, "No such item", None),
        (500, -32603, "The server failed", None),
    ],
)
async def test_a_proxy_that_gives_up_in_json_rpc_leaves_a_doubt(start, up, status, code, message, then):
    running = await start({"up": up.config | {"tools": KEYS}}, limits=QUICK)
    ann, bob = await running.wire(), await running.wire()
    await ann.call("up__read", A)
    error = {"jsonrpc": "2.0", "error": {"code": code, "message": message}}
    up.answer = lambda request: web.json_response(error | {"id": up.requests[-1][1]["id"]}, status=status)
    assert message in str(await ann.request("tools/call", {"name": "up__write", "arguments": A}))
    up.answer = None
    assert code_of(await update(bob)) == then


async def test_a_doubt_outlasts_a_restart_and_an_operator_ends_it(project, up, stores):
    folder = project({"up": up.config | {"tools": KEYS}}, limits=QUICK, **stores)
    async with folder.run() as running:
        await time_out_at_a_proxy(wire := await running.wire(), up)
    async with folder.run() as running:
        wire = await running.wire(token=wire.token)
        assert code_of(await update(wire)) == "STATE_BUSY"
        (doubt,) = await running.perform("doubts/list")
        assert doubt["keys"] == ["item.Secret-A"] and 0 < doubt["seconds_left"] <= 60
        viewer = {"authorization": f"Bearer {await running.token('viewer', role='viewer')}"}
        async with running.http.post(f"{running.url}/api/doubts/list", json={}, headers=viewer) as response:
            assert (await response.json())[0]["keys"] == ["(a key of up__write)"]
        await running.perform("doubts/end", call_id=doubt["call_id"])
        assert code_of(await wire.call("up__write", A)) == "STALE_STATE"
    async with folder.run() as running:
        assert await running.perform("doubts/list") == []


async def test_a_write_in_flight_at_kill_9_is_in_doubt(project, up):
    folder = project({"up": up.config | {"tools": KEYS}}, limits=QUICK)
    async with folder.serve() as running:
        wire = await running.wire()
        assert code_of(await update(wire, {"id": "answered"})) is None
        write = asyncio.create_task(update(wire, HELD))
        await eventually(lambda: len(up.calls) == 4)
        running.process.kill()
        with pytest.raises(aiohttp.ClientError):
            await write
    listed = folder.cli("doubts").stdout
    assert "item.Secret-A" in listed and "answered" not in listed
    async with folder.run() as running:
        wire = await running.wire(token=wire.token)
        assert code_of(await update(wire)) == "STATE_BUSY"
        await running.gateway.clock.skip(60)
        assert code_of(await wire.call("up__write", A)) == "STALE_STATE"


async def test_a_shutdown_waits_for_a_write_whose_caller_timed_out(project, up):
    folder = project({"up": up.config | {"tools": KEYS}}, limits={"call_timeout": "10s"})
    async with folder.run() as running:
        write = asyncio.create_task(update(await running.wire(), HELD))
        await eventually(lambda: len(up.calls) == 2)
        await running.gateway.clock.skip(10)
        assert code_of(await write) == "OUTCOME_UNKNOWN"
        draining = asyncio.create_task(running.gateway.drain())
        await running.gateway.clock.skip(1)
        assert not draining.done()
        up.finish()
        await draining
    async with folder.run() as running:
        assert await running.perform("doubts/list") == []


async def test_a_dead_child_leaves_no_doubt(start):
    child = {"command": sys.executable, "args": ["-c", DYING], "era": "legacy", "tools": KEYS}
    wire = await (await start({"up": child}, limits=QUICK)).wire()
    assert code_of(await update(wire, HELD)) == "OUTCOME_UNKNOWN"
    assert code_of(await wire.call("up__write", A)) == "STALE_STATE"
    assert code_of(await update(wire)) is None


async def test_a_child_that_is_ended_for_hanging_leaves_no_doubt(start, tmp_path):
    child = {"command": sys.executable, "args": ["-c", DYING], "era": "legacy", "tools": KEYS}
    running = await start({"up": child}, limits={"call_timeout": "10s", "child_grace": "1s"})
    write = asyncio.create_task(update(wire := await running.wire(), A | {"hang": True}))
    await eventually((tmp_path / "hanging").exists)
    await running.gateway.clock.skip(12)
    assert code_of(await write) == "OUTCOME_UNKNOWN"
    await eventually(lambda: not running.gateway.guards[SharedStateGuard].is_at_work())
    assert await running.perform("doubts/list") == [] and code_of(await update(wire)) is None


async def test_a_write_in_flight_at_a_power_cut_is_in_doubt(project, up, monkeypatch):
    folder, on_disk, fsync = project({"up": up.config | {"tools": KEYS}}, limits=QUICK), {}, os.fsync
    holds = folder.folder / ".swarmgate/holds"

    def note(descriptor):
        fsync(descriptor)
        if holds.exists() and os.path.samestat(os.fstat(descriptor), holds.stat()):
            on_disk["content"] = holds.read_bytes()
        on_disk["name"] = on_disk.get("name") or os.path.samestat(os.fstat(descriptor), holds.parent.stat())

    monkeypatch.setattr(os, "fsync", note)
    async with folder.run() as running:
        write = asyncio.create_task(update(wire := await running.wire(), HELD))
        await up.reached(2)
        at_the_cut = dict(on_disk)
        up.finish()
        await write
    assert at_the_cut["name"]
    holds.write_bytes(at_the_cut["content"])
    async with folder.run() as running:
        assert code_of(await update(await running.wire(token=wire.token))) == "STATE_BUSY"


async def test_a_replica_that_starts_after_redis_is_emptied_holds_writes_back(project, up, fleet, redis_server):
    folder = project({"up": up.config | {"tools": KEYS}}, limits=QUICK, **fleet)
    async with folder.run() as running:
        wire = await running.wire()
        assert code_of(await update(wire)) is None
        await running.sweep()
    async with folder.run() as running:
        assert code_of(await update(await running.wire(token=wire.token))) is None
    redis_server.empty()
    async with folder.run() as running:
        wire = await running.wire(token=wire.token)
        assert code_of(await update(wire)) == "STATE_BUSY"

        async def passes():
            await running.clock.skip(running.gateway.limits.replica_lease / 4)
            return code_of(await update(wire)) is None

        await eventually(passes)


async def test_a_bridge_that_gives_up_in_an_error_result_leaves_a_doubt(start, up):
    state = {"item.*": {"mark": "immutable"}}
    running = await start({"up": up.config | {"tools": KEYS}}, limits=QUICK, state=state)
    wire = await running.wire()

    def failure(text):
        return {"result": {"content": [{"type": "text", "text": text}], "isError": True}}

    sdk_timeout = "Timed out while waiting for response to ClientRequest. Waited 5.0 seconds."
    gave_up = [
        failure("MCP error -32001: Request timed out"),
        failure("Error executing tool write: Request 'tools/call' timed out"),
        failure("Error calling tool 'write': Connection closed"),
        failure("Upstream request timed out, please retry"),
        failure(sdk_timeout),
        {"result": outcome_unknown("No answer came.").to_result()},
        {"error": {"code": 408, "message": sdk_timeout}},
    ]
    ended = [failure("timeout must be a number"), failure("Could not find this text:\nRequest timed out")]
    for number, answer in enumerate([*gave_up, *ended]):
        up.answer = lambda request, answer=answer: web.json_response(
            {"jsonrpc": "2.0", "id": up.requests[-1][1]["id"], **answer}
        )
        await wire.request("tools/call", {"name": "up__write", "arguments": {"id": str(number)}})
        up.answer = None
        again = code_of(await wire.call("up__write", {"id": str(number)}))
        assert again == ("STATE_BUSY" if answer in gave_up else None), answer
    await running.gateway.clock.skip(60)
    for number in range(len(gave_up)):
        assert code_of(await wire.call("up__write", {"id": str(number)})) == "IMMUTABLE_STATE"


async def test_holds_share_a_flush_but_none_relies_on_one_that_began_before_it(tmp_path, monkeypatch):
    journal, path = Journal(tmp_path, bytes(32), Clock(), Limits()), tmp_path / "holds"
    flushed, may_end, fsync = [], threading.Event(), os.fsync

    def slow(descriptor):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            flushed.append(len(path.read_bytes().split()))
            may_end.wait(10)
        fsync(descriptor)

    async def hold(call_id):
        journal.put(Write("agent", Author("agent", "set", (), call_id, "trace"), [], [], [], {}, call_id=call_id))
        await journal.flush(call_id)
        return flushed[-1]

    monkeypatch.setattr(os, "fsync", slow)
    with closing(journal):
        first = asyncio.create_task(hold("first"))
        await eventually(lambda: flushed)
        later = asyncio.gather(*(hold(f"later-{number}") for number in range(5)))
        await eventually(lambda: len(path.read_bytes().split()) == 6)
        may_end.set()
        await first
        assert await later == [6] * 5
    assert flushed == [1, 6]


async def test_a_flush_covers_the_name_of_a_file_that_is_replaced_while_it_runs(tmp_path, monkeypatch):
    journal, flushed, may_begin = Journal(tmp_path, bytes(32), Clock(), Limits()), [], threading.Event()

    def sync_to_disk(path):
        flushed.append(path)
        if path.name == "holds":
            may_begin.wait(10)

    def put(call_id):
        journal.put(Write("agent", Author("agent", "set"), [], [], [], {}, call_id=call_id))

    monkeypatch.setattr("swarmgate.guards.shared_state.store.journal.sync_to_disk", sync_to_disk)
    with closing(journal):
        may_begin.set()
        put("first")
        await journal.flush("first")
        may_begin.clear()
        flushed.clear()
        put("second")
        flush = asyncio.create_task(journal.flush("second"))
        await eventually(lambda: flushed)
        while len(flushed) == 1:  # After enough holds have ended, the file is written anew.
            put("brief")
            journal.remove("brief")
        may_begin.set()
        await flush
    assert flushed == [tmp_path / "holds", tmp_path / "holds.new", tmp_path]


async def test_a_write_whose_hold_cannot_be_flushed_is_not_sent(start, up, monkeypatch):
    wire = await (await start({"up": up.config | {"tools": KEYS}}, limits=QUICK)).wire()

    def fail(path):
        raise OSError("The disk has failed.")

    with monkeypatch.context() as patch:
        patch.setattr("swarmgate.guards.shared_state.store.journal.sync_to_disk", fail)
        assert code_of(await update(wire)) == "INTERNAL_ERROR" and len(up.calls) == 1
    assert code_of(await wire.call("up__write", A)) is None
