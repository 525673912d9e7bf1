"""Clients that stop reading, read slowly, or vanish while their write runs."""

import asyncio
import json
import socket
import struct
from urllib.parse import urlsplit

import psutil
import pytest

from swarmgate.protocol import eras
from tests.a2a.clients import Plain, calling
from tests.pipeline.upstream import said
from tests.support.clock import eventually
from tests.support.gateway import text_of

PROTOCOLS = ("modern", "legacy", "a2a")
LARGE = 8_000_000  # more than the kernel holds for one connection
PICTURE = {"result": {"content": [{"type": "image", "mimeType": "image/png", "data": "A" * LARGE}]}}


async def sent(gateway, protocol, tool, arguments):
    """A socket with a small window, on which a call has been sent and nothing has been read."""
    params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}
    if protocol == "a2a":
        path, method, params = "/a2a", "SendStreamingMessage", calling(tool, arguments)
        headers = Plain(gateway, await gateway.token()).headers
    else:
        path, method, headers = "/mcp", "tools/call", (await gateway.wire(protocol)).headers
    if protocol == "modern":
        params["_meta"] |= {eras.PROTOCOL_VERSION: eras.MODERN, eras.CLIENT_CAPABILITIES: {}}
        headers |= {"mcp-protocol-version": eras.MODERN, "mcp-method": method, "mcp-name": tool}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    headers |= {"host": "localhost", "content-type": "application/json", "content-length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    client.connect(("127.0.0.1", urlsplit(gateway.url).port))
    client.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n{body}".encode())
    client.setblocking(False)
    return client


def is_connected(client):
    """Whether the gateway still holds its end, which is open in this process."""
    return any(each.raddr == client.getsockname() for each in psutil.Process().net_connections())


async def test_a_client_that_stops_reading_is_cut_off_and_a_slow_one_is_not(start, up, stack):
    gateway = await start({"up": up.config}, limits={"keep_alive": "1s"})
    up.answer = lambda request: PICTURE
    stalled = [stack.enter_context(await sent(gateway, protocol, "up__write", {})) for protocol in PROTOCOLS]
    await eventually(lambda: len(gateway.records("up", "call")) == len(PROTOCOLS))
    slow, size = stack.enter_context(await sent(gateway, "modern", "up__read", {})), 0
    while size < LARGE:  # for longer than the limit
        chunk = await asyncio.get_running_loop().sock_recv(slow, 2**16)
        assert chunk
        size += len(chunk)
        await asyncio.sleep(2.5 * len(chunk) / LARGE)
    await eventually(lambda: not any(map(is_connected, stalled)))
    assert [each["outcome"] for each in gateway.records("up", "call")] == ["ok"] * 4
    up.answer = lambda request: said("back")
    assert text_of(await (await gateway.wire()).call("up__read")) == "back"


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_write_whose_client_vanishes_is_recorded_once_and_frees_its_place(start, up, protocol):
    gateway = await start({"up": up.config}, limits={"calls_in_flight": 1})
    with await sent(gateway, protocol, "up__write", {"hold": True}) as client:
        await up.reached()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset, as after a crash
    if protocol != "modern":  # only there is hanging up a cancellation
        up.progress()
        up.finish()
    [record] = await eventually(lambda: gateway.records("up", "call"))
    assert record["sent"] and record.get("cancelled", False) == (protocol == "modern")
    assert [each["call_id"] for each in gateway.records("up", "intent")] == [record["call_id"]]
    assert text_of(await (await gateway.wire()).call("up__read")) == "done"
