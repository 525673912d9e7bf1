"""One piece of work whose requests reach different replicas."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest
from mcp import types

from swarmgate.protocol import eras
from tests.a2a.clients import Plain, said, sending, state
from tests.fleet.conftest import one_fleet
from tests.fleet.rig import CAN_ANSWER, MODEL, PERSON
from tests.support.clock import eventually
from tests.support.gateway import ERAS, code_of, messages, text_of

pytestmark = one_fleet


@asynccontextmanager
async def stream_of(wire):
    """`await heard(method)` reads the session's stream up to that notification."""
    async with wire.http.get(wire.url, headers=wire.headers) as response:
        assert response.status == 200
        stream = messages(response)

        async def heard(method):
            async with asyncio.timeout(10):
                async for message in stream:
                    if message["method"] == method:
                        return message["params"]
            return None

        yield heard


@pytest.mark.parametrize("upstream", ERAS)
async def test_the_official_client_answers_questions_through_other_replicas(fleet, era, upstream):
    async def person(context, params):
        return types.ElicitResult(**PERSON)

    async def model(context, params):
        return types.CreateMessageResult(**MODEL)

    async with fleet.client(era, elicitation_callback=person, sampling_callback=model) as client:
        assert text_of(await client.call_tool(f"{upstream}__interview")) == "Hello, agent"


async def test_a_request_state_is_good_once_and_for_its_own_token_on_any_replica(fleet):
    first, second, third = fleet.replicas
    wire, stranger = await first.wire(capabilities=CAN_ANSWER), await second.wire(capabilities=CAN_ANSWER)
    retry = {"name": "modern__interview", "inputResponses": {"person": PERSON, "model": MODEL}}
    retry["requestState"] = (await wire.call("modern__interview"))["requestState"]
    assert "is not valid" in (await stranger.request("tools/call", retry))["error"]["message"]
    answers = await asyncio.gather(*(each.seeing(wire).request("tools/call", retry) for each in (second, third)))
    assert [text_of(each["result"]) for each in answers if "result" in each] == ["Hello, agent"]


async def test_a_relayed_retry_carries_progress_and_hanging_up_cancels_it(fleet):
    first, second, _ = fleet.replicas
    wire, up = await first.wire(capabilities=CAN_ANSWER), fleet.up
    call = {"name": "up__write", "arguments": {"hold": True}}
    form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    up.steps.put_nowait({"id": "q", "method": "elicitation/create", "params": form})
    asked = (await wire.request("tools/call", call))["result"]
    call |= {"requestState": asked["requestState"], "inputResponses": dict.fromkeys(asked["inputRequests"], PERSON)}
    up.requests.clear()
    retry = asyncio.ensure_future(second.seeing(wire).post("tools/call", call | {"_meta": {"progressToken": 7}}))
    await eventually(lambda: [got for _, got in up.requests if got.get("id") == "q"])
    up.progress()
    async with await retry as response:
        assert (await anext(messages(response)))["params"]["progressToken"] == 7
        response.close()
    await eventually(lambda: [got for _, got in up.requests if got.get("method") == eras.CANCELLED])


@pytest.mark.parametrize("how", ["cancel", "delete"])
async def test_a_cancellation_or_a_sessions_end_reaches_the_call(fleet, how):
    first, second, third = fleet.replicas
    wire, observer = await first.wire("legacy"), await fleet.wire()
    call = asyncio.ensure_future(wire.request("tools/call", {"name": "legacy__hang", "arguments": {"key": how}}, id=99))
    await observer.call("legacy__wait_for", {"key": f"{how} began"})
    async with stream_of(third.seeing(wire)) as heard, asyncio.timeout(10):
        if how == "cancel":
            await second.seeing(wire).request(eras.CANCELLED, {"requestId": 99})
        else:
            async with wire.http.delete(f"{second.url}/mcp", headers=wire.headers) as response:
                assert response.status == 200
            assert await heard("anything") is None
        assert await call is None
        await observer.call("legacy__wait_for", {"key": f"{how} cancelled"})


async def test_a_sessions_newer_stream_ends_the_one_on_another_replica(fleet):
    wire = await fleet.replicas[0].wire("legacy")
    async with stream_of(wire) as older, stream_of(fleet.replicas[1].seeing(wire)):
        assert await older("anything") is None


