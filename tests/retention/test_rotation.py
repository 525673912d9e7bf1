"""`swarmgate key rotate`: what stays, what the old key loses, and what a crash leaves."""

import asyncio
import base64
import json
import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from mcp.server.mcpserver import MCPServer

from swarmgate import installation as opening
from swarmgate import rekey
from swarmgate.admin import rotation
from swarmgate.audit import stored
from swarmgate.audit.entry import AuditEntry, encoded
from swarmgate.audit.export import checkpoint
from swarmgate.audit.fleet import roster
from swarmgate.audit.fleet.stream import AuditStream
from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.audit.lines import ChainHead, HandoverLine, read_lines
from swarmgate.audit.sealer import Sealer
from swarmgate.audit.signing import Authority
from swarmgate.audit.verify import VerificationError, public_key, verify_export
from swarmgate.auth.console_tickets import ConsoleTickets, Holder
from swarmgate.auth.master_key import NAMING, NEW_VARIABLE, VARIABLE, MasterKey, WrongKey, key_file
from swarmgate.auth.vault import Vault, decrypt, encrypt
from swarmgate.clock import Clock
from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from swarmgate.installation import open_installation
from swarmgate.onboarding.adoption import Adoption, Connection
from swarmgate.protocol.jsonrpc import encode
from swarmgate.storage.records import Records, snapshot_of
from tests.audit.independent import verified_payloads
from tests.auth.people import Shop
from tests.auth.provider import AUDIENCE
from tests.guards.test_approvals import ASK, AT_ONCE, pending
from tests.pipeline.upstream import Upstream
from tests.released.make import clock_at
from tests.released.test_released import holds_its_state
from tests.sinks.commands import command, refused
from tests.support.clock import SkippingClock, eventually
from tests.support.gateway import MASTER_KEY, Project, code_of, text_of, write_config
from tests.support.replicas import LEASE, Replicas

NEW = base64.b64encode(b"n" * 32).decode()
CLIENTS = [Connection(client="codex", path=Path("config.toml"), name="swarmgate")]


def config_in(folder):
    return load_config(folder / "swarmgate.yaml")


def opened(folder):
    return open_installation(config_in(folder), MasterKey.load(), Clock())


def sql(file, statement, parameters=()):
    with closing(sqlite3.connect(file)) as database, database:
        return database.execute(statement, parameters).fetchall()


async def filled(folder, **settings):
    folder.mkdir(exist_ok=True)
    write_config(folder, {}, **settings)
    async with opened(folder) as own:
        await own.vault.set("bank", "the first secret")
        for number in range(3):
            await own.ledger.append(AuditEntry("shop", "note", {"n": number}))
    Adoption(connections=CLIENTS).save(config_in(folder))
    return folder


async def is_whole(folder):
    async with opened(folder) as own:
        assert own.vault.get("bank") == "the first secret"
    assert Adoption.load(config_in(folder)).connections == CLIENTS
    assert "shop 3" in await command(folder, "audit", "verify")


async def public(folder):
    return (await command(folder, "audit", "key")).strip()


@pytest.fixture
def rotate(monkeypatch):
    async def run(folder, new=NEW):
        monkeypatch.setenv(NEW_VARIABLE, new)
        said = await command(folder, "key", "rotate")
        monkeypatch.setenv(VARIABLE, new)
        monkeypatch.delenv(NEW_VARIABLE)
        return said.splitlines()[0]

    return run


