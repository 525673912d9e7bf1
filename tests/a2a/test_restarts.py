"""A single gateway's tasks over a restart. tests/retention/test_saved_state.py has one that is killed."""

from a2a import types
from google.protobuf.json_format import MessageToDict

from tests.a2a.clients import Plain, calling, said, sdk_client, state
from tests.support.clock import SkippingClock


async def test_tasks_outlast_a_restart_encrypted_until_they_expire(project, desk):
    folder, clock = project({"desk": desk.config}, limits={"stored_tasks": "3KB"}), SkippingClock()
    file = folder.folder / ".swarmgate/tasks.db"
    async with folder.run(clock) as running:
        token = await running.token()
        await running.sweep()
        assert not file.exists()
        plain = Plain(running, token, "night-shift")
        tasks = [await plain.task("desk__show", {"value": f"a private result {n}"}) for n in range(4)]
    assert not [word for word in (b"private", b"night-shift") if word in file.read_bytes()]

    project({"desk": desk.config})
    async with folder.run(clock) as running:
        async with sdk_client(running.url, token) as client:
            found = MessageToDict(await client.get_task(types.GetTaskRequest(id=tasks[3]["id"])))
        assert (state(found), said(found)) == ("COMPLETED", "'a private result 3'")
        listed = await Plain(running, token).result("ListTasks", includeArtifacts=True)
        assert listed["tasks"] == tasks[:0:-1]  # The oldest had to make room.
        assert (await Plain(running, await running.token("other")).result("ListTasks"))["totalSize"] == 0

    await clock.skip(3601)
    async with folder.run(clock) as running:
        await running.sweep()
        assert not list(file.parent.glob("tasks.db*"))


async def test_no_task_begins_or_is_called_unknown_while_the_file_is_unusable(start, desk):
    running = await start({"desk": desk.config}, limits={"tasks_per_token": 1})
    plain, file = Plain(running, await running.token()), running.folder / ".swarmgate/tasks.db"
    file.write_bytes(b"not a database" * 100)
    for method, params in ("GetTask", {"id": "x"}), ("CancelTask", {"id": "x"}), ("SendMessage", calling("desk__add")):
        assert "tasks.db" in (await plain.error(method, **params))["message"]
    file.unlink()
    assert (await plain.result("ListTasks"))["totalSize"] == 0
    file.mkdir()
    unsaved = await plain.task("desk__add", {"a": 1, "b": 2})
    assert state(unsaved) == "FAILED" and "tasks.db" in said(unsaved)
    file.rmdir()
    assert [(each["code"], each["sent"]) for each in running.records(event="call")] == [("INTERNAL_ERROR", False)]
    assert said(await plain.task("desk__add", {"a": 1, "b": 2})) == "3"
    assert (await plain.result("ListTasks"))["totalSize"] == 2
