"""Damaged replies of an MCP server, through the whole pipeline and out of every door."""

import re

from aiohttp import web

from swarmgate.protocol.jsonrpc import encode
from tests.fuzz.chance import chances, damaged_value
from tests.support.gateway import messages
from tests.support.misbehaving_http import http_server

ADDRESS = "ann@example.com"
BLOCKS = [
    {"type": "text", "text": encode({"rows": [{"to": ADDRESS}] * 60}).decode(), "annotations": {"audience": ["user"]}},
    {"type": "image", "data": "AAEC", "mimeType": "image/png"},
    {"type": "resource", "resource": {"uri": "a:b", "text": ADDRESS}},
    {"type": "resource_link", "uri": "a:b", "name": "c"},
]
META = {"dev.swarmgate/handoff": {"specialist": "up", "intent": "a"}, "dev.swarmgate/error": "A"}
QUESTION = {"method": "elicitation/create", "params": {"mode": "form", "message": ADDRESS, "requestedSchema": {}}}
REPLIES = [
    {"result": {"content": BLOCKS, "structuredContent": {"rows": [{"to": ADDRESS}] * 3}, "isError": False}},
    {"result": {"content": BLOCKS[1:2], "_meta": META, "resultType": "complete"}},
    {"result": {"resultType": "input_required", "inputRequests": {"a": QUESTION}}},
    {"error": {"code": -32000, "message": ADDRESS, "data": {"to": [ADDRESS]}}},
]
MEDIA = re.compile("'(data|raw)': '[^']*'")  # a picture's bytes are not read
TIGHT = {"result_size": "1KB", "max_items": 2}


async def test_no_reply_makes_the_gateway_fail_or_pass_on_an_address(start, stack, caplog):
    up = await stack.enter_async_context(http_server("modern"))
    limits = {"failures_before_pause": 1_000_000, "tasks_per_token": 1_000_000, "input_wait": "50ms"}
    gateway = await start({"up": {"url": up.url} | TIGHT}, budget={"requests": 1_000_000}, limits=limits)
    modern, legacy = await gateway.wire(capabilities={"elicitation": {}}), await gateway.wire("legacy")
    call = {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": {"tool": "up__write"}}]}
    task = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": call}}
    doors = [
        lambda: modern.post("tools/call", {"name": "up__write"}),
        lambda: legacy.post("tools/call", {"name": "up__read"}),
        lambda: gateway.http.post(f"{gateway.url}/a2a", json=task, headers=modern.headers | {"a2a-version": "1.0"}),
    ]
    await modern.tools()
    for chance in chances(80):
        reply = damaged_value(chance, chance.choice(REPLIES))
        up.intercept = lambda asked, reply=reply: web.json_response({"jsonrpc": "2.0", "id": asked["id"]} | reply)
        async with chance.choice(doors)() as response:
            [answer] = [MEDIA.sub("", str(message)) async for message in messages(response)]
        assert response.status < 500 and "INTERNAL_ERROR" not in answer and ADDRESS not in answer, reply
    assert not [record for record in caplog.records if record.exc_info]
