import json

from swarmgate.guards.flow.guard import FlowGuard
from swarmgate.guards.flow.store import Holder
from tests.guards.flow.conftest import ASK, LIMITS
from tests.support.gateway import code_of


async def test_a_restore_gives_every_token_both_tags_until_a_reset(project, office, cli, tmp_path):
    folder = project(office.connectors, limits=LIMITS)
    async with folder.run() as running:
        token = await running.token("ada")
    await cli("backup", tmp_path / "backup.db")
    (tmp_path / ".swarmgate").rename(tmp_path / "lost")
    assert "both flow tags" in (await cli("restore", tmp_path / "backup.db")).output
    async with folder.run() as running:
        await running.perform("halts/resume", everything=True)
        assert code_of(await (await running.wire(token=token)).call("mail__send")) == ASK
    assert "a restore from a backup" in (await cli("flow", "list")).output
    assert "Ended 2 tags." in (await cli("flow", "reset", "--token", "ada")).output
    assert "ada" not in [each["token_name"] for each in json.loads((await cli("flow", "list", "--json")).stdout)]


async def test_a_restore_tags_a_signed_in_caller_that_the_backup_lacks_once(project, office, cli, tmp_path):
    folder, caller = project(office.connectors, limits=LIMITS), Holder("u_" + "a" * 24)
    async with folder.run():
        pass
    await cli("backup", tmp_path / "backup.db")
    (tmp_path / ".swarmgate").rename(tmp_path / "lost")
    await cli("restore", tmp_path / "backup.db")
    async with folder.run() as running:
        store = running.gateway.guards[FlowGuard].store
        assert (await store.held(caller)).keys() == {"private", "untrusted"}
        assert await store.reset(caller.token) == 2
    async with folder.run() as running:
        store = running.gateway.guards[FlowGuard].store
        assert await store.held(caller) == {}
        assert all(each["tags"].keys() == {"private", "untrusted"} for each in await running.perform("flow/list"))
        await running.perform("flow/reset", everything=True)
        assert await store.held(Holder("u_" + "b" * 24)) == {}


async def test_check_names_the_tokens_that_can_reach_all_three_tags(start, office, cli):
    office.connectors["desk"] |= {"tools": {}, "flow": ["private"]}
    running = await start(office.connectors, flow={"then": "log"})
    await running.token("ada")
    await running.token("bo", allow=["crm__read", "web__read", "mail__send"])
    await running.token("narrow", allow=["crm__*", "mail__*"])
    await running.token("gone")
    await running.perform("tokens/revoke", name="gone")
    warnings = {
        each["name"]: each["warnings"] for each in json.loads((await cli("check", "--json")).stdout)["connectors"]
    }
    assert any("send through it: ada, bo; such a call is only logged" in each for each in warnings["mail"])
    assert any('add tools: {"*": {flow: [private]}}' in each for each in warnings["desk"])
    assert not any("flow" in each for each in warnings["crm"])
