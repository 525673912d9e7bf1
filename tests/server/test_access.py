"""Who gets in: Host, Origin, tokens, and the sessions and streams that belong to them."""

import pytest

from tests.support.gateway import messages

APP = "https://app.example"


async def status(wire, headers=None):
    async with wire.post("tools/list", extra_headers=headers) as response:
        return response.status


def stream(wire):
    if wire.era == "modern":
        return wire.post("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    return wire.http.get(wire.url, headers=wire.headers)


async def test_host_and_origin(start_plain):
    gateway = await start_plain(allowed_origins=["https://App.example:443/"], public_url="https://gate.example")
    wire = await gateway.wire()
    for origin in (APP, "https://gate.example", gateway.url):
        assert await status(wire, {"origin": origin}) == 200, origin
    for origin in (
        "https://other.example",
        "http://app.example",
        f"{APP}.other.example",
        "http://127.0.0.1:1",
        "null",
        "",
    ):
        assert await status(wire, {"origin": origin}) == 403, origin
    for host in ("gate.example", "LOCALHOST:1", "[::1]:1"):
        assert await status(wire, {"host": host}) == 200, host
    for host in ("other.example", "localhost.other.example"):
        assert await status(wire, {"host": host}) == 403, host
        assert await status(wire, {"host": host, "origin": f"http://{host}"}) == 403, host
    async with gateway.http.get(f"{gateway.url}/healthz", headers={"host": "other.example"}) as response:
        assert response.status == 200


async def test_an_allowed_origin_gets_the_cors_headers_that_a_browser_needs(start_plain):
    wire = await (await start_plain(allowed_origins=[APP])).wire()
    wanted = "authorization,content-type,mcp-param-region"
    asks = {"access-control-request-method": "POST", "access-control-request-headers": wanted}
    async with wire.http.options(wire.url, headers=asks | {"origin": APP}) as response:
        assert response.ok and response.headers["access-control-allow-origin"] == APP
        assert response.headers["access-control-allow-headers"] == wanted
    async with wire.http.options(wire.url, headers=asks | {"origin": "https://other.example"}) as response:
        assert response.status == 403 and "access-control-allow-origin" not in response.headers
    for token, expected in ((wire.token, 200), ("wrong", 401)):
        async with wire.post(
            "tools/list", extra_headers={"origin": APP, "authorization": f"Bearer {token}"}
        ) as response:
            assert (response.status, response.headers["access-control-allow-origin"]) == (expected, APP)
            assert "mcp-session-id" in response.headers["access-control-expose-headers"]


async def test_a_missing_or_bad_token_gets_401(start_plain, era):
    wire = await (await start_plain()).wire(era)
    for value in ("", "Bearer", "Bearer wrong", "Bearer é", f"Basic {wire.token}", wire.token):
        async with wire.post("tools/list", extra_headers={"authorization": value}) as response:
            assert response.status == 401 and response.headers["www-authenticate"].startswith("Bearer"), value
            assert "token" in (await response.json())["error"]["message"]
    assert await status(wire, {"authorization": f"bearer  {wire.token}"}) == 200


async def test_a_session_belongs_to_its_token(start_plain):
    gateway = await start_plain()
    wire = await gateway.wire("legacy")
    borrowed = wire.headers | {"authorization": f"Bearer {await gateway.token()}"}
    assert await status(wire, borrowed) == 404
    for method in ("GET", "DELETE"):
        async with wire.http.request(method, wire.url, headers=borrowed) as response:
            assert response.status == 404
    assert (await status(wire), await status(wire, {"mcp-session-id": ""})) == (200, 400)


async def test_ending_a_session_ends_its_stream_and_calls(start_plain):
    wire = await (await start_plain()).wire("legacy", capabilities={"elicitation": {}})
    async with stream(wire) as open_stream, wire.post("tools/call", {"name": "plain__confirm"}) as call:
        async with wire.http.delete(wire.url, headers=wire.headers) as response:
            assert response.status == 200
        assert [each async for each in messages(open_stream)] == []
        assert [each["method"] async for each in messages(call)] == ["elicitation/create", "notifications/cancelled"]
    assert await status(wire) == 404


async def test_a_sessions_newer_stream_replaces_the_older(start_plain):
    wire = await (await start_plain(limits={"streams_per_token": 1})).wire("legacy")
    async with stream(wire) as older, stream(wire) as newer:
        assert [each async for each in messages(older)] == []
        assert newer.status == 200


async def test_streams_are_counted_for_each_token(start_plain, era):
    gateway = await start_plain(limits={"streams_per_token": 1})
    wire = await gateway.wire(era)
    async with stream(wire):
        async with stream(await gateway.wire(era, wire.token)) as refused:
            assert "limits.streams_per_token" in (await refused.json())["error"]["message"]
        async with stream(await gateway.wire(era)) as another_tokens:
            assert another_tokens.content_type == "text/event-stream"


@pytest.mark.parametrize(("cause", "afterwards"), [("revocation", 401), ("shutdown", 503)])
async def test_a_stream_ends_and_cannot_be_reopened(start_plain, era, cause, afterwards):
    gateway = await start_plain()
    wire = await gateway.wire(era, await gateway.token("alice"))
    async with stream(wire) as response:
        await (gateway.perform("tokens/revoke", name="alice") if cause == "revocation" else gateway.gateway.drain())
        heard = [each async for each in messages(response)]
    assert ["result" in each for each in heard] == ([False, True] if era == "modern" else [])
    async with stream(wire) as response:
        assert response.status == afterwards
