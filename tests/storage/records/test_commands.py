"""A fleet as its users meet it: through the wire and the command line."""

import asyncio
import json
import sys

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from swarmgate.cli import app
from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from swarmgate.storage.records import snapshot_of
from swarmgate.storage.records.tables import metadata
from tests.audit.conftest import shop  # noqa: F401
from tests.support.gateway import code_of, text_of
from tests.support.replicas import verified_payloads

CHILD = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("notes")
server.tool(name="add")(lambda: "")
server.run()
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args, input=None, status=0):
        result = CliRunner().invoke(app, list(map(str, args)), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return run


def test_acts_and_audit_commands_work_with_no_replica_running(new_fleet, project, cli, tmp_path):
    project({}, **new_fleet)
    with pytest.raises(SwarmgateError, match="There are no records in postgresql://127"):
        cli("audit", "list")
    cli("token", "create", "bot")
    cli("secret", "set", "key", input="a long enough value")
    cli("halt", "--all")
    project({}, **new_fleet, data_dir="elsewhere")
    cli("resume", "--all")
    cli("token", "revoke", "bot")
    listed = json.loads(cli("audit", "list", "--json", "--connector", "gateway", "--token", "cli"))
    assert [each["event"] for each in listed] == ["token.revoke", "resume", "halt", "secret.set", "token.create"]
    assert "token.revoke" in cli("audit", "list", "-n", "1")
    cli("audit", "checkpoint", "-o", "checkpoint")
    cli("audit", "export", "-o", "export")
    assert "Verified 5 records" in cli("audit", "verify", "--checkpoint", "checkpoint")
    assert "Verified 5 records" in cli("audit", "verify", "export", "--key", cli("audit", "key"))
    assert not list(tmp_path.glob("*/records.db"))


async def test_calls_go_on_while_either_store_is_down(fleet, shop, start, redis_server, postgres_server):  # noqa: F811
    budget = {"per_token": {"requests": 4}}
    running = await start(shop.connectors, **fleet, budget=budget, limits={"replica_lease": "2s"})
    looping = await running.wire()
    wire, installation = await running.wire(), running.gateway.installation
    postgres_server.stop()
    assert text_of(await wire.call("shop__put", {"item": "a"})) == "put a"
    assert (await running.http.get(f"{running.url}/readyz")).status == 200
    assert [code_of(await looping.call("shop__look", {"item": "a"})) for _ in range(5)][-1] == "BUDGET_EXCEEDED"

    async def lose_redis(item):
        redis_server.kill()

    shop.during = lose_redis
    assert text_of(await wire.call("shop__put", {"item": "b"})) == "put b"
    assert text_of(await wire.call("shop__look", {"item": "c"})) == "found c"
    assert code_of(await wire.call("shop__put", {"item": "d"})) == "AUDIT_UNAVAILABLE" and shop.puts == ["a", "b"]
    await asyncio.gather(asyncio.to_thread(redis_server.start), asyncio.to_thread(postgres_server.start))
    await asyncio.wait_for(installation.member.sealed(), 30)
    payloads = verified_payloads(installation.config)
    assert [each["event"] for each in payloads].count("breaker.open") == 1
    found = [each for each in payloads if each["chain"] == "shop" and each["token"] == payloads[-1]["token"]]
    assert [each["event"] for each in found] == ["intent", "call", "intent", "call", "call", "call"]
    assert [each.get("code") for each in found if each["event"] == "call"] == [None, None, None, "AUDIT_UNAVAILABLE"]


def test_check_says_what_a_fleet_puts_at_risk(fleet, project, cli, redis_server):
    project({"notes": {"command": sys.executable, "args": ["-c", CHILD]}}, **fleet)
    redis_server.client.config_set("appendfsync", "everysec", "maxmemory", "300MB")
    try:
        said = cli("check")
    finally:
        redis_server.client.config_set("appendfsync", "always", "maxmemory", 0)
    assert "fleet: warning: Redis is not durable: appendfsync is everysec" in said
    assert (
        "each replica runs a copy of its own" in said and "twice limits.audit_backlog" in said and "3 warnings" in said
    )
    project({}, **fleet)
    assert "0 errors, 0 warnings" in cli("check")
    redis_server.kill()
    assert "is unavailable" in json.loads(cli("check", "--json", status=1))["errors"][0]


def everything(folder):
    with snapshot_of(load_config(folder / "swarmgate.yaml")) as connection:
        return {name: connection.execute(select(table)).all() for name, table in metadata.tables.items()}


async def test_a_move_keeps_every_row_and_the_chains_go_on(new_fleet, shop, project, cli, tmp_path):  # noqa: F811
    async with project(shop.connectors, audit={"bodies": "all"}).run() as running:
        wire = await running.wire()
        await running.perform("secrets/set", name="key", value="a long enough value")
        await running.gateway.installation.approvals.ask("t", "", "pay", {"to": "é"}, 600, 9)
        await asyncio.gather(*(wire.call("shop__put", {"item": f"\0'{n}"}) for n in range(40)))
        project(shop.connectors, **new_fleet)
        with pytest.raises(SwarmgateError, match="is in use by"):
            await asyncio.to_thread(cli, "move")
    project({})
    before = everything(tmp_path)
    await asyncio.to_thread(cli, "audit", "checkpoint", "-o", "checkpoint")
    moved = project(shop.connectors, **new_fleet)
    with pytest.raises(SwarmgateError, match="run: swarmgate move"):
        await asyncio.to_thread(cli, "token", "list")
    assert "tokens 1" in await asyncio.to_thread(cli, "move")
    after = everything(tmp_path)
    assert not [row for name, rows in before.items() for row in rows if row not in after[name]]
    async with moved.run() as running:
        assert running.gateway.vault.get("key") == "a long enough value"
        assert text_of(await (await running.wire(token=wire.token)).call("shop__look", {"item": "x"})) == "found x"
    assert "shop 81" in await asyncio.to_thread(cli, "audit", "verify", "--checkpoint", "checkpoint")
    assert len(moved.records(event="records.move")) == 1


def test_a_move_is_refused_unless_it_has_records_and_an_empty_database(fleet, project, cli, tmp_path):
    project({}, **fleet, data_dir="other")
    cli("token", "create", "theirs")
    with pytest.raises(SwarmgateError, match="There are no records to move"):
        cli("move")
    theirs = everything(tmp_path)
    project({})
    cli("token", "create", "ours")
    with pytest.raises(SwarmgateError, match="Set redis and database"):
        cli("move")
    project({}, **fleet)
    with pytest.raises(SwarmgateError, match="is not empty"):
        cli("move")
    assert everything(tmp_path) == theirs
    project({})
    assert "ours" in cli("token", "list")
