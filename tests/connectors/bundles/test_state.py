"""Whose state a call sees, and how long it lasts."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.connectors.bundles.scripts import fusion_script, own_script
from tests.support.gateway import code_of, text_of


async def count(wire, tool="b__count"):
    return json.loads(text_of(await wire.call(tool)))["n"]


async def hibernate(gateway):
    await gateway.clock.skip(301)
    await gateway.sweep()
    assert not len(gateway.gateway.context.isolates)


@pytest.mark.parametrize(
    ("script", "sharing", "first", "woken"),
    [
        (own_script(), None, [1, 2, 3], [3, 3, 3]),
        (fusion_script(), "token", [1, 2, 1], [2, 2, 1]),
        (own_script(), "agent", [1, 1, 1], [1, 1, 1]),
    ],
    ids=["shared", "token", "agent"],
)
async def test_each_share_has_its_own_state_and_wakes_with_it(run, script, sharing, first, woken):
    gateway = await run(script, sharing=sharing)
    token = await gateway.token()
    agents = [await gateway.wire(token=token, label=label) for label in "ab"] + [await gateway.wire(label="a")]
    assert [await count(each) for each in agents] == first
    await hibernate(gateway)
    assert [await count(each, "b__peek") for each in agents] == woken


async def test_the_isolate_of_a_session_ends_with_it(run):
    gateway = await run(own_script(), sharing="agent")
    async with gateway.client("legacy") as client:
        await client.call_tool("b__count", {})
        assert len(gateway.gateway.context.isolates) == 1
    assert not len(gateway.gateway.context.isolates)


async def test_a_state_past_the_limit_is_refused_and_the_last_one_kept(run, script):
    gateway = await run(script, {"limits": {"isolate_state": "1KB"}})
    wire = await gateway.wire()
    await count(wire)
    result = await wire.call("b__hoard", {"size": 2000})
    assert result["isError"]
    assert "limits.isolate_state" in text_of(result)
    assert await count(wire) == 2


async def test_a_token_with_many_states_pushes_out_only_its_own(run, caplog):
    gateway = await run(own_script(), {"limits": {"bundle_states": "10KB"}}, sharing="agent")
    modest, token = await gateway.wire(), await gateway.token()
    greedy = [await gateway.wire(token=token, label=label) for label in "abc"]
    await count(modest)
    for wire in greedy:
        await count(wire)
        await wire.call("b__hoard", {"size": 3000})
    assert [await count(each, "b__peek") for each in (modest, greedy[2], greedy[0])] == [1, 1, 0]
    assert "limits.bundle_states" in caplog.text


async def test_a_state_outlasts_a_restart_encrypted_unless_it_was_dropped(project, tmp_path):
    (tmp_path / "b.js").write_text(own_script())
    file, bundle = tmp_path / ".swarmgate/bundle-states.db", {"bundle": "b.js", "sharing": "token"}
    folder = project({"b": bundle}, limits={"bundle_states": "6KB"})
    async with folder.run() as running:
        tokens = [await running.token(name) for name in ("crowded", "kept")]
        crowded, kept = [await running.wire(token=each) for each in tokens]
        assert await count(crowded, "b__peek") == 0 and not file.exists()
        for wire in (crowded, kept):
            await count(wire)
            await wire.call("b__hoard", {"size": 3000})
    assert b"xxxxxxxx" not in file.read_bytes()
    async with project({"b": bundle}).run() as running:
        assert [await count(await running.wire(token=each), "b__peek") for each in tokens] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["restart", "revocation", "removal", "removal while stopped", "other sharing"])
async def test_a_saved_state_is_dropped_though_its_bundle_has_not_been_called_again(project, tmp_path, cli, cause):
    (tmp_path / "b.js").write_text(own_script())
    file, connectors = tmp_path / ".swarmgate/bundle-states.db", {"b": {"bundle": "b.js", "sharing": "token"}}
    folder = project(connectors)
    async with folder.run() as running:
        await count(await running.wire(token=await running.token("ann")))
    if cause == "revocation":
        assert (await cli("token", "revoke", "ann")).exit_code == 0
    elif cause == "removal while stopped":
        project({})
        assert (await cli("halt", "--list")).exit_code == 0
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("SELECT count(*) FROM saved").fetchone() == (cause != "revocation",)
    async with folder.run() as running:
        if cause == "restart":
            await running.perform("config/reload", restart=["b"])
        elif cause in ("removal", "other sharing"):
            project({} if cause == "removal" else {"b": {"bundle": "b.js"}})
            await running.perform("config/reload")
            project(connectors)
            await running.perform("config/reload")
        await running.sweep()
        assert not file.exists()


async def test_a_call_is_refused_while_the_states_cannot_be_read(run, tmp_path):
    gateway = await run(own_script())
    (file := tmp_path / ".swarmgate/bundle-states.db").write_bytes(b"not a database" * 100)
    wire = await gateway.wire()
    assert "bundle-states.db" in text_of(await wire.call("b__count"))
    file.unlink()
    assert await count(wire) == 1


async def test_a_write_whose_change_is_not_on_disk_is_not_answered_as_a_success(run, tmp_path):
    wire = await (await run(own_script())).wire()
    assert await count(wire, "b__peek") == 0
    (file := tmp_path / ".swarmgate/bundle-states.db").mkdir()
    result = await wire.call("b__count")
    assert code_of(result) == "OUTCOME_UNKNOWN" and "bundle-states.db" in text_of(result)
    assert code_of(await wire.call("b__count")) == "INTERNAL_ERROR"
    file.rmdir()
    assert await count(wire) == 2


async def test_the_time_for_an_isolate_to_boot_follows_a_reload(run, project):
    gateway = await run(own_script(), {"limits": {"isolate_boot": "10s"}})
    before = (connector := gateway.backends["b"].connector).extra_time
    project({"b": {"bundle": "b.js"}}, limits={"isolate_boot": "70s"})
    await gateway.perform("config/reload")
    assert gateway.backends["b"].connector is connector and connector.extra_time == before + 60