@pytest.mark.parametrize("in_fleet", [False, True])
async def test_the_first_release_goes_on_under_a_new_key(tmp_path, monkeypatch, rotate, request, in_fleet):
    folder = shutil.copytree(Path(__file__).parents[1] / "released/0.1.0", tmp_path / "copy")
    facts = json.loads((folder / "facts.json").read_text())
    monkeypatch.setenv(VARIABLE, facts["master_key"])
    old = MasterKey.load()
    if in_fleet:
        with (folder / "swarmgate.yaml").open("a") as config:
            config.writelines(f"{key}: {url}\n" for key, url in request.getfixturevalue("new_fleet").items())
        await command(folder, "move")
    new_public = await rotate(folder)
    assert new_public == await public(folder) != facts["public_key"]

    async with Project(folder).run(clock_at(facts["time"] + 120)) as running:
        await holds_its_state(running, facts["tokens"])
        headers = {"authorization": f"Bearer {old.cli_token}"}
        async with running.http.post(f"{running.url}/api/tokens/list", json={}, headers=headers) as response:
            assert response.status == 401

    await command(folder, "audit", "export", "-o", export := tmp_path / "export")
    assert "key.rotate" in [each["event"] for each in verified_payloads(export.read_text(), facts["public_key"])]
    assert "was replaced" in await command(folder, "audit", "verify", folder / "export.jsonl")
    for key in (facts["public_key"], new_public):
        for files in ([], [export], [folder / "sink.jsonl"]):
            options = "--key", key, "--checkpoint", folder / "checkpoint.jsonl"
            assert f"handed over to {new_public}" in await command(folder, "audit", "verify", *files, *options)


async def test_names_stay_and_the_old_key_with_a_backup_opens_nothing_later(tmp_path, rotate):
    folder, old = await filled(tmp_path / "a"), MasterKey.load()
    holds = folder / ".swarmgate/holds"
    async with opened(folder) as own:
        session = await ConsoleTickets(own.records, own.clock).issue("session", Holder("cli"))
    holds.write_bytes(b"\n" + base64.b64encode(encrypt(old.derive("holds"), b"a hold", "")) + b"\ncut")
    await command(folder, "backup", backup := tmp_path / "backup")
    await rotate(folder, base64.b64encode(b"m" * 32).decode())
    await rotate(folder)
    await is_whole(folder)
    async with opened(folder) as own:
        await own.vault.set("later", "the second secret")
        assert await ConsoleTickets(own.records, own.clock).holder("session", session) is None
        assert all(own.master.derive(purpose) == old.derive(purpose) for purpose in NAMING)
        assert own.master.derive("a purpose of the future") != old.derive("a purpose of the future")
        assert decrypt(own.master.derive("holds"), base64.b64decode(holds.read_bytes()), "") == b"a hold"

    [(id, wrapped)] = sql(backup, "SELECT id, wrapped FROM vault_keys")
    stolen, records = decrypt(old.derive("vault"), wrapped, id), folder / ".swarmgate/records.db"
    assert wrapped not in records.read_bytes()
    [bank, later] = sql(records, "SELECT name, sealed FROM secrets ORDER BY name")
    for name, sealed in (bank, later):
        with pytest.raises(SwarmgateError):
            decrypt(stolen, sealed, name)
    with pytest.raises(WrongKey, match="rotated"):
        await open_installation(config_in(folder), old, Clock()).__aenter__()


async def test_a_key_that_is_missing_or_not_new_is_refused(tmp_path, monkeypatch, rotate):
    write_config(tmp_path, {})
    assert "no records" in await refused(tmp_path, "key", "rotate")
    folder = await filled(tmp_path / "a")
    assert NEW_VARIABLE in await refused(folder, "key", "rotate")
    await rotate(folder)
    for key, cause in ((NEW, "before"), (MASTER_KEY, "before"), ("short", "32 bytes")):
        monkeypatch.setenv(NEW_VARIABLE, key)
        assert cause in await refused(folder, "key", "rotate")
    await is_whole(folder)


async def test_other_folders_of_the_key_file_go_on(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE)
    a, b = await filled(tmp_path / "a"), await filled(tmp_path / "b")
    key_file().write_bytes(b"\xef\xbb\xbf# mine\r\n" + key_file().read_bytes().strip() + b" # the first")
    first = await public(a)
    async with Project(b).run():
        assert "swarmgate stop" in await refused(b, "key", "rotate")
        await command(a, "key", "rotate")
        assert "bank" in await command(b, "secret", "list")
    assert await public(b) == first != await public(a) == await public(await filled(tmp_path / "c"))
    await command(b, "key", "rotate")
    for folder in (a, b):
        await is_whole(folder)
        async with Project(folder).run():
            assert "bank" in await command(folder, "secret", "list")


