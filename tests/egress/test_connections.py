"""When a connection is used again, how much it buffers, and how configured hosts are looked up."""

import asyncio
import gzip
import math
import socket

import pytest

from swarmgate.config.egress import EgressRules
from swarmgate.egress import Unanswered
from tests.egress.network import reply
from tests.egress.test_replies import CHUNKED, chunk, then_close
from tests.support.clock import eventually


@pytest.fixture
def trusted(egress, site):
    """`await trusted("/path")` asks `site` as a configured origin."""
    return lambda target="/": egress.fetch("GET", site.url + target, rules=EgressRules(), trusted=site.url)


@pytest.mark.parametrize(
    ("method", "page", "body"),
    [
        ("GET", reply(b"mine") + reply(b"planted"), b"mine"),
        ("GET", reply(b"mine") + b"H", b"mine"),
        ("GET", reply(b"mine") + b"garbage", b"mine"),
        ("HEAD", reply(b"body"), b""),
    ],
)
async def test_bytes_after_a_reply_end_the_connection(fetch, site, method, page, body):
    site.pages["/extra"] = page
    assert (await fetch("/extra", method)).body == body
    assert (await fetch()).body == b"ok"
    assert len({heard.writer for heard in site.heard}) == 2


@pytest.mark.parametrize("status", [204, 304])
async def test_a_status_without_a_body_keeps_the_connection(fetch, site, status):
    site.pages["/"] = b"HTTP/1.1 %d Nothing\r\n\r\n" % status
    assert [(await fetch()).body for _ in range(2)] == [b"", b""]
    assert len({heard.writer for heard in site.heard}) == 1


async def test_an_answer_before_the_request_has_left_ends_the_connection(egress, network):
    writers = []

    async def answer_early(reader, writer):
        writers.append(writer)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply(b"too large", 413))

    async with await asyncio.start_server(answer_early, "127.0.0.1", 0) as server:
        network.ports.add(port := server.sockets[0].getsockname()[1])
        url = f"http://127.0.0.1:{port}"
        for _ in range(2):
            async with asyncio.timeout(10):
                assert (
                    await egress.fetch("POST", url, (), bytes(32 << 20), rules=EgressRules(), trusted=url)
                ).status == 413
        for writer in writers:
            writer.close()
    assert len(network.dialled) == 2


@pytest.mark.parametrize(
    "page",
    [
        b"HTTP/1.1 200 OK\r\nendless: " + b"a" * 100_000,
        b"HTTP/1.1 103 Early Hints\r\n\r\n" * 5000,
        CHUNKED + b"0\r\nendless: " + b"a" * 1_000_000,
        reply(gzip.compress(b"cut short")[:-4], content_encoding="gzip"),
        reply(b"not asked for", content_encoding="br"),
    ],
    ids=["header", "informational", "trailer", "gzip", "brotli"],
)
async def test_a_reply_that_can_never_be_read_fails_at_once(fetch, site, page):
    site.pages["/"] = page
    with pytest.raises(Unanswered, match="valid HTTP reply"):
        async with asyncio.timeout(10):
            await fetch()


async def test_a_gzip_body_may_be_several_streams(fetch, site):
    site.pages["/"] = reply(gzip.compress(bytes(1 << 20)) + gzip.compress(b"two"), content_encoding="GZIP")
    assert (await fetch()).body == bytes(1 << 20) + b"two"


async def test_bare_line_feeds_and_padded_values_are_read(fetch, site):
    site.pages["/"] = b"HTTP/1.1 200 OK\nX-A:  1 \nX-A: 2\nContent-Length: 2\n\nok"
    got = await fetch()
    assert (got.body, got.headers) == (b"ok", [("x-a", "1"), ("x-a", "2"), ("content-length", "2")])


async def test_a_caller_that_does_not_read_holds_the_server_back(egress, site):
    site.pages["/"] = CHUNKED
    async with egress.stream("GET", site.url, rules=EgressRules(private=site.entry), max_size=math.inf) as stream:
        writer = site.heard[0].writer
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        writer.write(chunk(bytes(32 << 20)) + chunk(b""))
        for _ in range(1000):  # That is more turns of the loop than it would take to read everything.
            await asyncio.sleep(0)
        assert writer.transport.get_write_buffer_size() > 16 << 20
        assert sum([len(piece) async for piece in stream.chunks()]) == 32 << 20


async def test_an_idle_connection_to_a_configured_origin_expires(trusted, site, clock):
    for _ in range(3):
        await trusted()
        await clock.skip(40)
    assert len({heard.writer for heard in site.heard}) == 1
    await clock.skip(16)
    await eventually(lambda: not site.open)


async def test_a_configured_name_is_looked_up_once_for_a_burst_and_again_later(trusted, site, network, clock):
    site.pages["/"] = then_close(reply(connection="close"))
    addresses = network.names.pop("site.test")
    with pytest.raises(Unanswered, match="was not found"):
        await trusted()
    network.names["site.test"] = addresses
    await asyncio.gather(*(trusted() for _ in range(5)))
    await trusted()
    assert len(network.looked_up) == 2
    await clock.skip(11)
    await trusted()
    assert len(network.looked_up) == 3
