import asyncio
import json
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from swarmgate.errors import SwarmgateError
from swarmgate.retention import archive as archiving
from tests.audit.independent import verified_payloads
from tests.pipeline.conftest import up  # noqa: F401
from tests.sinks.checks import caught_up, failing, note, verified
from tests.sinks.commands import command, refused
from tests.sinks.receivers import QUICK
from tests.support.clock import eventually

TOMORROW = "2999-01-01"


@pytest.fixture(autouse=True)
def _in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audit(*words):
    return command(Path.cwd(), "audit", *words)


def error(*words):
    return refused(Path.cwd(), "audit", *words)


def archive(file, before=TOMORROW, *more):
    return audit("archive", "--before", before, "-o", file, *more)


async def checkpoint_lines():
    await audit("checkpoint", "-o", "checkpoint")
    return [json.loads(line) for line in Path("checkpoint").read_text().splitlines()]


def sql(statement, *values):
    with closing(sqlite3.connect(".swarmgate/records.db")) as database, database:
        return database.execute(statement, values).fetchall()


async def look(running, *items):
    """Make calls, and return a moment after their records."""
    wire, before = await running.wire(), len(running.records("shop"))
    for item in items:
        await wire.call("shop__look", {"item": item})
    await eventually(lambda: len(running.records("shop")) == before + len(items))
    return datetime.now(UTC).isoformat()


@pytest.fixture
async def stopped(project, shop):
    """A stopped gateway with old and new calls. `between` is a moment between them."""
    folder = project(shop)
    async with folder.run() as running:
        folder.between = await look(running, "old", "old", "old")
        await look(running, "new", "new")
    return folder


async def test_archives_in_a_row_and_the_rest_verify_and_join_up(start, shop, stores):
    running = await start(shop, **stores)
    first, second, _ = [await look(running, *[name] * 3) for name in ("first", "second", "third")]
    everything = running.records()
    await audit("checkpoint", "-o", "checkpoint")
    assert "Moved 5 records to one" in await archive("one", first)
    assert "Moved 4 records to two" in await archive("two", second)
    await eventually(lambda: len(running.records(event="audit.archive")) == 2)
    assert verified_payloads(Path("one").read_text(), await audit("key")) == everything[:5]
    assert running.records()[:-2] == everything[9:] and "first" not in await audit("list")

    await audit("export", "-o", "rest")
    for files, count in (("one", 5), ("two", 4), ("rest", 6), ("", 6), ("one two", 9), ("one two rest", 15)):
        assert f"Verified {count} records" in await audit("verify", *files.split())
    Path("joined").write_text("".join(Path(name).read_text() for name in ("one", "two", "rest")))
    assert "Nothing is missing" in await audit("verify", "joined", "--checkpoint", "checkpoint")
    for given in ("two", "checkpoint", "rest"):
        said = await audit("verify", "--checkpoint", given)
        assert "The 9 before them are archived" in said and "Nothing is missing" in said
    assert "Is an archive left out" in await error("verify", "one", "rest")
    assert "out of order" in await error("verify", "two", "one")
    assert "a later one lies between" in await error("verify", "--checkpoint", "one")
    await audit("export", "--connector", "shop", "-o", "shop")
    assert "By chain: shop 3." in await audit("verify", "shop")
    assert "By chain: shop 9." in await audit("verify", "one", "two", "shop")

    assert (await running.perform("reports/traffic"))["totals"]["calls"] == 9
    assert len((await running.perform("reports/calls"))["calls"]) == 3
    assert await running.perform("audit/verify") == {"sound": True, "records": 6}
    assert (await running.perform("audit/erase", token="agent-3"))["bodies"] == 3


