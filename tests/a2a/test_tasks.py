"""Whose a task is, how long it lasts, and which replica can answer for it."""

import asyncio

import pytest
from a2a import types
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError
from google.protobuf.json_format import MessageToDict

from tests.a2a.clients import Plain, calling, code, last, said, sending, state
from tests.support.clock import eventually
from tests.support.gateway import Project, messages, write_config


async def test_only_its_caller_can_see_or_cancel_a_task(start, desk, connect):
    running = await start({"desk": desk.config})
    owner, other = await connect(running, streaming=False, polling=True), await connect(running)
    id = (await last(owner, calling("desk__slow")))["task"]["id"]
    await desk.began.wait()
    for attempt in (
        other.get_task(types.GetTaskRequest(id=id)),
        other.cancel_task(types.CancelTaskRequest(id=id)),
        anext(other.subscribe(types.SubscribeToTaskRequest(id=id))),
        last(other, calling("desk__slow", taskId=id)),
    ):
        with pytest.raises(TaskNotFoundError):
            await attempt
    assert (await other.list_tasks(types.ListTasksRequest())).total_size == 0
    assert [task.id for task in (await owner.list_tasks(types.ListTasksRequest())).tasks] == [id]

    cancelled = MessageToDict(await owner.cancel_task(types.CancelTaskRequest(id=id)))
    assert state(cancelled) == "CANCELED" and "may have taken effect" in said(cancelled)
    await desk.stopped.wait()
    with pytest.raises(TaskNotCancelableError):
        await owner.cancel_task(types.CancelTaskRequest(id=id))
    with pytest.raises(UnsupportedOperationError):
        await last(owner, calling("desk__slow", taskId=id))


async def test_a_task_outlives_its_stream_and_can_be_followed_again(start, desk, connect):
    running = await start({"desk": desk.config})
    token = await running.token()
    async with Plain(running, token).post("SendStreamingMessage", calling("desk__slow")) as response:
        id = (await anext(messages(response)))["result"]["task"]["id"]
        await desk.began.wait()
        response.close()
    client = await connect(running, token)
    streams = [client.subscribe(types.SubscribeToTaskRequest(id=id)) for _ in range(2)]
    assert [state(MessageToDict((await anext(each)).task)) for each in streams] == ["WORKING"] * 2
    desk.go.set()
    for stream in streams:
        *_, result, end = [MessageToDict(event) async for event in stream]
        assert result["artifactUpdate"]["artifact"]["parts"][0]["text"] == "done"
        assert state(end["statusUpdate"]) == "COMPLETED"
    with pytest.raises(UnsupportedOperationError):
        await anext(client.subscribe(types.SubscribeToTaskRequest(id=id)))


async def test_another_replica_answers_and_cancels_through_the_store(start, desk, stack, tmp_path_factory):
    first, folder = await start({"desk": desk.config}, auth={"anonymous": True}), tmp_path_factory.mktemp("second")
    write_config(folder, {"desk": desk.config}, auth={"anonymous": True})
    second = await stack.enter_async_context(Project(folder).run())
    second.gateway.a2a_tasks = first.gateway.a2a_tasks
    here, there = Plain(first, ""), Plain(second, "")
    del here.headers["authorization"], there.headers["authorization"]

    id = (await here.task("desk__ask"))["id"]
    answer = sending({"data": {"inputResponses": {"1": {"action": "decline"}}}}, taskId=id)
    assert said((await there.result("SendMessage", **answer))["task"]).startswith("Hers?")
    assert [state(task) for task in (await there.result("ListTasks"))["tasks"]] == ["INPUT_REQUIRED"]
    assert state(await there.result("CancelTask", id=id)) == "CANCELED"
    assert (len(first.records("desk", "call")), second.records("desk", "call")) == (1, [])


async def test_a_task_whose_runner_is_gone_fails_with_an_unknown_outcome(start, desk):
    running = await start({"desk": desk.config})
    plain, store = Plain(running, await running.token()), running.gateway.a2a_tasks
    waiting = asyncio.ensure_future(plain.task("desk__slow"))
    await desk.began.wait()
    [call], [listed] = running.running_calls, (await plain.result("ListTasks"))["tasks"]
    await store.publish((await store.get(call.token.id, listed["id"])).lost(running.clock.now()))
    lost = await waiting
    assert (state(lost), code(lost)) == ("FAILED", "OUTCOME_UNKNOWN")
    desk.go.set()
    await eventually(lambda: not running.running_calls)
    assert await plain.result("GetTask", id=lost["id"]) == lost


async def test_tasks_are_listed_in_pages_and_by_filter(start, desk):
    running = await start({"desk": desk.config})
    token = await running.token()
    plain = Plain(running, token, "a")
    ids = [(await plain.task("desk__add", {"a": n, "b": 1}))["id"] for n in range(3)]
    await running.clock.skip(5)
    failed = await Plain(running, token, "b").task("desk__fail")

    async def listed(**filters):
        return [task["id"] for task in (await plain.result("ListTasks", **filters))["tasks"]]

    page = await plain.result("ListTasks", pageSize=3)
    assert page["totalSize"] == 4 and "artifacts" not in page["tasks"][1]
    rest = await plain.result("ListTasks", pageToken=page["nextPageToken"], includeArtifacts=True)
    assert [task["id"] for task in page["tasks"] + rest["tasks"]] == [failed["id"], *ids[::-1]]
    assert (said(rest["tasks"][0]), rest["nextPageToken"]) == ("1", "")
    assert await listed(contextId="a") == ids[::-1]
    assert await listed(status="TASK_STATE_FAILED") == [failed["id"]]
    assert await listed(statusTimestampAfter=failed["status"]["timestamp"]) == [failed["id"]]


async def test_tasks_are_bounded_and_expire(start, desk):
    running = await start({"desk": desk.config}, limits={"tasks_per_token": 1, "stored_tasks": "20KB"})
    greedy, modest = Plain(running, await running.token()), Plain(running, await running.token())
    kept = await modest.task("desk__add", {"a": 1, "b": 1})
    ids = [(await greedy.task("desk__show", {"value": f"{n} " * 1500}))["id"] for n in range(4)]
    assert (await greedy.error("GetTask", id=ids[0]))["code"] == -32001
    assert state(await greedy.result("GetTask", id=ids[-1])) == "COMPLETED"
    assert await modest.result("GetTask", id=kept["id"]) == kept

    asking = await greedy.task("desk__ask")
    assert "limits.tasks_per_token" in (await greedy.error("SendMessage", **calling("desk__fail")))["message"]
    await running.clock.skip(3601)
    assert (await modest.error("GetTask", id=kept["id"]))["code"] == -32001

    async def given_up():
        return state(await greedy.result("GetTask", id=asking["id"])) == "FAILED"

    await eventually(given_up)
    assert state(await greedy.task("desk__add", {"a": 1, "b": 1})) == "COMPLETED"