async def test_a_stream_follows_what_its_session_asks_of_other_replicas(fleet):
    first, second, third = fleet.replicas
    wire, uri = await first.wire("legacy"), "legacy://motto"
    async with stream_of(wire) as heard:
        await second.seeing(wire).request("resources/subscribe", {"uri": uri})
        for each in (first, third):
            await each.seeing(wire).call("legacy__touch", {"uri": uri})
            assert (await heard(eras.RESOURCE_UPDATED))["uri"] == uri
        await second.seeing(wire).request("logging/setLevel", {"level": "error"})
        await third.seeing(wire).call("legacy__meet")
        for level, text in (("debug", "quiet"), ("error", "loud")):
            await fleet.met[-1].send_log_message(level, text)
        assert (await heard(eras.LOG_MESSAGE))["data"] == "loud"


async def test_a_handoff_is_announced_and_used_on_other_replicas(fleet):
    first, second, third = fleet.replicas
    wire, changed = await first.wire("legacy"), eras.LIST_CHANGES["toolsListChanged"]
    async with stream_of(wire) as heard:
        opened = await second.seeing(wire).call("gateway__handoff", {"specialist": "expert", "intent": "Look"})
        assert await heard(changed) == {} and "expert__get" in await wire.tools()
        handle = {"handle": opened["structuredContent"]["handle"]}
        assert text_of(await third.seeing(wire).call("gateway__call", handle | {"tool": "expert__get"})) == "0"
        await third.seeing(wire).call("gateway__return", handle)
        assert await heard(changed) == {} and "expert__get" not in await wire.tools()


async def test_an_approval_given_on_one_replica_is_used_once(fleet):
    first, second, third = fleet.replicas
    wire = await first.wire()
    calls = [each.seeing(wire).start("bank__write", {"amount": 10}) for each in (first, third)]
    [asked] = await eventually(lambda: second.perform("approvals/list"))
    await second.perform("approvals/approve", id=asked["id"])

    async def another():
        return [each for each in await second.perform("approvals/list") if each["id"] != asked["id"]]

    await second.perform("approvals/deny", id=(await eventually(another))[0]["id"])
    assert {code_of(each) for each in await asyncio.gather(*calls)} == {None, "FORBIDDEN"}
    assert len(fleet.up.calls) == 1


async def test_pages_and_references_are_good_on_any_replica(fleet):
    wire, text = await fleet.wire(), "".join(f"line {number}\n" for number in range(800))
    pages = [await wire.call("mail__read", {"say": text})]
    while cursor := pages[-1]["_meta"].get("dev.swarmgate/page", {}).get("cursor"):
        pages.append(await wire.call("gateway__more", {"cursor": cursor}))
    assert len(pages) > 3 and "".join(map(text_of, pages)) == text

    marker = text_of(await wire.call("up__read", {"say": "customer@example.com"}))
    assert re.fullmatch(r"\[REDACTED:email:\w+\]", marker)
    await fleet.everywhere(wire.token, "mail__write", {"to": marker})
    assert [each["arguments"] for each in fleet.up.calls[-3:]] == [{"to": "customer@example.com"}] * 3


async def test_a_round_trip_is_good_on_any_replica(fleet):
    wire = await fleet.wire()
    shown = text_of(await wire.call("airline__read", {"say": '{"dob": "1990-04-17"}'}))
    await fleet.everywhere(wire.token, "airline__book", {"dob": shown.split('"')[3]})
    assert "1990" not in shown and [each["arguments"] for each in fleet.up.calls[-3:]] == [{"dob": "1990-04-17"}] * 3


async def test_an_a2a_task_is_answered_read_and_cancelled_on_other_replicas(fleet):
    token, up = await fleet.token(), fleet.up
    first, second, third = (Plain(each, token) for each in fleet.replicas)
    form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    up.steps.put_nowait({"id": "q", "method": "elicitation/create", "params": form})
    task = await first.task("up__write", {"hold": True})
    assert state(task) == "INPUT_REQUIRED"
    up.requests.clear()
    answer = sending({"data": {"inputResponses": {"1": PERSON}}}, taskId=task["id"])
    answering = asyncio.ensure_future(second.result("SendMessage", **answer))
    await eventually(lambda: [got for _, got in up.requests if got.get("id") == "q"])
    up.finish()
    assert said((await answering)["task"]) == said(await third.result("GetTask", id=task["id"])) == "done"

    task = await first.task("up__write", {"hold": True}, wait=False)
    await up.reached(2)
    assert state(await third.result("CancelTask", id=task["id"])) == "CANCELED"
