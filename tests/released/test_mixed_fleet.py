"""A replica of an older release passes no call once a newer one serves its fleet."""

import asyncio
import os
import signal

import psycopg
import pytest
import redis
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from swarmgate.errors import SwarmgateError
from swarmgate.storage.records import Records, postgres
from swarmgate.storage.records.tables import REVISION
from tests.released.cable import Cable
from tests.sinks.commands import command
from tests.support.clock import eventually
from tests.support.gateway import Project, code_of, write_config
from tests.support.ports import free_port

LIMITS = {"replica_lease": "500ms", "redis_timeout": "1s"}
TOOLS = ("shop__look", "shop__pay")


@pytest.fixture
def ran():
    """The calls that reached the upstream."""
    return []


@pytest.fixture
async def replica(tmp_path, sdk_server, ran):
    """`replica(name, **settings)` gives a folder for a gateway in front of one query and one write."""
    server = MCPServer("shop")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def look() -> str:
        ran.append("look")
        return "seen"

    @server.tool()
    def pay() -> str:
        ran.append("pay")
        return "paid"

    connectors = {"shop": await sdk_server(server)}

    def make(name, **settings):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        write_config(folder, connectors, **{"limits": LIMITS} | settings)
        return Project(folder)

    return make


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def schema(url):
    return sql(url, "SELECT version_num FROM alembic_version")[0][0]


async def codes(wire):
    return [code_of(await wire.call(tool)) for tool in TOOLS]


async def refusal_to_start(project):
    with pytest.raises(SwarmgateError) as refused:
        async with project.run():
            pass
    return str(refused.value)


async def test_a_replica_of_the_first_release_passes_nothing_beside_this_one(
    first_release, new_fleet, redis_server, replica, ran, stack
):
    url = new_fleet["database"]
    cables = {store: await stack.enter_async_context(Cable(address)) for store, address in new_fleet.items()}
    by_cable = {store: cable.url for store, cable in cables.items()}
    new = replica("new", **new_fleet)
    patient = LIMITS | {"redis_timeout": "60s"}  # The pause must not also look like an outage of Redis to it.
    old = replica("old", limits=patient, **by_cable).serve(env=os.environ | first_release)
    old = await stack.enter_async_context(old)
    stack.callback(lambda: old.process.kill())
    wire = await old.wire()
    assert await codes(wire) == [None, None] and schema(url) == "0007"

    async def is_known_to(*stores):
        """The new release does not migrate, and says which stores know of the old replica."""
        said = await refusal_to_start(new)
        assert "An older release of Swarmgate still uses this fleet" in said and schema(url) == "0007"
        assert [store for store in ("Redis", "PostgreSQL") if store in said] == list(stores)

    await is_known_to("Redis", "PostgreSQL")
    cables["database"].pull()
    await is_known_to("Redis")
    cables["database"].plug()
    cables["redis"].pull()
    await is_known_to("PostgreSQL")
    cables["redis"].plug()

    async def serves():
        return await codes(wire) == [None, None]

    await eventually(serves)
    old.process.send_signal(signal.SIGSTOP)
    await is_known_to("PostgreSQL")

    # Paused past its lease and without its connections, it is known to neither store. Calls wait in its sockets.
    cables["database"].pull()
    running = await stack.enter_async_context(new.run())
    ran.clear()
    waiting = [wire.start(tool) for tool in TOOLS * 4]
    assert schema(url) == REVISION and await running.perform("halts/list") == []
    old.process.send_signal(signal.SIGCONT)
    assert all(code_of(each) for each in await asyncio.gather(*waiting))

    # Redis alone stops it, also after losing its data, and its refusals are recorded.
    await eventually(lambda: any(each.get("code") for each in new.records("shop", "call")))
    redis_server.empty()
    await eventually(lambda: redis_server.client.type("swarmgate:budget:open") == b"string")
    assert await codes(wire) == ["INTERNAL_ERROR"] * 2

    # PostgreSQL alone stops it too, and no operator can resume it.
    cables["database"].plug()

    async def is_halted():
        return await codes(wire) == ["HALTED"] * 2

    await eventually(is_halted)
    cables["redis"].pull()
    resume = await asyncio.to_thread(old.cli, "resume", "--all", env=first_release, check=False)
    assert resume.returncode and await is_halted() and ran == []

    late = replica("late", **new_fleet)
    for arguments in (["serve"], ["audit", "seal"], ["call", "shop__pay"]):
        done = await asyncio.to_thread(late.cli, *arguments, env=first_release, check=False)
        assert done.returncode and "written by a newer Swarmgate" in done.stderr
    assert await codes(await running.wire(token=wire.token)) == [None, None] and ran == ["look", "pay"]
    assert "Verified" in await command(new.folder, "audit", "verify")