async def test_chains_go_on_after_everything_is_archived_with_no_gateway_running(project, shop, stores):
    folder = project(shop, **stores)
    async with folder.run() as running:
        await look(running, "a", "b")
    await archive("all", TOMORROW, "--rewrite")
    assert [each["event"] for each in folder.records()] == ["audit.archive"]
    async with folder.run() as running:
        await running.perform("tokens/revoke", name="agent-1")
        await look(running, "c")
        assert (await running.perform("reports/traffic"))["totals"]["calls"] == 3
    await audit("export", "-o", "rest")
    assert "shop 3." in await audit("verify", "all", "rest")


async def test_backups_from_before_and_after_restore(stopped):
    await command(stopped.folder, "backup", "before.db")
    await archive("one", stopped.between)
    await command(stopped.folder, "backup", "after.db")
    for backup, calls in (("after.db", 2), ("before.db", 5)):
        shutil.rmtree(".swarmgate")
        await command(stopped.folder, "restore", backup)
        assert f"shop {calls}." in await audit("verify", "--checkpoint", "one")
    assert "Moved 5 records" in await archive("one", stopped.between)


async def test_removing_records_without_an_archive_fails_verification(stopped):
    await archive("one", stopped.between)
    ordinary = json.dumps(await checkpoint_lines())
    ((genuine,),) = sql("SELECT value FROM settings WHERE name = 'audit_start'")
    forged = json.loads(genuine)
    forged[1]["payload"] = json.loads(ordinary)[1]["payload"]
    for value, message in ((ordinary, "does not end an archive"), (json.dumps(forged), "signature"), ("x", "damaged")):
        sql("UPDATE settings SET value = ? WHERE name = 'audit_start'", value)
        assert message in await error("verify")
    sql("DELETE FROM settings WHERE name = 'audit_start'")
    assert "Record 1 of the chain 'gateway' is missing" in await error("verify")
    sql("INSERT INTO settings VALUES ('audit_start', ?)", genuine)
    sql("DELETE FROM audit_records WHERE chain = 'shop' AND seq = 4")
    assert "Record 4 of the chain 'shop' is missing" in await error("verify")
    assert "Nothing was archived" in await error("archive", "--before", TOMORROW, "-o", "two")
    assert not Path("two").exists()

    closing_lines = "".join(Path("one").read_text().splitlines(keepends=True)[-2:])
    for emptied in (closing_lines, closing_lines * 2):
        Path("emptied").write_text(emptied)
        assert "does not end with a checkpoint" in await error("verify", "emptied")


async def test_an_exports_checkpoint_removes_nothing(start, shop):
    running = await start(shop)
    await look(running, "a")
    await running.perform("audit/prepare_archive")
    with pytest.raises(AssertionError, match="does not end an archive"):
        await running.perform("audit/remove_archived", lines=await checkpoint_lines())
    assert len(running.records()) == 3


@pytest.mark.parametrize(
    ("step", "survives"), [("closing_lines", 0), ("move_start", 0), ("_delete", 0), ("_delete", 1)]
)
async def test_an_interrupted_archive_loses_nothing_and_the_same_command_finishes(stopped, monkeypatch, step, survives):
    real, lives = getattr(archiving, step), iter(range(survives))

    def dying(*args, **more):
        if next(lives, None) is None:
            raise SwarmgateError("killed")
        return real(*args, **more)

    with monkeypatch.context() as broken:
        broken.setattr(archiving, "_ROWS_PER_TRANSACTION", 2)
        broken.setattr(archiving, step, dying)
        assert await error("archive", "--before", stopped.between, "-o", "one") == "killed"
    assert f"shop {2 if step == '_delete' else 5}." in await audit("verify", "--checkpoint", "one")
    assert ("old" in await audit("list")) == (step != "_delete")
    await archive("one", stopped.between)
    assert len(stopped.records("shop")) == 2 and sql("SELECT count(*) FROM audit_bodies") == [(2,)]
    await audit("export", "-o", "rest")
    assert "shop 5." in await audit("verify", "one", "rest")


