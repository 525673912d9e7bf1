"""An operation on one replica holds on all by the time that it returns."""

import asyncio
import json

from yarl import URL

from swarmgate.guards.lockfile.file import FILE_NAME, write_lock
from tests.auth.conftest import refusal
from tests.fleet.conftest import DECOY, one_fleet
from tests.reload.deploy.conftest import deploy, saying
from tests.sinks.commands import command
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

pytestmark = one_fleet


async def said(fleet, token, tool, **arguments):
    return [text_of(each) for each in await fleet.everywhere(token, tool, arguments)]


async def test_a_revocation_cuts_calls_and_streams_on_other_replicas(fleet):
    first, second, third = fleet.replicas
    made = await first.perform("tokens/create", name="short-lived")
    assert "warning" not in made and await fleet.codes(made["secret"]) == [None] * 3
    wire = await second.wire("legacy", made["secret"])
    call = third.seeing(wire).start("up__read", {"hold": True})
    await fleet.up.reached(4)
    async with wire.http.get(wire.url, headers=wire.headers) as stream:
        await first.perform("tokens/revoke", name="short-lived")
        assert await fleet.codes(made["secret"]) == [401] * 3
        await asyncio.wait_for(stream.read(), 10)
    assert code_of(await call) == "FORBIDDEN"


async def test_a_tokens_new_rules_hold_everywhere(fleet):
    name, token = await fleet.named()
    await fleet.perform("tokens/rules", name=name, deny=["up__*"])
    assert await fleet.codes(token) == ["FORBIDDEN"] * 3
    await fleet.perform("tokens/rules", name=name)
    assert await fleet.codes(token) == [None] * 3


async def test_a_name_asked_of_every_replica_at_once_is_given_once(fleet):
    await asyncio.gather(
        *(each.perform("tokens/create", name="contested") for each in fleet.replicas), return_exceptions=True
    )
    assert [each["name"] for each in await fleet.perform("tokens/list")].count("contested") == 1
    assert "exists" in await refusal(fleet, "tokens/create", name="contested")


async def test_a_halt_and_a_trap_hold_everywhere_until_one_resume(fleet):
    name, token = await fleet.named()
    await fleet.perform("halts/halt", connector="up")
    assert await fleet.codes(token) == ["HALTED"] * 3
    await fleet.perform("halts/resume", connector="up")
    assert await fleet.codes(token) == [None] * 3
    await (await fleet.wire(token=token)).call(DECOY)
    assert await fleet.codes(token) == ["HALTED"] * 3
    await fleet.perform("halts/resume", token=name)
    assert await fleet.codes(token) == [None] * 3


async def test_a_command_with_a_folder_of_its_own_reaches_the_replicas(fleet, project):
    name, token = await fleet.named()
    said = await command(project({}, **fleet.settings).folder, "token", "revoke", name)
    assert "Warning" not in said and await fleet.codes(token) == [401] * 3
    assert "warning" not in await fleet.perform("tokens/create", name="after-the-command")


async def test_a_caller_who_signs_in_everywhere_at_once_is_one_caller(fleet):
    jwt = fleet.provider.jwt(preferred_username="roaming")
    wires = [await each.wire(token=jwt) for each in fleet.replicas]
    assert [code_of(each) for each in await asyncio.gather(*(each.call("up__read") for each in wires))] == [None] * 3
    await fleet.perform("tokens/revoke", name="oidc:roaming")
    assert await fleet.codes(jwt) == [401] * 3


async def test_a_secret_is_used_and_masked_everywhere(fleet):
    token = await fleet.token()
    for value in ("the first value", "the second value"):
        await fleet.perform("secrets/set", name="key", value=value)
        await fleet.perform("secrets/rotate")
        fleet.up.requests.clear()
        assert await fleet.codes(token, "keyed__read") == [None] * 3
        assert {sent.headers["x-key"] for sent, got in fleet.up.requests if got.get("method") == "tools/call"} == {
            value
        }
    fleet.up.answer = lambda request: {"result": {"content": [{"type": "text", "text": value}]}}
    try:
        assert await said(fleet, token, "up__read") == ["[REDACTED:secret]"] * 3
    finally:
        fleet.up.answer = None
    await fleet.perform("secrets/delete", name="key")
    assert await fleet.codes(token, "keyed__read") == ["UPSTREAM_UNAVAILABLE"] * 3


