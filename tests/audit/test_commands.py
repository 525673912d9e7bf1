import asyncio
import base64
import json
import tracemalloc
from pathlib import Path

import pytest

from swarmgate.audit.entry import AuditBody, AuditEntry
from swarmgate.audit.signing import Authority, commitment
from tests.audit.independent import verified_payloads
from tests.support.clock import SkippingClock

VERIFIED = "Verified 10 records. By chain: bank 5, shop 5.\n"


@pytest.fixture
def stranger(monkeypatch, tmp_path):
    """Called to become a user who has no master key."""

    def become():
        monkeypatch.delenv("SWARMGATE_MASTER_KEY")
        for name in ("HOME", "XDG_CONFIG_HOME"):
            monkeypatch.setenv(name, str(tmp_path / "home"))

    return become


def test_an_auditor_needs_only_the_export_and_the_public_key(chains, audit, stranger, tmp_path):
    key = audit("key").strip()
    audit("export", "-o", "audit.jsonl")
    assert [each["n"] for each in verified_payloads(Path("audit.jsonl").read_text(), key)] == sorted(
        [1, 2, 3, 4, 5] * 2
    )
    stranger()
    assert audit("verify", "--key", key) == VERIFIED
    Path("swarmgate.yaml").unlink()
    assert audit("verify", "audit.jsonl", "--key", key) == VERIFIED
    assert "or give --key" in audit.error("verify", "audit.jsonl")
    assert "There is no master key" in audit.error("key")
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("command", [["list"], ["verify"], ["checkpoint"], ["export", "-o", "out"]])
def test_no_command_creates_a_database(installed, audit, tmp_path, command):
    assert "There are no records" in audit.error(*command)
    assert [path.name for path in tmp_path.iterdir()] == ["swarmgate.yaml"]


@pytest.mark.parametrize(("before", "ending"), [("\ufeff", "\n"), ("", "\r\n"), ("\n \n", " \n\n"), ("", "\r")])
def test_files_verify_however_they_were_saved(chains, audit, before, ending):
    for command in ("export", "checkpoint"):
        Path(command).write_bytes((before + audit(command, "-o", "-").replace("\n", ending)).encode())
    assert audit("verify", "export", "--checkpoint", "checkpoint").startswith(VERIFIED)


def test_bad_input_is_named(chains, audit, monkeypatch):
    export = audit("export", "-o", "-")
    for content, message in [
        (export.encode("utf-16"), "not UTF-8"),
        (export[:-20].encode(), "line 13 is not a key, record or checkpoint"),
        (b'{"type":"record","seq":"1"}', "line 1 is not a key, record or checkpoint"),
        (b'{"x":' + b"[" * 100_000, "line 1 is not a key, record or checkpoint"),
        (b"x" * 2**24, "line 1 is too long"),
    ]:
        Path("bad").write_bytes(content)
        assert message in audit.error("verify", "bad")
    Path("empty").touch()
    assert "no checkpoint in empty" in audit.error("verify", "--checkpoint", "empty")
    assert "Cannot read absent" in audit.error("verify", "absent")
    assert "32 bytes in base64" in audit.error("verify", "--key", "key.txt")
    assert "is it the master key of this gateway?" in audit.error("verify", "--key", Authority(b"x" * 32).public_key)
    assert "Cannot write" in audit.error("export", "-o", "absent/out")
    for precious in (".swarmgate/records.db", "swarmgate.yaml"):
        assert "a file of its own" in audit.error("export", "-o", precious)
    assert "no token 'bob'" in audit.error("list", "--token", "bob")
    assert "--outcome takes ok" in audit.error("list", "--outcome", "fine")
    Path("kept").write_text("as it was")
    assert "The chains are: bank, shop" in audit.error("export", "--connector", "shp", "-o", "kept")
    assert Path("kept").read_text() == "as it was"
    monkeypatch.setenv("SWARMGATE_MASTER_KEY", base64.b64encode(b"y" * 32).decode())
    assert "another master key" in audit.error("checkpoint")


async def test_keys_rotate_on_the_clock(installed, audit):
    clock = SkippingClock()
    async with installed(clock) as installation:
        for hours in (0, 23, 2, 1, -5):
            await clock.skip(hours * 3600)
            await installation.ledger.append(AuditEntry("shop", "call", {}))
    keys = [each["key"] for each in verified_payloads(audit("export", "-o", "-"), audit("key"))]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 4]
    assert "Verified 5 records" in audit("verify")


async def test_records_are_listed_while_the_gateway_runs(start, shop, audit):
    gateway = await start(shop.connectors)
    alice, bob = [await gateway.wire(token=await gateway.token(name)) for name in ("alice", "bob")]
    await alice.call("shop__put", {"item": "pear"}, _meta={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    await bob.call("shop__look", {"item": 5})
    await bob.request("prompts/get", {"name": "x\n\x1b[2Jforged"})

    def listed(*options):
        return [(each["token_name"], each["event"]) for each in json.loads(audit("list", "--json", *options))]

    pear = [("alice", "call"), ("alice", "intent")]
    assert listed("--connector", "shop") == [("bob", "call"), *pear]
    assert listed("--token", "alice") == listed("--trace", "A" * 32) == listed("--tool", "shop__put") == pear
    assert listed("--outcome", "OK") == pear[:1]
    assert listed("--outcome", "validation_error", "--connector", "shop") == listed("-n", 1) == [("bob", "call")]
    assert listed("--event", "token.create") == [("cli", "token.create")] * 2
    assert listed("--event", "nothing") == []
    table = audit("list", "--limit", 0)
    assert len(table.splitlines()) == 1 + len(gateway.records()) and "\x1b" not in table
    assert table.splitlines()[3].split()[2:] == ["shop", "2", "call", "alice", "shop__put", "ok", '{"item":', '"pear"}']
    assert "shop 3" in audit("verify")


async def test_the_commands_hold_few_records_at_a_time(installed, audit):
    text = json.dumps("x" * 10_000)
    fields = {"padding": text, "commitments": {"arguments": commitment(b"salt", text.encode())}}
    async with installed() as installation:
        entries = [AuditEntry("shop", "call", fields, AuditBody(b"salt", text)) for _ in range(400)]
        await asyncio.gather(*map(installation.ledger.append, entries))
    for command in (["export", "-o", "out"], ["verify", "out"], ["verify"], ["list", "--event", "nothing"]):
        audit(*command)  # for its imports
        tracemalloc.start()
        try:
            audit(*command)
            assert tracemalloc.get_traced_memory()[1] < 400 * len(text) / 2, command
        finally:
            tracemalloc.stop()