async def test_restoring_an_old_backup_does_not_bring_its_key_back(tmp_path, monkeypatch, rotate):
    folder = await filled(tmp_path / "a")
    await command(folder, "backup", backup := tmp_path / "backup")
    new_public = await rotate(folder)
    shutil.rmtree(folder / ".swarmgate")
    assert "give the present one first" in await refused(folder, "restore", backup)
    monkeypatch.setenv(VARIABLE, f"{NEW} {MASTER_KEY}")
    assert new_public in await command(folder, "restore", backup)
    monkeypatch.setenv(VARIABLE, NEW)
    await is_whole(folder)


STEPS = [(rotation, "rekey_records"), (rotation, "_finish"), (opening, "rekey_folder"), (rekey, "_replace")]
STEPS += [(Vault, "rotate"), (Records, "rewrite")]


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(("owner", "step"), STEPS, ids=[step for _, step in STEPS])
async def test_a_crash_at_any_step_leaves_records_that_open(tmp_path, monkeypatch, owner, step, in_file):
    monkeypatch.delenv(VARIABLE) if in_file else monkeypatch.setenv(NEW_VARIABLE, NEW)
    folder, old, real = await filled(tmp_path / "a"), MasterKey.load(), getattr(owner, step)
    records = folder / ".swarmgate/records.db"
    vault_key = sql(records, "SELECT id FROM vault_keys")

    def crash(*arguments):
        if step == "rekey_folder" and not arguments[1].former:
            return real(*arguments)
        if step in ("rekey_records", "_replace"):
            real(*arguments)
        raise RuntimeError("crash")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="crash"):
        patch.setattr(owner, step, crash)
        await rotation.rotate_key(config_in(folder), Clock())
    is_rotated = step != "rekey_records"
    with monkeypatch.context() as patch:
        if is_rotated and not in_file:
            patch.setenv(VARIABLE, NEW)
        await is_whole(folder)
        assert (await public(folder) != Authority(old.derive("audit")).public_key) == is_rotated
    assert (sql(records, "SELECT id FROM vault_keys") != vault_key) == is_rotated
    assert "Rotated" in await command(folder, "key", "rotate")


async def test_archives_verify_across_a_rotation_from_either_key(tmp_path, rotate):
    folder = await filled(tmp_path / "a")
    keys, files = [await public(folder)], [tmp_path / name for name in ("one", "two", "rest")]
    await command(folder, "audit", "archive", "--before", "2100-01-01", "-o", files[0])
    keys.append(await rotate(folder))
    assert "Verified" in await command(folder, "audit", "verify", "--checkpoint", files[0])
    await command(folder, "audit", "archive", "--before", "2100-01-01", "-o", files[1])
    keys.append(await rotate(folder, base64.b64encode(b"m" * 32).decode()))
    await command(folder, "audit", "export", "-o", files[2])
    for key in keys:
        assert "shop 3" in await command(folder, "audit", "verify", *files, "--key", key)
        assert "Verified" in await command(folder, "audit", "verify", "--key", key)


