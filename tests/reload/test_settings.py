import asyncio
import json
import signal
import threading

import pytest

from swarmgate.config.changes import FIXED_LIMITS, reachable
from swarmgate.config.limits import Limits
from swarmgate.config.load import load_config
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from tests.support.clock import eventually
from tests.support.gateway import Wire, code_of, text_of, write_config


async def test_rules_apply_to_the_same_child_and_spending_is_kept(start, shop, reload):
    running = await start({"shop": shop()})
    agent = await running.wire()
    before = json.loads(text_of(await agent.call("shop__get")))
    keys = {"get": {"reads": ["price"]}, "put": {"writes": ["price"]}}
    done = await reload(running, {"shop": shop(tools=keys)}, mask={"keys": ["salary"]}, budget={"requests": 3})
    assert (done["updated"], done["settings"]) == (["shop"], ["mask", "budget"])
    assert code_of(await agent.call("shop__put")) == "READ_FIRST"
    after = json.loads(text_of(await agent.call("shop__get")))
    assert (after["pid"], before["salary"]) == (before["pid"], 90000) and after["salary"].startswith("[REDACTED")
    await running.perform("config/reload")
    assert [code_of(await agent.call("shop__put")) for _ in range(2)] == [None, "BUDGET_EXCEEDED"]


async def test_limits_apply_and_what_needs_a_restart_is_named(start, shop, reload):
    running = await start({"shop": shop()})
    wanted = {"listen": "127.0.0.1:1", "data_dir": "other", "limits": {"page_size": 2, "children": 1}}
    for applied in (["limits.page_size"], []):
        done = await reload(running, {"shop": shop()}, **wanted)
        assert (done["settings"], done["needs_restart"]) == (applied, ["listen", "data_dir", "limits.children"])
    assert len((await (await running.wire()).request("tools/list"))["result"]["tools"]) == 2
    assert Limits.model_fields.keys() >= FIXED_LIMITS


def test_the_limits_that_a_fleets_stores_are_opened_with_wait_for_a_restart():
    wanted = Config(connectors={}, limits={"database_timeout": "77s", "audit_backlog": "77MB"})
    done = reachable(running := Config(connectors={}), wanted)
    assert sorted(done.needs_restart) == ["limits.audit_backlog", "limits.database_timeout"]
    assert done.config.limits.model_dump() == running.limits.model_dump()


async def test_agents_are_answered_while_the_file_is_being_read(start, monkeypatch):
    reading, answered = threading.Event(), threading.Event()

    def slowly(file):
        reading.set()
        assert answered.wait(20)
        return load_config(file)

    running = await start({})
    monkeypatch.setattr("swarmgate.reload.broadcast.load_config", slowly)
    reloading = asyncio.ensure_future(running.perform("config/reload"))
    await eventually(reading.is_set)
    assert await (await running.wire()).tools() == {}
    answered.set()
    await reloading


async def test_a_reload_leaves_the_defaults_of_other_configurations_alone(start, reload):
    await reload(await start({}), {}, limits={"page_size": 2})
    assert Config(connectors={}).limits.page_size == 1000


async def test_closing_anonymous_access_ends_its_streams(start, reload):
    running = await start({}, auth={"anonymous": True})
    agent = Wire(running, "legacy", "", None, {})
    del agent.headers["authorization"]
    await agent.initialize()
    async with running.http.get(agent.url, headers=agent.headers) as stream:
        assert stream.status == 200
        await reload(running, {})
        await asyncio.wait_for(stream.read(), 10)
    async with agent.post("tools/list") as response:
        assert response.status == 401


async def test_sign_in_can_be_turned_on(start, reload):
    running = await start({})
    oidc = {"issuer": "https://id.example", "audience": "gate", "grants": [{"allow": "*"}]}
    for settings, status in (({"auth": {"oidc": oidc}}, 200), ({}, 404)):
        await reload(running, {}, **settings)
        async with running.http.get(f"{running.url}/.well-known/oauth-protected-resource") as response:
            assert (response.status, running.gateway.reloader.callers is not None) == (status, status == 200)


def test_anonymous_access_is_judged_by_the_address_in_use():
    public, local = Config(connectors={}, listen="0.0.0.0:1"), Config(connectors={}, auth={"anonymous": True})
    with pytest.raises(SwarmgateError, match=r"only when listen.*restart to change listen"):
        reachable(public, local)


async def test_a_broken_file_changes_nothing(tmp_path, start, shop, reload):
    running = await start({"shop": shop()})
    agent = await running.wire()
    before = await agent.call("shop__get")
    for settings, cause in [({"budgte": {}}, "budgte"), ({"mask": {"keys": ["a[b"]}}, "mask"), ({}, "lock is broken")]:
        if not settings:
            (tmp_path / "swarmgate.lock").write_text("{")
        with pytest.raises(AssertionError, match=f"{cause}.*Nothing was reloaded"):
            await reload(running, {}, **settings)
        assert text_of(await agent.call("shop__get")) == text_of(before)
    assert len(running.records("gateway", "config.refused")) == 3


async def test_the_command_and_the_signal(tmp_path, cli, project, shop):
    here = project({})
    with pytest.raises(SwarmgateError, match="No gateway is running"):
        await cli("reload")
    async with here.serve() as running:
        (tmp_path / "swarmgate.yaml").write_text("connectors: [")
        running.process.send_signal(signal.SIGHUP)
        await eventually(lambda: "Nothing was reloaded" in running.log.read_text())
        write_config(tmp_path, {"shop": shop()})
        running.process.send_signal(signal.SIGHUP)
        await eventually(lambda: "Reloaded" in running.log.read_text())
        assert "shop__get" in await (await running.wire()).tools()
        write_config(tmp_path, {}, listen="127.0.0.1:1")
        said = (await cli("reload")).stdout
        assert said.splitlines()[1:] == ["Removed: shop", "Not changed until a restart: listen"]
