"""What passes through unchanged, what is reshaped for an era, and calls that wait for input."""

import pytest

from tests.support.clock import eventually
from tests.support.gateway import code_of, messages, text_of

CAN_ELICIT = {"elicitation": {}}
YES = {"sure": {"action": "accept"}}


async def test_unknown_fields_are_kept_both_ways(start_plain, era):
    wire = await (await start_plain()).wire(era)
    assert (await wire.tools())["plain__echo"]["x-vendor"] == {"rank": 1}
    result = await wire.call("plain__echo", {"n": 2**70}, _meta={"x.y/mine": 1}, **{"x-extra": [1]})
    received = result["x-received"]
    assert (received["arguments"], received["x-extra"], received["_meta"]["x.y/mine"]) == ({"n": 2**70}, [1], 1)
    assert (result["content"][0]["x-block"], result["_meta"]["x.y/z"]) == (2, 3)


async def test_upstream_pages_are_gathered_and_paged_again(start_plain, era):
    gateway = await start_plain(limits={"page_size": 2})
    async with gateway.client(era) as client:
        first = await client.list_tools()
        second = await client.list_tools(cursor=first.next_cursor)
    assert [tool.name for tool in first.tools + second.tools][1:] == ["plain__echo", "plain__primes", "plain__confirm"]
    assert (len(first.tools), second.next_cursor) == (2, None)
    assert (await (await gateway.wire(era)).request("tools/list", {"cursor": "other"}))["error"]["code"] == -32602


async def test_output_that_is_not_an_object_reaches_a_legacy_client_as_text(start_plain, era):
    async with (await start_plain()).client(era) as client:
        schema = (await client.list_tools()).tools[2].output_schema
        result = await client.call_tool("plain__primes", {})
    if era == "modern":
        assert (schema, result.structured_content) == ({"type": "array"}, [2, 3, 5])
    else:
        assert (schema, result.structured_content, text_of(result)) == (None, None, "[2,3,5]")


@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18"])
async def test_only_2025_03_26_has_batches(start_plain, version):
    wire = await (await start_plain()).wire("legacy")
    assert (await wire.initialize(version))["protocolVersion"] == version
    batch = [
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "plain__echo"}},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "no/such"},
    ]
    async with wire.http.post(wire.url, json=batch, headers=wire.headers) as response:
        body = await response.json()
    if version == "2025-03-26":
        assert [each["id"] for each in body] == [1, 2]
        assert (text_of(body[0]["result"]), body[1]["error"]["code"]) == ("ok", -32601)
    else:
        assert (response.status, body["error"]["code"]) == (400, -32600)


async def retry(wire, state, arguments=None, name="plain__confirm"):
    params = {"name": name, "arguments": arguments or {}, "requestState": state, "inputResponses": YES}
    return await wire.request("tools/call", params)


async def test_request_state_is_good_once_for_its_own_token_and_request(start_plain):
    gateway = await start_plain()
    wire, other = [await gateway.wire(capabilities=CAN_ELICIT) for _ in range(2)]
    state = (await wire.call("plain__confirm", {"order": 1}))["requestState"]
    for attempt in (
        (other, state, {"order": 1}),
        (wire, state, {"order": 2}),
        (wire, state, {"order": 1}, "plain__echo"),
        (wire, "the server's own", {"order": 1}),
        (wire, [state], {"order": 1}),
    ):
        assert "requestState is not valid" in (await retry(*attempt))["error"]["message"]
    received = (await retry(wire, state, {"order": 1}))["result"]["x-received"]
    assert (received["requestState"], received["inputResponses"]) == ("the server's own", YES)
    assert "error" in await retry(wire, state, {"order": 1})


async def test_a_client_without_the_capability_is_not_asked(start_plain, era):
    wire = await (await start_plain()).wire(era)
    error = (await wire.request("tools/call", {"name": "plain__confirm"}))["error"]
    assert (error["code"], error["data"], wire.heard) == (-32021, {"requiredCapabilities": CAN_ELICIT}, [])


async def test_a_call_whose_client_never_returns_ends_and_is_forgotten(start_plain):
    gateway = await start_plain(limits={"input_wait": "30s"})
    wire = await gateway.wire(capabilities=CAN_ELICIT)
    late, too_late = [(await wire.call("plain__confirm"))["requestState"] for _ in range(2)]
    await gateway.clock.skip(31)
    await eventually(lambda: len(gateway.records("plain", "call")) == 2)
    assert "did not answer" in text_of((await retry(wire, late))["result"])
    await gateway.clock.skip(30)
    assert "has expired" in (await retry(wire, too_late))["error"]["message"]


async def test_one_token_cannot_fill_the_gateway_with_abandoned_calls(start_plain):
    gateway = await start_plain(limits={"calls_in_flight": 8})
    careless = await gateway.wire(capabilities=CAN_ELICIT)
    states = []
    for _ in range(10):
        states.append((await careless.call("plain__confirm"))["requestState"])
        await eventually(lambda: len(gateway.running_calls) <= 2)
    assert code_of(await (await gateway.wire()).call("plain__echo")) is None
    assert ["result" in await retry(careless, state) for state in states] == [False] * 8 + [True] * 2


async def test_only_its_own_session_answers_a_question_and_leaving_ends_the_call(start_plain):
    gateway = await start_plain()
    wire = await gateway.wire("legacy", capabilities=CAN_ELICIT)
    other = await gateway.wire("legacy", wire.token)
    async with wire.post("tools/call", {"name": "plain__confirm"}) as response:
        question = await anext(messages(response))
        answer = {"jsonrpc": "2.0", "id": question["id"], "result": YES["sure"]}
        async with other.http.post(other.url, json=answer, headers=other.headers) as accepted:
            assert accepted.status == 202
        response.close()
    [record] = await eventually(lambda: gateway.records("plain", "call"))
    assert record["outcome"] != "ok"