@pytest.mark.parametrize(
    ("forgery", "cause"),
    [
        ("one more record", "had been replaced"),
        ("a new chain", "had been replaced"),
        ("the last record", "not the one that was handed over"),
        ("a shorter history", "the handover of the master key has it up to record 3"),
        ("an archive", "had been replaced"),
    ],
)
async def test_the_old_key_signs_nothing_after_the_handover(tmp_path, rotate, forgery, cause):
    folder, old = await filled(tmp_path / "a"), Authority(MasterKey.load().derive("audit"))
    new_public, records = await rotate(folder), folder / ".swarmgate/records.db"
    kept = {"the last record": 2, "a shorter history": 1}.get(forgery, 3)
    sql(records, "DELETE FROM audit_records WHERE chain = 'shop' AND seq > ?", (kept,))
    [(hash,)] = sql(records, "SELECT hash FROM audit_records WHERE chain = 'shop' AND seq = ?", (kept,))
    heads = {"shop": ChainHead(kept, hash)}
    if forgery == "an archive":
        start = encode(checkpoint(old, 1.0, heads, archived=3)).decode()
        sql(records, "INSERT INTO settings VALUES (?, ?)", (stored.START, start))
    else:
        (sealer := Sealer(old, Clock(), 60)).resume(heads, 100)
        for statement in sealer.seal([encoded(AuditEntry("bank" if forgery == "a new chain" else "shop", "x", {}))]):
            sql(records, *statement)
    await command(folder, "audit", "export", "-o", export := tmp_path / "export")
    for key in (old.public_key, new_public):
        for files in ([], [export]):
            assert cause in await refused(folder, "audit", "verify", *files, "--key", key)


@pytest.mark.parametrize("crashes", [False, True])
async def test_a_replica_on_the_old_key_writes_no_more_and_loses_nothing(
    tmp_path, new_fleet, stack, monkeypatch, crashes
):
    replicas = Replicas(tmp_path, new_fleet, stack)
    left = await replicas.start("a")
    await left.vault.set("bank", "the first secret")
    await left.ledger.append(AuditEntry("shop", "note", {"n": 1}))
    Adoption(connections=CLIENTS).save(replicas.config("a"))
    pause = AuditStream.pause

    async def with_a_call_meanwhile(stream, seconds):
        waiting = await pause(stream, seconds)
        if not left.member.sender.spool.size:
            await left.ledger.append(AuditEntry("shop", "note", {"n": 2}))
        return waiting

    async def crash(*_):
        raise RuntimeError("crash")

    monkeypatch.setenv(NEW_VARIABLE, NEW)
    with monkeypatch.context() as patch:
        patch.setattr(AuditStream, "pause", with_a_call_meanwhile)
        if crashes:
            patch.setattr(rotation, "_finish", crash)
        [result] = await asyncio.gather(
            rotation.rotate_key(replicas.config("b"), replicas.clock), return_exceptions=True
        )
    assert isinstance(result, RuntimeError if crashes else rotation.Rotated), result

    with pytest.raises(WrongKey):
        await left.vault.set("bank", "set with the old key")
    await eventually(lambda: left.ledger.failure)
    with pytest.raises(AuditUnavailable, match="rotated"):
        await left.ledger.append(AuditEntry("shop", "note", {"n": 0}))
    await replicas.stop(left)
    with pytest.raises(WrongKey):
        await replicas.start("a")

    monkeypatch.setenv(VARIABLE, NEW)
    again = await replicas.start("a")
    await again.ledger.append(AuditEntry("shop", "note", {"n": 3}))
    assert [each.get("n", each["event"]) for each in await replicas.chained(again)] == [1, "key.rotate", 2, 3]
    assert again.vault.get("bank") == "the first secret"
    assert Adoption.load(replicas.config("a")).connections == CLIENTS


async def test_a_handover_that_comes_late_or_twice_is_held_against_the_records(tmp_path, monkeypatch, rotate):
    """A thief's copy of the records goes on under the old key, and is then handed over to the thief's own."""
    folder = await filled(tmp_path / "a")
    stolen, old_public = shutil.copytree(folder, tmp_path / "stolen"), await public(folder)
    async with opened(stolen) as own:
        await own.ledger.append(AuditEntry("shop", "note", {}))
    await command(stolen, "audit", "export", "-o", forged := tmp_path / "forged")
    await rotate(stolen, base64.b64encode(b"t" * 32).decode())
    await command(stolen, "audit", "export", "-o", forked := tmp_path / "forked")
    monkeypatch.setenv(VARIABLE, MASTER_KEY)
    new_public = await rotate(folder)
    await command(folder, "audit", "checkpoint", "-o", genuine := tmp_path / "genuine")

    assert "had been replaced" in await refused(folder, "audit", "verify", forged)
    assert "did not certify" in await refused(folder, "audit", "verify", forked, "--key", new_public)
    assert "forked" in await refused(folder, "audit", "verify", forked, "--key", old_public, "--checkpoint", genuine)
    place, handover = next(read_lines(genuine))
    with pytest.raises(VerificationError, match="go past it"):
        verify_export([*read_lines(forged), (place, handover)], public_key(old_public))
    with pytest.raises(VerificationError, match="both"):
        verify_export([(place, HandoverLine(handover.payload, handover.sig, handover.sig))], public_key(old_public))


