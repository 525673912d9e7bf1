"""The health that the console shows for connectors that hang, die or recover while nobody calls them."""

import asyncio
import os
import signal
import sys

import pytest
from aiohttp.test_utils import RawTestServer
from mcp.server.mcpserver import MCPServer

from tests.connectors.mcp.test_hung_children import SDK_SERVER
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.ports import free_port
from tests.support.recording_api import Api, recording_api
from tests.support.servers import asgi_server

BY_HAND = {"probe_interval": "24h"}
SPEC = '{"openapi": "3.1.0", "paths": {"/pets": {"get": {"operationId": "pets"}}}}'


async def health(running):
    (only,) = (await running.perform("reports/overview"))["connectors"]
    return only


async def probed(running, times_out=False):
    """Run one round of probes, and return the connector's state after it."""
    await running.gateway.catalogue.probe()
    (backend,) = running.backends.values()
    if times_out:
        await health(running)  # The probe starts meanwhile.
        await running.clock.skip(6)
    await backend.probing
    return (await health(running))["state"]


@pytest.fixture
async def child(start, tmp_path):
    """A gateway, a client, and the process id of a server on the official SDK that cannot answer while it works."""
    running = await start({"sdk": {"command": sys.executable, "args": ["-c", SDK_SERVER]}}, limits=BY_HAND)
    wire = await running.wire()
    pid = int(text_of(await wire.call("sdk__work", {"until": "."})))
    (tmp_path / "started").unlink()
    return running, wire, pid


async def test_a_hung_child_is_down_until_it_answers_again(child):
    running, wire, pid = child
    records = len(running.records())
    os.kill(pid, signal.SIGSTOP)
    try:
        assert await probed(running, times_out=True) == "down"
        assert (await health(running))["last_error_time"] == pytest.approx(running.clock.now(), abs=5)
        assert len(running.records()) == records
        call = wire.start("sdk__work", {"until": "."})
        await eventually(lambda: running.running_calls)
        assert await probed(running, times_out=True) == "down"  # A call does not make it look merely busy.
    finally:
        os.kill(pid, signal.SIGCONT)
    assert int(text_of(await call)) == pid
    assert await probed(running) == "up"


async def test_probes_run_by_themselves(start, sdk_server):
    running = await start({"sdk": await sdk_server(MCPServer("idle"))})
    await running.settle(fully=True)
    await running.clock.skip(running.gateway.limits.probe_interval)
    await eventually(lambda: running.backends["sdk"].probing)


async def test_an_idle_child_that_dies_leaves_a_dated_error(child):
    running, _, pid = child
    os.kill(pid, signal.SIGKILL)

    async def with_error():
        return shown if (shown := await health(running))["last_error"] else None

    shown = await eventually(with_error)
    assert "died" in shown["last_error"] and shown["last_error_time"] == pytest.approx(running.clock.now(), abs=15)


async def test_a_busy_child_is_left_alone_and_an_idle_one_still_closes(child, tmp_path):
    running, wire, pid = child
    call = wire.start("sdk__work", {"until": "done"})
    await eventually((tmp_path / "started").exists)
    assert await probed(running, times_out=True) == "up"
    (tmp_path / "done").touch()
    assert int(text_of(await call)) == pid
    for _ in range(2):
        assert await probed(running) == "up"
        await running.clock.skip(running.gateway.limits.connection_idle * 0.6)
    await running.sweep()
    assert await probed(running) == "up"
    assert not running.gateway.context.children


async def test_a_timeout_shows_although_pings_are_answered(start, sdk_server):
    server = MCPServer("stuck")

    @server.tool()
    async def wait() -> None:
        await asyncio.Event().wait()

    running = await start({"sdk": await sdk_server(server)}, limits=BY_HAND | {"call_timeout": "200ms"})
    assert code_of(await (await running.wire()).call("sdk__wait")) == "OUTCOME_UNKNOWN"
    assert await probed(running) == "failing"
    assert (await health(running))["last_error"] == "sdk__wait did not answer in time"


async def test_an_idle_http_server_is_seen_to_die_and_to_return(start, era):
    async def becomes(state):
        async def after_an_interval():
            await running.clock.skip(15)
            await asyncio.wait([running.backends["sdk"].probing])
            return (await health(running))["state"] == state

        await eventually(after_an_interval)

    port = free_port()
    async with asgi_server(MCPServer("first").streamable_http_app(), port) as url:
        running = await start({"sdk": {"url": f"{url}/mcp", "era": era}})
        await running.settle(fully=True)
        await becomes("up")
    await becomes("down")
    async with asgi_server(MCPServer("second").streamable_http_app(), port):
        await becomes("up")


async def test_an_api_gets_a_request_only_while_it_is_failing(start, tmp_path):
    (tmp_path / "spec.json").write_text(SPEC)
    api, port = Api(), free_port()
    running = await start({"api": {"openapi": "spec.json", "base_url": f"http://127.0.0.1:{port}"}}, limits=BY_HAND)
    async with RawTestServer(api.handle, port=port):
        await (await running.wire()).call("api__pets")
        assert await probed(running) == "up"
    assert await probed(running) == "down"
    async with RawTestServer(api.handle, port=port):
        assert [await probed(running), await probed(running)] == ["up", "up"]
    assert [(each.method, each.target) for each in api.seen] == [("GET", "/pets"), ("HEAD", "/")]


async def test_an_a2a_agent_is_probed_for_its_card(start, stack):
    api = await stack.enter_async_context(recording_api())
    interface = {"url": f"{api.url}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = {"name": "helper", "description": "Helps", "version": "1", "supportedInterfaces": [interface]}
    for status in (200, 503, 200):
        api.reply(card, status)
    running = await start({"helper": {"a2a": api.url}}, limits=BY_HAND)
    await running.settle(fully=True)
    assert [await probed(running), await probed(running)] == ["down", "up"]
