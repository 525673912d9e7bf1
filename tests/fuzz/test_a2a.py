"""Damaged A2A messages, from a client to the door and from an agent to the connector."""

from swarmgate.connectors.a2a.card import Card, tools_of
from swarmgate.connectors.a2a.handles import Handles
from swarmgate.connectors.a2a.progress import Progress
from swarmgate.connectors.base import NotSent
from swarmgate.protocol import a2a, jsonrpc
from swarmgate.protocol.a2a_parts import parts_of
from tests.fuzz.chance import chances, damaged_value
from tests.pipeline.upstream import Upstream
from tests.support.gateway import messages

CALL = {"tool": "up__read", "arguments": {"say": "hello", "n": 1.0}}
PARTS = [{"text": "a"}, {"data": {"n": 1.0}}, {"raw": "AAEC", "mediaType": "image/png"}, {"url": "x:", "filename": "f"}]
STATUS = {"state": "TASK_STATE_WORKING", "message": {"parts": PARTS, "taskId": "t"}}
ARTIFACT = {"artifactId": "a", "name": "plan", "parts": PARTS}
EVENTS = [
    {"task": {"id": "t", "contextId": "c", "status": STATUS, "artifacts": [ARTIFACT]}},
    {"statusUpdate": {"taskId": "t", "status": STATUS}},
    {"artifactUpdate": {"taskId": "t", "artifact": ARTIFACT, "append": True}},
    {"message": STATUS["message"]},
]
CARD = {
    "name": "Planner",
    "supportedInterfaces": [{"url": "http://a.example", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "skills": [{"id": "book", "description": "Books."}],
    "securityRequirements": [{"schemes": {"staff": {}}}],
}


def requests(task):
    message = {"messageId": "m", "role": "ROLE_USER", "contextId": "c", "parts": [{"data": CALL}]}
    metadata = {"traceparent": "", "dev.swarmgate/agent": "a"}
    listing = {"contextId": "c", "status": "TASK_STATE_COMPLETED", "pageSize": 1, "pageToken": f"1.5_{task}"}
    return [
        ("SendMessage", {"message": message, "configuration": {"returnImmediately": False}, "metadata": metadata}),
        ("SendStreamingMessage", {"message": message | {"parts": [{"text": jsonrpc.encode(CALL).decode()}]}}),
        ("SendMessage", {"message": message | {"taskId": task}}),
        ("ListTasks", listing | {"statusTimestampAfter": "0001-01-01T00:00:00+23:59", "includeArtifacts": True}),
        *((method, {"id": task}) for method in ("GetTask", "CancelTask", "SubscribeToTask")),
    ]


async def test_the_door_answers_each_damaged_request_and_never_fails(start, stack, caplog):
    up = await stack.enter_async_context(Upstream().serving())
    gateway = await start({"up": up.config}, budget={"requests": 1_000_000})
    headers, task, codes = {"authorization": f"Bearer {await gateway.token()}", "a2a-version": "1.0"}, "none", set()
    for chance in chances(250):
        method, params = chance.choice(requests(task))
        body = jsonrpc.request(1, method, damaged_value(chance, params))
        async with gateway.http.post(f"{gateway.url}/a2a", json=body, headers=headers) as response:
            *_, last = [message async for message in messages(response)]
        assert response.status == 200 and "INTERNAL_ERROR" not in str(last), body
        code = last.get("error", {}).get("code")
        assert code != jsonrpc.INTERNAL_ERROR, body
        task, codes = last.get("result", {}).get("task", {}).get("id", task), codes | {code}
    assert {None, jsonrpc.INVALID_PARAMS, a2a.TASK_NOT_FOUND, a2a.NOT_CANCELABLE} <= codes
    assert not [record for record in caplog.records if record.exc_info]


def test_whatever_an_agent_says_is_refused_or_makes_a_result_that_can_be_sent_on():
    handles = Handles(b"key", "planner", "token")
    for chance in chances(600):
        progress = Progress()
        for event in chance.choices(EVENTS, k=3):
            try:
                progress.add(a2a.read(damaged_value(chance, event), a2a.Event))
            except jsonrpc.RpcError as error:
                assert "not valid A2A" in error.message
        result = progress.result(handles)
        assert jsonrpc.decode(result["content"][0]["text"].encode(), 20) == result["structuredContent"]
        assert handles.verify("task_id", result["structuredContent"].get("task_id")) == (progress.task_id or None)
        for part in parts_of(damaged_value(chance, result)):
            assert len(part.keys() & {"text", "raw", "url", "data"}) == 1


def test_a_damaged_card_is_refused_or_gives_three_tools():
    for chance in chances(600):
        try:
            card = a2a.read(damaged_value(chance, CARD), Card)
            card.interface(), card.credentials()
        except (jsonrpc.RpcError, NotSent) as error:
            assert "A2A" in str(error) or "JSONRPC" in str(error)
        else:
            assert len(tools_of(card)) == 3