async def test_the_fleet_spends_a_refresh_token_once(fleet):
    begun = await fleet.perform("login/begin", connector="paid", redirect_uri="http://127.0.0.1/callback")
    async with fleet.http.get(begun["url"], allow_redirects=False) as response:
        answer = dict(URL(response.headers["location"]).query)
    await fleet.perform("login/finish", connector="paid", ticket=begun["ticket"], answer=answer)
    wire, provider = await fleet.wire(), fleet.provider
    assert await said(fleet, wire.token, "paid__echo") == ["hello"] * 3
    provider.access_tokens.clear()
    provider.answering.clear()
    refused = len(fleet.paid.got) + 12
    calls = asyncio.gather(*(wire.call("paid__echo") for _ in range(12)))
    await eventually(lambda: len(fleet.paid.got) >= refused and provider.asked["refresh_token"])
    provider.answering.set()
    assert [text_of(each) for each in await calls] == ["hello"] * 12
    assert provider.asked["refresh_token"] == 1


async def test_a_deploy_and_its_end_reach_every_replica(fleet):
    token = await fleet.token()
    for word in ("one", "two"):
        assert "warning" not in await deploy(fleet, "b", saying(word))
        assert await said(fleet, token, "b__say") == [word] * 3
    await fleet.perform("bundles/undeploy", name="b")
    for each in fleet.replicas:
        assert "b__say" not in await (await each.wire(token=token)).tools()


async def test_a_reload_reaches_every_replica_and_names_one_that_differs(fleet):
    token, (first, _, third) = await fleet.token(), fleet.replicas
    try:
        for each in fleet.replicas:
            each.configure(fleet.connectors | {"new": fleet.up.config}, **fleet.settings)
        assert "warning" not in await first.perform("config/reload")
        assert await fleet.codes(token, "new__read") == [None] * 3
        first.configure(fleet.connectors, **fleet.settings)
        (third.folder / "swarmgate.yaml").write_text("conectors: {}")
        error = await refusal(first, "config/reload")
        assert "Another replica" in error and "conectors" in error and "Nothing was reloaded" in error
        assert await fleet.codes(token, "new__read") == [None] * 3
        third.configure(fleet.connectors, **fleet.settings)
        assert "found different files" in (await first.perform("config/reload"))["warning"]
    finally:
        for each in fleet.replicas:
            each.configure(fleet.connectors, **fleet.settings)
        await first.perform("config/reload")


async def test_a_lockfile_is_loaded_everywhere(fleet):
    token = await fleet.token()
    try:
        for each in fleet.replicas:
            write_lock(each.folder / FILE_NAME, {})
        (lockfile := fleet.replicas[2].folder / FILE_NAME).write_text("{")
        assert "Another replica" in await refusal(fleet.replicas[0], "lock/load")
        lockfile.unlink()
        write_lock(lockfile, {})
        assert await fleet.codes(token) == [None] * 3
        assert "warning" not in await fleet.perform("lock/load")
        assert await fleet.codes(token) == ["CONTRACT_CHANGED"] * 3
    finally:
        for each in fleet.replicas:
            (each.folder / FILE_NAME).unlink()
        await fleet.perform("lock/load")


async def test_an_override_holds_everywhere(fleet):
    token, path = await fleet.token(), ["connectors", "up", "tools", "debug", "hidden"]

    async def listed():
        return ["up__debug" in await (await each.wire(token=token)).tools() for each in fleet.replicas]

    await fleet.perform("overrides/set", changes=[{"path": path, "value": True}])
    assert await listed() == [False] * 3
    await fleet.perform("overrides/revert", path=path)
    assert await listed() == [True] * 3


async def test_an_erased_name_is_gone_from_every_replica(fleet):
    await fleet.token("to-be-erased", owner="owner-to-be-erased")
    await fleet.perform("halts/halt", token="to-be-erased", reason="owner-to-be-erased has left")
    await fleet.perform("audit/erase", owner="owner-to-be-erased", rewrite=False)
    for each in fleet.replicas:
        assert "to-be-erased" not in json.dumps([await each.perform("tokens/list"), await each.perform("halts/list")])