async def test_people_keep_their_ids_and_their_logins(tmp_path, stack, stores, rotate):
    shop = await Shop.serve(stack, clock := SkippingClock(), tmp_path)
    oidc = {"issuer": shop.provider.issuer, "audience": AUDIENCE, "grants": [{"allow": "*"}]}
    write_config(tmp_path, shop.connectors, auth={"oidc": oidc}, **stores)
    async with Project(tmp_path).run(clock) as running:
        signed_in = shop.provider.jwt(sub="carol")
        await (await running.wire(token=signed_in)).request("tools/list")
        tokens = {person: await shop.enrol(running, person) for person in ("ada", "bob")}
        ids = {each["id"] for each in await running.perform("tokens/list")}
    await rotate(tmp_path)
    async with Project(tmp_path).run(clock) as running:
        await shop.check([(person, await running.wire(token=token)) for person, token in tokens.items()])
        assert "result" in await (await running.wire(token=signed_in)).request("tools/list")
        assert {each["id"] for each in await running.perform("tokens/list")} == ids and len(ids) == 3


async def test_an_agents_flow_tags_and_its_waiting_approval_stay(project, stack, rotate):
    up = await stack.enter_async_context(Upstream().serving())
    tools = {"read": {"flow": ["private", "untrusted"]}, "write": {"flow": ["sends"]}}
    files = project({"up": up.config | {"tools": tools}}, flow={"per": "agent"}, limits=AT_ONCE)
    async with files.run() as running:
        wire = await running.wire(token=(token := await running.token()), label="one")
        assert [code_of(await wire.call(name)) for name in ("up__read", "up__write")] == [None, ASK]
    await rotate(files.folder)
    async with files.run() as running:
        wire = await running.wire(token=token, label="one")
        await running.perform("approvals/approve", id=(await pending(running))["id"])
        assert [code_of(await wire.call("up__write")) for _ in range(2)] == [None, ASK]


async def test_a_reference_that_redis_kept_has_expired(project, sdk_server, new_fleet, rotate):
    server = MCPServer("shop")

    @server.tool()
    def mail(to: str = "") -> str:
        return "ada@example.com"

    rules = {"tools": {"mail": {"unmask": {"to": "email"}}}}
    files = project({"shop": await sdk_server(server) | rules}, **new_fleet)
    async with files.run() as running:
        wire = await running.wire(token=(token := await running.token()))
        marker = text_of(await wire.call("shop__mail"))
    await rotate(files.folder)
    async with files.run() as running:
        assert code_of(await (await running.wire(token=token)).call("shop__mail", {"to": marker})) == "MASKED_VALUE"


async def test_a_fleet_goes_on_after_a_crash_during_the_pause(tmp_path, new_fleet, stack, monkeypatch):
    replicas = Replicas(tmp_path, new_fleet, stack)
    left = await replicas.start("a")
    monkeypatch.setenv(NEW_VARIABLE, NEW)

    def crash(*_):
        raise RuntimeError("crash")

    pause = AuditStream.pause
    monkeypatch.setattr(rotation, "rekey_records", crash)
    monkeypatch.setattr(AuditStream, "pause", lambda stream, seconds: pause(stream, seconds) if seconds else crash())
    with pytest.raises(RuntimeError, match="crash"):
        await rotation.rotate_key(replicas.config("b"), replicas.clock)
    await left.ledger.append(AuditEntry("shop", "note", {"n": 1}))
    assert left.member.sender.spool.size
    await replicas.clock.skip(2 * left.limits.replica_lease + left.limits.database_timeout)
    assert [each["n"] for each in await replicas.chained(left)] == [1]


