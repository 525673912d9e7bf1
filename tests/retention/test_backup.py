import asyncio
import base64
import gzip
import json
import sqlite3
from contextlib import closing

import aiohttp
import pytest

from tests.sinks.commands import command, refused
from tests.support.clock import eventually
from tests.support.gateway import Project, code_of, text_of, write_config


def elsewhere(tmp_path, connectors, name="new", **settings):
    (folder := tmp_path / name).mkdir()
    write_config(folder, connectors, **settings)
    return folder


@pytest.mark.parametrize(("source", "target"), [("sqlite", "sqlite"), ("postgres", "postgres"), ("postgres", "sqlite")])
async def test_a_backup_taken_under_load_restores_to_a_working_gateway(
    project, shop, tmp_path, fleet, postgres_server, redis_server, source, target
):
    file, settings = tmp_path / "it's a copy?.db", {"budget": {"requests": 10**6}}
    async with project(shop, **settings, **(fleet if source == "postgres" else {})).run() as running:
        wire, gone = await running.wire(), await running.token("gone")
        await running.perform("tokens/revoke", name="gone")
        await running.perform("secrets/set", name="key", value="a value from the vault")
        await wire.call("shop__look", {"item": "before"})

        async def is_stored():
            return "shop 1" in await command(tmp_path, "audit", "verify")

        await eventually(is_stored)
        backing_up = asyncio.ensure_future(command(tmp_path, "backup", file))
        while not backing_up.done():
            assert code_of(await wire.call("shop__look", {"item": "during"})) is None
        await backing_up
        assert "overwrites nothing" in await refused(tmp_path, "backup", file)
        assert "in use by the gateway" in await refused(tmp_path, "restore", file)
    assert file.stat().st_mode & 0o077 == 0 and not list(tmp_path.glob(".draft*")) and not list(tmp_path.glob("*-wal"))
    assert ("is not empty" if source == "postgres" else "overwrites nothing") in await refused(
        tmp_path, "restore", file
    )

    with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as database:
        assert database.execute("SELECT count(*) FROM report_cursor").fetchone() == (1,)  # which a migration fills

    redis_server.empty()
    stores = fleet | {"database": postgres_server.new_database()} if target == "postgres" else {}
    folder, copy = elsewhere(tmp_path, shop, **stores), file.read_bytes()
    assert "Restored" in await command(folder, "restore", file)
    await command(folder, "resume", "--all")
    async with Project(folder).run() as running:
        result = await (await running.wire(token=wire.token)).call("shop__look", {"item": "a value from the vault"})
        assert code_of(result) == "HALTED", text_of(result)  # the token works, and the vault knows its secret
        assert (await running.perform("tokens/recognise", secret=gone))["active"] is False
    listed = json.loads(await command(folder, "audit", "list", "--json", "-n0"))
    assert [each["event"] for each in listed].count("records.restore") == 1
    assert {"item": "before"} in [each.get("arguments") for each in listed]
    assert f"Verified {len(listed):,} records" in await command(folder, "audit", "verify")
    assert file.read_bytes() == copy


async def test_what_is_not_a_sound_backup_of_this_key_restores_nothing(project, tmp_path, monkeypatch):
    project({})
    assert "no records" in await refused(tmp_path, "backup", tmp_path / "good.db")
    await command(tmp_path, "token", "create", "one")
    assert "No such file" in await refused(tmp_path, "backup", tmp_path / "nowhere/good.db")
    await command(tmp_path, "backup", good := tmp_path / "good.db")
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE other (a)")
    (newer := tmp_path / "newer.db").write_bytes(data := good.read_bytes())
    with closing(sqlite3.connect(newer)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    folder, bad = elsewhere(tmp_path, {}), tmp_path / "bad.db"
    for content, words in (
        (gzip.compress(data), "not a backup"),
        (b"", "not a backup"),
        (data[: len(data) // 2], "damaged or cut short"),
        (data[:-4096] + b"\xff" * 4096, "damaged or cut short"),
        (other.read_bytes(), "not a backup of Swarmgate"),
        (newer.read_bytes(), "newer Swarmgate"),
    ):
        bad.write_bytes(content)
        assert words in await refused(folder, "restore", bad)
    assert "No such file" in await refused(folder, "restore", tmp_path / "missing.db")
    with monkeypatch.context() as patch:
        patch.setenv("SWARMGATE_MASTER_KEY", base64.b64encode(bytes(32)).decode())
        assert "another master key" in await refused(folder, "restore", good)
    await command(folder, "restore", good)
    assert [each["name"] for each in json.loads(await command(folder, "token", "list", "--json"))] == ["one"]


@pytest.mark.parametrize("target", ["one gateway", "a fleet"])
async def test_a_restored_gateway_is_halted_and_says_why_until_the_operator_resumes_it(
    project, shop, tmp_path, request, target
):
    async with project(shop).run() as running:
        kept, leaked = await running.token(), await running.token("leaked")
        admin = await running.token("x", is_admin=True)
        await command(tmp_path, "backup", file := tmp_path / "backup.db")
        for name in ("leaked", "x"):
            await running.perform("tokens/revoke", name=name)
    folder = elsewhere(tmp_path, shop, **(request.getfixturevalue("new_fleet") if target == "a fleet" else {}))
    told = [await command(folder, "restore", file), await command(folder, "halt", "--list")]

    async with Project(folder).serve() as running:

        async def look(token):
            return await (await running.wire(token=token)).call("shop__look", {"item": "a"})

        refusal = await look(leaked)
        assert code_of(refusal) == "HALTED" and "restored from a backup" in text_of(refusal)
        assert "swarmgate halt --list" in text_of(refusal)

        await running.perform("halts/halt", everything=True, reason="This must not replace the restore's halt.")
        bearer, resume = {"authorization": f"Bearer {admin}"}, f"{running.url}/api/halts/resume"
        async with running.http.post(resume, json={"everything": True}, headers=bearer) as response:
            assert response.status != 200
            told.append(await response.text())
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
            await browser.post(f"{running.url}/console/sign-in", json={"credential": admin})
            told.append(await (await browser.get(f"{running.url}/console/")).text())
            assert "may have been revoked" in await (await browser.get(f"{running.url}/console/audit.jsonl")).text()
        for text in (*told, running.log.read_text()):
            assert "revoked tokens work again" in text and "swarmgate resume --all" in text

        await command(folder, "token", "revoke", "leaked")
        await command(folder, "resume", "--all")
        assert code_of(await look(kept)) is None
        assert (await running.perform("tokens/recognise", secret=leaked))["active"] is False


async def test_a_halt_on_everything_in_the_backup_keeps_its_reason(project, tmp_path):
    project({})
    await command(tmp_path, "halt", "--all", "--reason", "Under attack")
    folder = tmp_path
    for name in ("once", "twice"):
        await command(folder, "backup", file := folder / "backup.db")
        await command(folder := elsewhere(tmp_path, {}, name), "restore", file)
        listed = await command(folder, "halt", "--list")
        assert listed.count("restored from a backup") == 1 and "Under attack" in listed
