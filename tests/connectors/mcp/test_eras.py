"""Finding out what an upstream speaks."""

import pytest
from aiohttp import web

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.misbehaving import error, journal, stdio, told


async def is_modern(wire):
    return told(await wire.call("bad__write"))["modern"]


async def pass_the_probe(gateway):
    """Skip the time for which a child's silence is waited out, once the gateway has begun to wait."""
    await eventually(
        lambda: any(
            timer.callback.__name__ == "_expire" and timer.due < gateway.clock.now() + 2.1
            for timer in gateway.clock.timers
        )
    )
    await gateway.clock.skip(2.1)


@pytest.mark.parametrize(
    ("options", "modern"),
    [({"era": "modern"}, True), ({"era": "both"}, True), ({"era": "legacy"}, False), ({"discover": "die"}, False)],
)
async def test_a_childs_era_is_detected(front, options, modern):
    _, wire = await front(stdio(**options))
    assert await is_modern(wire) == modern


async def test_a_child_that_ignores_the_probe_is_legacy_and_is_not_probed_again(front, tmp_path):
    gateway, wire = await front(stdio(discover="ignore"))
    await eventually(lambda: journal(tmp_path, "server/discover"))
    await gateway.clock.skip(2.1)
    assert not await is_modern(wire) and not await is_modern(await gateway.wire())
    assert len(journal(tmp_path, "server/discover")) == 1


@pytest.mark.parametrize("speaks", ["modern", "both", "legacy"])
async def test_a_slow_starter_is_not_taken_for_legacy(start, tmp_path, speaks):
    gateway = await start({"bad": stdio(era=speaks, gate="open")})
    await pass_the_probe(gateway)
    (tmp_path / "open").touch()
    assert await is_modern(await gateway.wire()) == (speaks != "legacy")
    assert len(journal(tmp_path, "initialize")) == 1


async def test_a_child_that_never_starts_is_given_up_on(front):
    gateway, wire = await front(stdio(gate="never"))
    call = wire.start("bad__write")
    await eventually(lambda: gateway.running_calls)
    await gateway.clock.skip(61)
    assert code_of(await call) == "UPSTREAM_UNAVAILABLE" and "limits.stdio_start" in text_of(await call)


async def test_a_child_may_come_back_in_another_era(front, tmp_path):
    _, wire = await front(stdio(tmp_path, era="legacy"))
    assert not await is_modern(wire)
    for options in ({"era": "modern"}, {"era": "legacy", "discover": "die"}):
        stdio(tmp_path, **options)
        await wire.call("bad__read", {"die": True})
        assert await is_modern(wire) == (options["era"] == "modern")


@pytest.mark.parametrize("speaks", ["modern", "legacy", "sse"])
async def test_an_http_era_is_detected_once(front, upstream, speaks):
    server = await upstream(speaks)
    gateway, wire = await front(server)
    assert await is_modern(wire) == await is_modern(await gateway.wire()) == (speaks == "modern")
    assert len(server.got("server/discover")) == 1


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (200, b'{"jsonrpc":"2.0","id":1,"result":{"supportedVersions":["2025-11-25"]}}'),
        (200, error(1, -32601, "Method not found")),
        (200, error(None, -32600, "Invalid request")),
        (400, error(1, -32022, "Unsupported version")),
        (400, b"Bad Request"),
        (404, b""),
    ],
)
async def test_other_answers_to_the_probe_mean_legacy(front, upstream, status, body):
    server = await upstream("legacy")
    server.intercept = lambda sent: (
        web.Response(status=status, body=body) if sent.get("method") == "server/discover" else None
    )
    assert not await is_modern((await front(server))[1])


@pytest.mark.parametrize(
    ("status", "code"),
    [(401, -32000), (403, -32000), (429, -32000), (500, -32603), (503, -32603), (400, -32020), (400, -32021)],
)
async def test_trouble_or_a_modern_error_does_not_mean_legacy(front, upstream, status, code):
    server = await upstream("modern")
    server.intercept = lambda sent: web.Response(status=status, body=error(sent.get("id"), code, "not now"))
    _, wire = await front(server)
    assert code_of(await wire.call("bad__write")) == "UPSTREAM_UNAVAILABLE"
    server.intercept = None
    assert await is_modern(wire) and not server.got("initialize")


async def test_a_configured_era_is_not_probed(start, upstream):
    old, other = await upstream("legacy"), await upstream("legacy")
    wire = await (
        await start({"bad": {"url": old.url, "era": "legacy"}, "new": {"url": other.url, "era": "modern"}})
    ).wire()
    assert not await is_modern(wire) and not old.got("server/discover")
    assert "speaks no modern MCP" in text_of(await wire.call("new__read")) and not other.got("initialize")


async def test_an_http_upstream_may_change_era_and_callers_stay_apart(front, upstream):
    server = await upstream("modern")
    gateway, wire = await front(server)
    assert await is_modern(wire)
    server.options["era"] = "legacy"
    assert not told(await wire.call("bad__write", {"keep": "mine"}))["modern"]
    assert told(await (await gateway.wire()).call("bad__read"))["kept"] is None
    assert told(await wire.call("bad__read"))["kept"] == "mine"
    server.options["era"] = "modern"
    assert await is_modern(wire)
    assert len(server.ran) == 5


@pytest.mark.parametrize("endpoint", ["other", "http://[bad"])
async def test_an_old_sse_endpoint_must_be_on_the_same_origin(front, upstream, endpoint):
    other = await upstream("sse")
    _, wire = await front(await upstream("sse", endpoint=other.url if endpoint == "other" else endpoint))
    assert "named an endpoint" in text_of(await wire.call("bad__read")) and not other.heard