async def test_a_single_gateway_of_the_first_release_serves_until_it_is_replaced(first_release, replica):
    project = replica("alone")
    async with project.serve(env=os.environ | first_release) as old:
        wire = await old.wire()
        await asyncio.to_thread(project.cli, "check")  # It migrates beside the running gateway.
        for change, code in (("halt", "HALTED"), ("resume", None), ("halt", "HALTED")):
            assert "warning" not in await old.perform(f"halts/{change}", connector="shop")
            assert await codes(wire) == [code] * 2
    async with project.run() as running:
        assert [each["name"] for each in await running.perform("halts/list")] == ["shop"]


@pytest.fixture
def older_fleet(new_fleet):
    """A fleet whose database has the schema of 0.1.0."""
    from alembic import command, config

    records = Records(postgres.engine_for(new_fleet["database"], 60), "older")
    with records.transaction(writes=True) as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "swarmgate.storage.records:migrations")
        command.upgrade(settings, "0007")
    records.close()
    return new_fleet


@pytest.mark.parametrize(
    ("own", "other"), [("", "swarmgate"), ("", "swarmgate 0008"), ("?application_name=a.b", "a.b")]
)
async def test_a_connection_of_an_older_release_holds_up_the_migration(older_fleet, replica, own, other):
    url = older_fleet["database"]
    new = replica("new", **older_fleet | {"database": url + own})
    with psycopg.connect(url, application_name=other) as older:
        assert f"process ids {older.info.backend_pid} from 127.0.0.1" in await refusal_to_start(new)
        assert schema(url) == "0007"
    with (
        psycopg.connect(url, application_name="psql"),
        psycopg.connect(url, application_name=f"{other.split()[0]} {REVISION}"),
    ):
        async with new.run():
            assert schema(url) == REVISION


async def test_the_migration_needs_redis_and_outwaits_a_killed_replica(older_fleet, redis_server, replica):
    cut_off = replica("cut-off", **older_fleet | {"redis": f"redis://127.0.0.1:{free_port()}/0"})
    assert "only Redis can tell" in await refusal_to_start(cut_off)
    new, client = replica("new", **older_fleet), redis_server.client

    def report_for(seconds):
        client.zadd(
            "swarmgate:broadcast:present", {"older": (client.time()[0] + client.time()[1] / 1e6 + seconds) * 1e6}
        )

    report_for(60)
    assert "1 replica(s) report to Redis" in await refusal_to_start(new)
    assert schema(older_fleet["database"]) == "0007"
    report_for(0.5)
    async with new.run():
        assert schema(older_fleet["database"]) == REVISION


async def test_what_the_first_release_reads_is_shut_and_its_state_is_kept(older_fleet, redis_server, replica):
    url, client = older_fleet["database"], redis_server.client
    sql(url, "INSERT INTO halts VALUES ('connector:other', 'From before', 'cli', 1)")
    client.zadd("swarmgate:budget:open", {"connector:shop": (client.time()[0] + 600) * 10**6})
    async with replica("new", **older_fleet).run() as running:
        assert [each["reason"] for each in await running.perform("halts/list")] == ["From before"]
        assert await codes(await running.wire()) == ["BUDGET_EXCEEDED"] * 2
    assert sql(url, "SELECT halts.target, halts.time FROM halts") == [("all", 0)]
    with pytest.raises(psycopg.Error, match="cannot delete from view"):
        sql(url, "DELETE FROM halts")
    for asked in (("ZSCORE", "swarmgate:budget:open", "total"), ("HMGET", "swarmgate:audit:sealer", "holder")):
        with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
            client.execute_command(*asked)


async def test_a_replica_sends_nothing_once_a_later_release_has_migrated(fleet, replica, ran):
    async with replica("a", **fleet).run() as running:
        wire = await running.wire()
        assert await codes(wire) == [None, None]
        sql(fleet["database"], "UPDATE alembic_version SET version_num = '9999'")

        async def is_unready():
            async with running.http.get(f"{running.url}/readyz") as response:
                return response.status == 503

        await eventually(is_unready)
        assert await codes(wire) == ["AUDIT_UNAVAILABLE"] * 2 and ran == ["look", "pay"]
    assert "written by a newer Swarmgate" in await refusal_to_start(replica("b", **fleet))
