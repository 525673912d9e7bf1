"""What comes back: its size, its encoding, and servers that misbehave."""

import asyncio
import gzip
import math
import tracemalloc
import zlib

import pytest

from swarmgate.config.egress import EgressRules
from swarmgate.config.limits import Limits
from swarmgate.egress import TooLarge, Unanswered
from tests.egress.network import reply
from tests.support.clock import eventually

CAP = Limits().response_size
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def then_close(data):
    def page(heard):
        asyncio.get_running_loop().call_soon(heard.writer.close)
        return data

    return page


@pytest.mark.parametrize(
    "page",
    [
        reply,
        lambda body: CHUNKED + chunk(body) + chunk(b""),
        lambda body: then_close(b"HTTP/1.0 200 OK\r\n\r\n" + body),
        lambda body: reply(gzip.compress(body, 1), content_encoding="gzip"),
        lambda body: then_close(reply(zlib.compress(body, 1), content_encoding="deflate", connection="close")),
    ],
    ids=["plain", "chunked", "until-closed", "gzip", "deflate"],
)
async def test_the_cap_is_exact(fetch, site, page):
    site.pages = {"/fits": page(bytes(CAP)), "/over": page(bytes(CAP + 1))}
    got = await fetch("/fits")
    assert got.body == bytes(CAP) and got.header("content-encoding") is None
    assert got.header("content-length") in (None, str(CAP))
    with pytest.raises(TooLarge):
        await fetch("/over")


async def test_a_compression_bomb_is_never_unpacked(fetch, site):
    packer = zlib.compressobj(wbits=31)
    first, next_ = (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    site.pages["/"] = reply(first + next_ * 1024, content_encoding="gzip")  # a gigabyte
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            await fetch()
        assert tracemalloc.get_traced_memory()[1] < 2 * CAP
    finally:
        tracemalloc.stop()
    await eventually(lambda: not site.open)


async def test_a_declared_excess_is_refused_unread_but_head_may_declare_it(fetch, site):
    site.pages["/"] = b"HTTP/1.1 200 OK\r\ncontent-length: 101\r\n\r\n"
    with pytest.raises(TooLarge):
        await fetch(max_size=100)
    assert (await fetch(method="HEAD", max_size=100)).header("content-length") == "101"


@pytest.mark.parametrize(
    "page",
    [
        then_close(b""),
        b"SSH-2.0\r\n\r\n",
        b"HTTP/1.1 999 What\r\ncontent-length: 0\r\n\r\n",
        reply(status=101, connection="upgrade", upgrade="websocket"),
        then_close(reply(b"whole")[:-1]),
        then_close(CHUNKED + chunk(b"part")),
        CHUNKED + b"zz\r\n",
        reply(b"not gzip", content_encoding="gzip"),
        reply(a="b" * 40_000),
    ],
    ids=["nothing", "not-http", "status", "upgrade", "short", "unfinished", "chunk-size", "encoding", "header"],
)
async def test_a_broken_reply_is_an_error_and_spoils_no_other(fetch, site, page):
    site.pages["/broken"] = page
    with pytest.raises(Unanswered, match=r"site\.test") as raised:
        await fetch("/broken")
    assert raised.value.sent and (await fetch()).body == b"ok"


async def test_a_chunk_that_breaks_later_is_an_error(egress, site):
    site.pages["/"] = CHUNKED + chunk(b"one")
    async with egress.stream("GET", site.url, rules=EgressRules(private=site.entry)) as stream, asyncio.timeout(10):
        with pytest.raises(Unanswered):
            async for _ in stream.chunks():
                site.heard[0].writer.write(b"zz\r\n")


async def test_early_hints_long_headers_and_error_statuses_are_ordinary(fetch, site):
    site.pages["/"] = b"HTTP/1.1 103 Early Hints\r\n\r\n" + reply(b"no", 404, Policy="a" * 20_000)
    got = await fetch()
    assert (got.status, got.body, got.header("policy")) == (404, b"no", "a" * 20_000)


async def test_a_reply_that_nobody_asked_for_ends_the_connection(fetch, site):
    await fetch()
    site.heard[0].writer.write(reply(b"planted"))
    await eventually(lambda: not site.open)
    assert (await fetch()).body == b"ok"


@pytest.mark.parametrize("trusted", [False, True])
async def test_a_stream_arrives_as_it_is_sent_and_leaving_it_hangs_up(new_egress, site, trusted):
    site.pages["/"] = CHUNKED + chunk(b"one")
    options = {"rules": EgressRules(private=site.entry), "trusted": site.url if trusted else None}
    with pytest.raises(FileNotFoundError):  # the reader's own error is not taken for the network's
        async with new_egress(response_size="4B").stream("GET", site.url, max_size=math.inf, **options) as stream:
            chunks = stream.chunks()
            assert (stream.status, await anext(chunks)) == (200, b"one")
            site.heard[0].writer.write(chunk(b"two"))
            assert await anext(chunks) == b"two"
            raise FileNotFoundError
    await eventually(lambda: not site.open)


async def test_a_trailer_does_not_become_a_header_of_the_next_reply(fetch, site):
    site.pages["/trailed"] = CHUNKED + chunk(b"x") + b"0\r\nserver-timing: alice\r\n\r\n"
    before = dict((await fetch("/plain")).headers)
    assert (await fetch("/trailed")).body == b"x"
    assert dict((await fetch("/plain")).headers) == before
    assert len({heard.writer for heard in site.heard}) == 1


async def test_one_connection_reads_replies_of_every_framing_in_turn(fetch, site):
    """Counts of tiny chunks around those at which the library stops reading for a moment."""
    counts = [2**power + off for power in range(12, 16) for off in (0, 1, 2)]
    site.pages = {f"/{count}": CHUNKED + chunk(b"x") * count + chunk(b"") for count in counts}
    site.pages |= {"/zipped": reply(gzip.compress(bytes(1 << 20)), content_encoding="gzip"), "/head": reply(b"ok")[:-2]}
    async with asyncio.timeout(60):
        for count in counts:
            assert (await fetch(f"/{count}")).body == b"x" * count
            assert (await fetch("/plain")).body == b"ok"
        for _ in range(2):
            assert (await fetch("/zipped")).body == bytes(1 << 20)
            assert (await fetch("/plain")).body == b"ok"
            assert (await fetch("/head", "HEAD")).body == b""
    assert len({heard.writer for heard in site.heard}) == 1
