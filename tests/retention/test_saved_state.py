"""What a restart keeps, through a kill, a rotation of the master key, a move into a fleet and an erasure."""

import base64
import sqlite3
from contextlib import closing

import pytest

from swarmgate.auth.master_key import NEW_VARIABLE, VARIABLE
from swarmgate.errors import SwarmgateError
from swarmgate.guards.budgets.guard import BudgetGuard
from tests.a2a.clients import Plain, code, said, state
from tests.a2a.conftest import desk  # noqa: F401
from tests.connectors.bundles.scripts import own_script
from tests.connectors.bundles.test_state import count
from tests.guards.workflows.conftest import Shop
from tests.support.clock import eventually
from tests.support.gateway import Project, code_of, write_config
from tests.support.quick import cli  # noqa: F401


@pytest.fixture
async def connectors(tmp_path, desk, sdk_server):  # noqa: F811
    (tmp_path / "b.js").write_text(own_script())
    bundle = {"bundle": str(tmp_path / "b.js"), "sharing": "token"}
    return {"desk": desk.config, "shop": await sdk_server(Shop().server), "b": bundle}


async def test_all_of_it_outlasts_a_kill_a_rotation_and_a_move(project, connectors, desk, new_fleet, cli, monkeypatch):  # noqa: F811
    connectors["desk"] |= {"budget": {"requests": 4, "window": "1h"}}
    folder = project(connectors)
    async with folder.serve() as running:
        token = await running.token()
        wire, plain = await running.wire(token=token, label="ann"), Plain(running, token)
        assert code_of(await wire.call("shop__add")) is None
        done, cut = await plain.task("desk__add", {"a": 1, "b": 2}), await plain.task("desk__slow", wait=False)
        await desk.began.wait()
        assert await count(wire) == 1
        running.process.kill()

    monkeypatch.setenv(NEW_VARIABLE, new_key := base64.b64encode(b"n" * 32).decode())
    assert (await cli("key", "rotate")).exit_code == 0
    monkeypatch.setenv(VARIABLE, new_key)

    async def holds_all(running, counted):
        wire, plain = await running.wire(token=token, label="ann"), Plain(running, token)
        assert code_of(await wire.call("shop__view")) is None
        assert code_of(await (await running.wire(token=token, label="bob")).call("shop__view")) == "FORBIDDEN"
        assert await plain.result("GetTask", id=done["id"]) == done
        lost = await plain.result("GetTask", id=cut["id"])
        assert (state(lost), code(lost)) == ("FAILED", "OUTCOME_UNKNOWN")
        assert await count(wire) == counted
        assert code_of(await wire.call("desk__add", {"a": 1, "b": 2})) is None
        return wire

    async with folder.run() as running:
        await holds_all(running, 2)

    project(connectors, **new_fleet)
    good = (file := folder.folder / ".swarmgate/workflows.db").read_bytes()
    file.write_bytes(b"not a database" * 100)
    with pytest.raises(SwarmgateError, match=r"workflows\.db.*move it aside"):
        await cli("move")
    file.write_bytes(good)
    assert (await cli("move")).exit_code == 0
    assert not file.exists() and not file.with_name("tasks.db").exists()
    async with folder.run() as running:
        wire = await holds_all(running, 3)
        assert code_of(await wire.call("desk__add", {"a": 1, "b": 2})) == "BUDGET_EXCEEDED"
    async with folder.run() as running:
        assert await count(await running.wire(token=token)) == 4


async def test_a_move_keeps_each_tokens_share_of_a_default_budget(project, connectors, new_fleet, cli):  # noqa: F811
    async def used(running):
        return {account.name: calls for account, calls, _ in await running.gateway.guards[BudgetGuard].usage([])}

    async with project(connectors).run() as running:
        for name, calls in ("ann", 3), ("bob", 2):
            wire = await running.wire(token=await running.token(name))
            for _ in range(calls):
                await wire.call("shop__help")
    folder = project(connectors, **new_fleet)
    await cli("move")
    async with folder.run() as running:
        assert (await used(running))["connector:shop"] == 5
        await running.gateway.guards[BudgetGuard].reset(f"connector:shop/{running.gateway.tokens.find('ann').id}")
        assert (await used(running))["connector:shop"] == 2


async def test_an_erasure_covers_tasks_and_a_tokens_bundle_state(project, connectors, desk, stores, stack, tmp_path):  # noqa: F811
    running = other = await stack.enter_async_context(project(connectors, **stores).run())
    if stores:
        (second := tmp_path / "second").mkdir()
        write_config(second, connectors, **stores)
        other = await stack.enter_async_context(Project(second).run())
    tokens = [await running.token(name) for name in ("ann", "bob")]
    ann, bob = [Plain(other, token) for token in tokens]
    wires = [await other.wire(token=token) for token in tokens]
    assert [await count(wire) for wire in wires] == [1, 1]
    await ann.task("desk__add", {"a": 1, "b": 2})
    await ann.task("desk__slow", wait=False)
    await desk.began.wait()
    kept = await bob.task("desk__add", {"a": 1, "b": 3})
    bob.headers["traceparent"] = f"00-{'a' * 32}-{'b' * 16}-01"
    await bob.task("desk__add", {"a": 1, "b": 4})
    files = [other.folder / ".swarmgate" / name for name in ("bundle-states.db", *([] if stores else ["tasks.db"]))]
    before = {value for file in files for value in rows(file)}

    await running.perform("audit/erase", token="ann")
    await running.perform("audit/erase", trace="a" * 32)
    desk.go.set()

    async def is_gone():
        return (await ann.result("ListTasks"))["totalSize"] == 0

    await eventually(is_gone)
    assert [said(each) for each in (await bob.result("ListTasks", includeArtifacts=True))["tasks"]] == [said(kept)]
    assert [await count(wire, "b__peek") for wire in wires] == [0, 1]
    left = {value for file in files for value in rows(file)}
    on_disk = b"".join(each.read_bytes() for file in files for each in file.parent.glob(f"{file.name}*"))
    assert len(left) == len(files) and {value for value in before if value in on_disk} == left


def rows(file):
    with closing(sqlite3.connect(file)) as database:
        return [row[0] for row in database.execute("SELECT encrypted FROM saved")]
