"""What an agent on the SDK never does."""

import json
import random
from uuid import UUID

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from swarmgate.config.policy import Mask
from swarmgate.connectors.a2a.handles import Handles
from swarmgate.masking import Masker
from tests.auth.provider import CLIENT_SECRET, Provider
from tests.support.gateway import code_of, text_of
from tests.support.servers import asgi_server


def task(state):
    return {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}}


def result(value):
    return web.json_response({"jsonrpc": "2.0", "id": 1, "result": value})


def stream(*events):
    frames = (f"data: {json.dumps({'jsonrpc': '2.0', 'id': 1, 'result': each})}\r\n\r\n" for each in events)
    return web.Response(text="".join(frames), content_type="text/event-stream")


@pytest.fixture
async def rough(stack):
    """It answers each POST with the next of `replies`."""

    async def card(request):
        interface = {"url": str(server.make_url("/")), "protocolBinding": "JSONRPC", "protocolVersion": "1.0.1"}
        card = {"name": "r", "supportedInterfaces": [interface | {"tenant": "x"}], "capabilities": {"streaming": True}}
        return web.Response(text="\ufeff" + json.dumps(card))

    async def post(request):
        server.heard.append((await request.json(), request.headers.get("authorization")))
        return server.replies.pop(0)

    app = web.Application()
    app.add_routes([web.get("/.well-known/agent-card.json", card), web.post("/", post)])
    server = await stack.enter_async_context(TestServer(app))
    server.config, server.heard, server.replies = {"a2a": str(server.make_url("/"))}, [], []
    return server


async def test_a_stream_that_ends_early_is_followed_by_asking_and_nothing_is_sent_twice(start, rough):
    wire = await (await start({"r": rough.config})).wire()
    rough.replies = [stream({"task": task("WORKING")}), result(task("WORKING")), result(task("COMPLETED"))]
    done = (await wire.call("r__send_message", {"text": "go"}))["structuredContent"]
    assert done["state"] == "completed"
    assert [(body["method"], body["params"]["tenant"]) for body, _ in rough.heard] == [
        ("SendStreamingMessage", "x"),
        *[("GetTask", "x")] * 2,
    ]
    rough.replies = [stream({"task": task("WORKING")}), web.Response(status=429)]
    lost = await wire.call("r__send_message", {"text": "go"})
    assert code_of(lost) == "OUTCOME_UNKNOWN" and done["task_id"] in text_of(lost)


async def test_each_bad_reply_says_whether_the_message_may_have_arrived(start, rough):
    limits = {"response_size": "2KB", "failures_before_pause": 100}
    wire = await (await start({"r": rough.config}, limits=limits)).wire()
    for reply, code, words in [
        (web.Response(text="<html>"), "OUTCOME_UNKNOWN", "not valid JSON"),
        (result({"task": task("ASLEEP")}), "OUTCOME_UNKNOWN", "task.status.state"),
        (stream(), "OUTCOME_UNKNOWN", "neither a task nor a message"),
        (web.Response(status=502), "OUTCOME_UNKNOWN", "HTTP 502"),
        (web.Response(status=401), "UPSTREAM_UNAVAILABLE", "connectors.r.headers"),
        (web.Response(status=301, headers={"location": "/x"}), "OUTCOME_UNKNOWN", "HTTP 301"),
        (web.Response(status=302, headers={"location": "/x"}), "OUTCOME_UNKNOWN", "HTTP 302"),
        (web.Response(status=307, headers={"location": "/x"}), "UPSTREAM_UNAVAILABLE", "HTTP 307"),
        (stream(*[{"task": task("WORKING")}] * 50), "RESPONSE_TOO_LARGE", "limits.response_size"),
    ]:
        rough.replies = [reply]
        answer = await wire.call("r__send_message", {"text": "go"})
        assert code_of(answer) == code and words in text_of(answer), answer


async def test_a_refused_oauth_token_is_renewed(start, stack, rough, monkeypatch):
    provider = Provider()
    provider.url = await stack.enter_async_context(asgi_server(provider))
    monkeypatch.setenv("CLIENT_SECRET", CLIENT_SECRET)
    client = {"client_id": "gateway", "client_secret": "${env:CLIENT_SECRET}"}
    oauth = {"grant": "client_credentials", "issuer": provider.issuer, **client}
    wire = await (await start({"r": rough.config | {"oauth": oauth}})).wire()
    rough.replies = [web.Response(status=401), stream({"task": task("COMPLETED")})]
    assert (await wire.call("r__send_message", {"text": "go"}))["structuredContent"]["state"] == "completed"
    (_, first), (_, second) = rough.heard
    assert first != second and second.startswith("Bearer ")


def test_masking_leaves_handles_whole():
    masker, handles, seeded = Masker(Mask()), Handles(b"key", "r", "token"), random.Random(1)
    for _ in range(3000):
        id = str(UUID(int=seeded.getrandbits(128), version=4))
        shown = json.dumps({field: handles.sign(field, id) for field in ("task_id", "context_id")})
        assert masker.text(shown, {}) == shown