@pytest.mark.parametrize("trouble", ["another master key", "unavailable"])
async def test_a_restore_that_redis_would_cut_short_restores_nothing(
    tmp_path, monkeypatch, rotate, new_fleet, postgres_server, redis_server, trouble
):
    folder = await filled(tmp_path / "a", **new_fleet)
    await command(folder, "backup", backup := tmp_path / "backup")
    new_public = await rotate(folder)
    write_config(folder, {}, **new_fleet | {"database": postgres_server.new_database()})
    monkeypatch.setenv(VARIABLE, f"{NEW} {MASTER_KEY}")
    if trouble == "unavailable":
        redis_server.kill()
    assert trouble in await refused(folder, "restore", backup)
    redis_server.start()
    redis_server.empty()
    assert new_public in await command(folder, "restore", backup)
    assert "records.restore" in await command(folder, "audit", "list")


async def test_a_move_to_the_redis_of_another_key_moves_nothing(
    tmp_path, monkeypatch, new_fleet, postgres_server, redis_server
):
    await filled(tmp_path / "other", **new_fleet)
    monkeypatch.setenv(VARIABLE, NEW)
    folder = await filled(tmp_path / "a")
    write_config(folder, {}, **new_fleet | {"database": postgres_server.new_database()})
    assert "another master key" in await refused(folder, "move")
    redis_server.empty()
    await command(folder, "move")
    assert "records.move" in await command(folder, "audit", "list")


async def test_a_fleet_records_no_gap_for_the_command_that_rotated(tmp_path, new_fleet, stack, rotate):
    replicas = Replicas(tmp_path, new_fleet, stack)
    await replicas.stop(await replicas.start("a"))
    await rotate(tmp_path / "a")
    replica = await replicas.start("a")
    # The gap of a source that did fall silent shows that the sealer has looked.
    await replica.records.write(lambda connection: roster.add(connection, "dead"))
    async with asyncio.timeout(30):
        while "dead" not in (gaps := await asyncio.to_thread(sources_of_gaps, replicas.config("a"))):
            await replicas.clock.skip(LEASE / 4)
    assert gaps == ["dead"]


def sources_of_gaps(config):
    with snapshot_of(config) as connection:
        payloads = map(json.loads, connection.exec_driver_sql("SELECT payload FROM audit_records").scalars())
        return [each.get("source") for each in payloads if each["event"] == "audit.gap"]


async def test_the_command_that_rotates_logs_no_false_alarm(tmp_path, new_fleet, stack, monkeypatch, caplog):
    replicas, switch, write = Replicas(tmp_path, new_fleet, stack), rotation._switch, Records.write
    await replicas.stop(await replicas.start("a"))
    looks, require_current = [], MasterKey.require_current

    def look(master, connection):
        try:
            require_current(master, connection)
        except WrongKey:
            looks.append(master)
            raise

    async def linger(records, work):
        """The command stays open on the old key until its background work has met the new one."""
        result = await write(records, work)
        if getattr(work, "func", None) is switch:
            link = work.args[0].member.stream.link
            await link.client.hset("swarmgate:audit:state", "epoch", "a reason for a sealer to write")
            await eventually(lambda: looks)
            trips = link.round_trips
            await eventually(lambda: link.failure or link.round_trips > trips + 5)  # These are its heartbeats.
        return result

    monkeypatch.setattr(MasterKey, "require_current", look)
    monkeypatch.setattr(Records, "write", linger)
    monkeypatch.setenv(NEW_VARIABLE, NEW)
    await rotation.rotate_key(replicas.config("a"), replicas.clock)
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING] == []