async def test_a_sink_that_is_behind_holds_records_back_and_a_new_one_starts_after_the_archive(project, shop, receiver):
    sinks = {"hook": {"webhook": receiver.url, "secret": "${secret:hook}"}}
    async with project(shop, audit={"sinks": sinks}, limits=QUICK).run() as running:
        await running.perform("secrets/set", name="hook", value="a made-up signing secret")
        await look(running, "taken")
        await caught_up(running, "hook")
        receiver.status = 503
        await look(running, "waiting")
        await failing(running, "hook", "503")
        assert "Some old records stay, as the sink hook has not taken them" in await archive("one")
        assert "No record was archived, as the sink hook" in await error("archive", "--before", TOMORROW, "-o", "two")
        receiver.status = 200
        await caught_up(running, "hook")
    assert await verified(running.folder, b"".join(each.body for each in receiver.posts)) == 7

    async with project(shop, audit={"sinks": {"new": {"file": "sink"}}}, limits=QUICK).run() as running:
        await caught_up(running, "new")
    assert await verified(running.folder, Path("sink").read_bytes() * 2) == len(running.records())
    assert "shop 2." in await audit("verify", "one", "sink")


async def test_an_open_intent_and_a_waiting_approval_stay(start, shop, up):  # noqa: F811
    running = await start(shop | {"up": up.config}, limits={"approval_wait": "1ms"})
    wire = await running.wire()
    held = wire.start("up__write", {"hold": True})
    await up.reached()
    await note(running)
    assert "a call from that time has no outcome" in await archive("one")
    assert running.records()[0]["event"] == "intent"
    up.finish()
    await held
    await wire.call("shop__pay", {"item": "x"})
    assert "a request for approval" in await archive("two")
    trace = running.records(event="approval.request")[0]["trace_id"]
    assert (await running.perform("audit/erase", trace=trace))["approvals"] == 1


async def test_calls_go_on_while_records_are_archived(start, shop):
    running = await start(shop)
    await note(running, 2500)
    wire, archiving_now, calls = await running.wire(), asyncio.ensure_future(archive("one")), 0
    while not archiving_now.done():
        assert not (await wire.call("shop__look", {"item": "x"})).get("isError")
        calls += 1
        await asyncio.sleep(0.1)
    await archiving_now
    await audit("export", "-o", "rest")
    assert f"shop {calls}." in await audit("verify", "one", "rest")


async def test_bad_input_is_named_and_no_file_is_overwritten(stopped):
    before = stopped.records()
    await audit("export", "-o", "export")
    Path("notes").write_text("mine")
    for date, file, message in (
        ("31/01/2027", "one", "--before takes a date"),
        (TOMORROW, "-", "Name a file"),
        (TOMORROW, ".swarmgate/one", "a file of its own"),
        (TOMORROW, "absent/one", "Cannot write"),
        *((TOMORROW, name, "overwrites nothing") for name in ("notes", "export", ".")),
    ):
        assert message in await error("archive", "--before", date, "-o", file)
    for date in (" 2020-01-31 ", "2020-01-31 12:00", "2020-01-31t12:00z", "90D"):
        assert "nothing was written" in await archive("one", date)
    assert stopped.records() == before and Path("notes").read_text() == "mine" and not Path("one").exists()
    await archive("one", stopped.between)
    assert "overwrites nothing" in await error("archive", "--before", TOMORROW, "-o", "one")
    assert "is an archive" in await error("export", "-o", "one")


async def test_the_first_releases_records_can_be_archived(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent.parent / "released/0.1.0", tmp_path, dirs_exist_ok=True)
    facts = json.loads(Path("facts.json").read_text())
    monkeypatch.setenv("SWARMGATE_MASTER_KEY", facts["master_key"])
    monkeypatch.setattr(time, "time", lambda: facts["time"] + 30 * 86400)
    assert f"Moved {len(facts['records'])} records" in await archive("one", "1d")
    assert "Nothing is missing" in await audit("verify", "one", "--checkpoint", "checkpoint.jsonl")
    assert "Verified" in await audit("verify", "--checkpoint", "checkpoint.jsonl")
