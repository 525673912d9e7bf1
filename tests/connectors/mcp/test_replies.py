"""Replies that are large, deep or garbage."""

import base64
import gzip
import tracemalloc

import pytest
from aiohttp import web

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.misbehaving import journal, stdio, told

UNUSABLE = [
    '{"jsonrpc":"2.0","id":ID,"result":{"n":NaN}}',
    '{"result":{"n":Infinity},"jsonrpc":"2.0","id":ID}',
    '{"jsonrpc":"2.0","id":ID,"result":{"content":[',
    '{"jsonrpc":"2.0","id":ID,"result":{"text":"\xff"}}',
    '{"jsonrpc":"2.0","id":ID}',
    '{"jsonrpc":"2.0","id":ID,"result":null}',
    '{"jsonrpc":"2.0","id":ID,"result":[1]}',
    '{"jsonrpc":"2.0","id":ID,"result":{"resultType":["task"]}}',
    '{"jsonrpc":"2.0","id":ID,"result":{"resultType":"input_required","inputRequests":{"a":{"method":[]}}}}',
]
SLOPPY = [
    '{"id":ID,"result":{"content":[]}}',
    '{"jsonrpc":"2.0","id":"ID","result":{"content":[]},"error":null}',
    '\xef\xbb\xbf{"jsonrpc":"2.0","id":ID,"result":{"content":[]}}',
]
MISSHAPEN = [
    {},
    {"content": "ada@example.com"},
    {"content": [None, 1, [], {"type": []}, {"type": "text", "text": 1}, {"type": "resource", "resource": 1}]},
    {"content": [{"type": "resource", "resource": {"blob": 1, "mimeType": 2}}], "_meta": 1, "isError": "no"},
]


async def test_garbage_fails_its_call_at_once_and_the_next_call_works(front, any_transport):
    _, wire = await front(any_transport)
    for stream in ({}, {"stream": True}):
        for raw in UNUSABLE:
            assert code_of(await wire.call("bad__write", {"raw": raw} | stream)) == "OUTCOME_UNKNOWN", raw
            assert told(await wire.call("bad__read"))
        for raw in SLOPPY:
            assert (await wire.call("bad__read", {"raw": raw} | stream))["content"] == [], raw
    for result in MISSHAPEN:
        assert code_of(await wire.call("bad__read", {"result": result})) != "INTERNAL_ERROR", result
    raw = '{"jsonrpc":"2.0","id":ID,"error":"no"}'
    reply = await wire.request("tools/call", {"name": "bad__read", "arguments": {"raw": raw}})
    assert "not JSON-RPC" in reply["error"]["message"]


async def test_a_reply_past_a_limit_names_the_limit(front, any_transport):
    _, wire = await front(any_transport, limits={"response_size": "500KB"})
    for stream in ({}, {"stream": True}):
        for asked, limit in (
            ({"size": 300_000}, "response_size"),
            ({"depth": 201}, "json_depth"),
            ({"depth": 100_000}, "json_depth"),
        ):
            reply = await wire.call("bad__read", asked | stream)
            assert code_of(reply) == "RESPONSE_TOO_LARGE" and f"limits.{limit}" in text_of(reply)
        assert "nest" in await wire.call("bad__read", {"depth": 190} | stream)


async def test_a_bad_line_costs_only_its_own_call(front, tmp_path):
    _, wire = await front(stdio(), limits={"response_size": "100KB"})
    other = wire.start("bad__write", {"hang": True})
    await eventually(lambda: journal(tmp_path, "tools/call"))
    for asked in ({"size": 100_000}, {"depth": 100_000}, {"raw": UNUSABLE[0]}):
        assert code_of(await wire.call("bad__read", asked))
    long_log_line = "x" * 200_000 + '\n{"jsonrpc":"2.0","id":ID,"result":{"content":[]}}'
    assert not code_of(await wire.call("bad__read", {"raw": long_log_line}))
    assert not other.done()
    other.cancel()


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_a_compression_bomb_is_refused_without_being_unpacked(front, upstream, kind):
    server = await upstream("modern")
    _, wire = await front(server, limits={"response_size": "1MB"})
    await wire.call("bad__read")
    bomb = gzip.compress(bytes(64 << 20), 4)
    server.intercept = lambda sent: web.Response(body=bomb, content_type=kind, headers={"content-encoding": "gzip"})
    tracemalloc.start()
    try:
        assert code_of(await wire.call("bad__read")) == "RESPONSE_TOO_LARGE"
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


async def test_media_structured_content_and_unknown_fields_stay_whole(start, era):
    data = base64.b64encode(bytes(range(256)) * 400).decode() + "4111111111111111"
    result = {
        "content": [{"type": kind, "data": data, "mimeType": f"{kind}/x"} for kind in ("image", "audio")],
        "structuredContent": {"total": 2**70, "rows": [{"id": 123456789}]},
        "x-future": {"a": None},
    }
    wire = await (await start({"bad": stdio()})).wire(era)
    assert result.items() <= (await wire.call("bad__read", {"result": result})).items()
