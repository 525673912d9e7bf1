"""Approvals and pages, through the official A2A client."""

import asyncio
import re

from a2a import types
from google.protobuf.json_format import MessageToDict

from tests.a2a.clients import calling, code, last, said, state
from tests.guards.test_approvals import pending

NUMBERS = {"a": 1, "b": 2}


def guarded(desk):
    return {"desk": desk.config | {"tools": {"add": {"approve": True}}}}


async def task_of(client, tool, arguments, **ids):
    return (await last(client, calling(tool, arguments, **ids)))["task"]


async def test_a_task_waits_for_a_person_and_a_cancelled_one_uses_no_approval(start, desk, connect):
    running = await start(guarded(desk))
    token = await running.token()
    patient, hasty = [await connect(running, token, streaming=False, polling=each) for each in (False, True)]
    first = await task_of(hasty, "desk__add", NUMBERS, contextId="one")
    asked = await pending(running)
    assert (asked["tool"], asked["arguments"]) == ("desk__add", NUMBERS)
    cancelled = MessageToDict(await hasty.cancel_task(types.CancelTaskRequest(id=first["id"])))
    assert (state(cancelled), said(cancelled)) == ("CANCELED", "Nothing was changed.")
    second = asyncio.ensure_future(task_of(patient, "desk__add", NUMBERS, contextId="one"))
    await running.perform("approvals/approve", id=asked["id"])
    assert said(await second) == "3" and running.records("desk", "call")[-1]["approval"] == asked["id"]


async def test_a_late_decision_holds_for_the_same_call_in_any_context(start, desk, connect):
    running = await start(guarded(desk), limits={"approval_wait": "1ms"})
    client = await connect(running, streaming=False)
    for decision, ending in (("approve", ("COMPLETED", None)), ("deny", ("REJECTED", "FORBIDDEN"))):
        refused, asked = await task_of(client, "desk__add", NUMBERS), await pending(running)
        assert (state(refused), code(refused)) == ("REJECTED", "APPROVAL_REQUIRED") and asked["id"] in said(refused)
        await running.perform(f"approvals/{decision}", id=asked["id"])
        again = await task_of(client, "desk__add", NUMBERS)
        assert (state(again), code(again)) == ending


async def test_a_long_result_comes_in_pages_to_its_own_context(start, desk, connect):
    running = await start({"desk": desk.config | {"result_size": "2KB"}})
    client, words = await connect(running, streaming=False), [f"word{n}" for n in range(700)]
    task = await task_of(client, "desk__show", {"value": " ".join(words)})
    pages, context = [said(task)], task["contextId"]
    while cursor := re.search(r"\b[0-9a-f]{16}\b", pages[-1]):
        stranger = await task_of(client, "gateway__more", {"cursor": cursor[0]})
        assert state(stranger) == "REJECTED" and "contextId" in said(stranger)
        pages.append(said(await task_of(client, "gateway__more", {"cursor": cursor[0]}, contextId=context)))
    assert len(pages) > 2 and all(word in "".join(pages) for word in words[::100] + words[-1:])
