import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import insert, select

from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.scopes import Scopes
from swarmgate.clock import Clock
from swarmgate.errors import SwarmgateError
from swarmgate.guards.shared_state.immutable_keys import ImmutableKeys
from swarmgate.installation import open_installation
from swarmgate.storage.records import Records, RecordsError, snapshot_of
from swarmgate.storage.records.tables import metadata, settings, vault_keys
from tests.support.replicas import Replicas
from tests.support.stores import PASSWORD


def setting(name):
    return lambda connection: connection.execute(insert(settings).values(name=name, value=""))


def test_replicas_that_start_together_get_one_schema_and_one_vault_key(tmp_path, new_fleet):
    configs = [Replicas(tmp_path, new_fleet, None).config(name) for name in "abcd"]

    async def start(config):
        async with open_installation(config, MasterKey.load(), Clock()):
            pass

    with ThreadPoolExecutor(len(configs)) as pool:
        list(pool.map(lambda config: asyncio.run(start(config)), configs))
    with snapshot_of(configs[0]) as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        assert len(connection.execute(select(vault_keys)).all()) == 1


async def test_checking_and_then_inserting_holds_across_replicas(replicas):
    both = [await replicas.start(name) for name in "ab"]
    for n in range(10):
        asked = await asyncio.gather(*(each.approvals.ask("t", "", "pay", {"n": n}, 60, 99) for each in both))
        assert sorted(new for _, new in asked) == [False, True] and asked[0][0].id == asked[1][0].id
        taken = await asyncio.gather(
            *(ImmutableKeys(each.records, each.clock).mark_written([(str(n),)], "c") for each in both)
        )
        assert taken.count(None) == 1


async def test_a_replica_paused_in_a_write_loses_it_and_holds_up_nobody(replicas):
    paused, other = [await replicas.start(name, database_timeout="2s") for name in "ab"]
    inside, go_on = threading.Event(), threading.Event()

    def pause(connection):
        setting("stale")(connection)
        inside.set()
        go_on.wait(30)

    stale = asyncio.ensure_future(paused.records.write(pause))
    await asyncio.to_thread(inside.wait, 30)
    await other.records.write(setting("fresh"))
    go_on.set()
    with pytest.raises(RecordsError):
        await stale
    names = await paused.records.read(lambda connection: set(connection.scalars(select(settings.c.name))))
    assert names & {"stale", "fresh"} == {"fresh"}


async def test_a_frozen_database_fails_a_whole_queue_after_one_wait(replicas, postgres_server):
    with closing(Records.of(replicas.config())) as patient:  # migrating takes too long for the short limit below
        patient.migrate()
    with closing(Records.of(replicas.config(database_timeout="1s"))) as records:
        await records.write(setting("before"))
        postgres_server.pause()
        try:
            async with asyncio.timeout(30):  # a wait for each would take minutes
                work = [run(setting(str(n))) for n in range(100) for run in (records.write, records.read)]
                failures = await asyncio.gather(*work, return_exceptions=True)
        finally:
            postgres_server.resume()
        assert all(isinstance(each, RecordsError) and PASSWORD not in str(each) for each in failures)
        await records.write(setting("back"))


async def test_any_text_can_be_stored_and_looked_for(tmp_path, stores, stack):
    replicas = Replicas(tmp_path, stores, stack)
    first, text, spelled = await replicas.start(), "a\0b\ud800 %s ? ';é😀", r"a\u0000b\ud800 %s ? ';é😀"
    first.halts.halt("all", text, "cli")
    await first.halts.save()
    await first.tokens.create(text, text, Scopes(allow=(text,)), None)
    await first.approvals.ask("t", text, "pay", {}, 60, 9)
    assert await first.approvals.state(text) == (None, "")
    await replicas.stop(first)
    again = await replicas.start()
    [token], [approval] = again.tokens.all(), await again.approvals.open()
    assert (again.halts.in_force["all"].reason, token.owner, approval.agent) == (spelled,) * 3
    assert token.scopes.allow == (text,)


async def test_a_database_that_cannot_be_used_is_named_without_its_password(replicas, postgres_server):
    server, name = postgres_server.url.rpartition("/")[0], f"latin_{os.getpid()}"
    with psycopg.connect(postgres_server.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
    for url, cause in {
        f"{server}/{name}": "its encoding is LATIN1",
        f"{server}/absent": '"absent" does not exist',
        postgres_server.url.replace(PASSWORD, f"{PASSWORD}x"): "password authentication failed",
        postgres_server.url.replace(PASSWORD, f"{PASSWORD}%zz"): "a % that is not %25",
    }.items():
        replicas.settings["database"] = url
        with pytest.raises(SwarmgateError, match=cause) as failure:
            await replicas.start()
        assert PASSWORD not in str(failure.value)
