"""What a call leaves in the chain, and what happens when it cannot."""

import asyncio
import json
from collections import Counter
from contextlib import suppress
from hashlib import sha256
from itertools import count

import aiohttp
import pytest
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.error_text import LEFT_OUT
from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.storage.records import RecordsError
from tests.audit.independent import verified_payloads
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of

FAIL = "CREATE TRIGGER failing BEFORE INSERT ON audit_bodies BEGIN SELECT RAISE(ABORT, 'disk is full'); END"
MEND = "DROP TRIGGER failing"


@pytest.mark.parametrize("bodies", ["none", "arguments", "all"])
async def test_bodies_are_masked_and_kept_apart_from_the_chain(start, shop, audit, sql, bodies):
    gateway = await start(shop.connectors, audit={"bodies": bodies})
    wire = await gateway.wire(token=await gateway.token("alice", owner="lovelace", reveal=["email"]))
    assert text_of(await wire.call("shop__look", {"item": "pear ada@example.com"})) == "found pear ada@example.com"

    (record,) = json.loads(audit("list", "--json", "--connector", "shop"))
    assert record.get("arguments") == (None if bodies == "none" else {"item": "pear [REDACTED:email]"})
    assert ("result" in record and text_of(record["result"])) == (bodies == "all" and "found pear [REDACTED:email]")
    assert "ada@" not in json.dumps(record)
    sent = b'{"item":"pear ada@example.com"}'
    assert record["commitments"]["arguments"] == sha256(bytes.fromhex(record["salt"]) + sent).hexdigest()
    assert record["sizes"]["arguments"] == len(sent)
    signed = json.dumps(verified_payloads(audit("export", "-o", "-"), audit("key")))
    assert [word for word in ("alice", "lovelace", "pear", record["salt"], wire.token) if word in signed] == []

    assert "shop 1" in audit("verify")
    for part in ("result", "arguments"):
        sql(f"UPDATE audit_bodies SET {part} = '{{}}'")
        assert f"Record 1 of the chain 'shop' does not match its stored {part}" in audit.error("verify")
    sql("UPDATE audit_bodies SET salt = 'text'")
    assert "the body was changed" in audit.error("verify")
    sql("DELETE FROM audit_bodies")
    assert "shop 1" in audit("verify")


async def test_an_error_is_stored_without_the_private_arguments_that_it_repeats(start, sdk_server, audit):
    server = MCPServer("shop")

    @server.tool()
    def save(rows: list) -> str:
        raise ToolError(f"{list(rows[-1].values())[-1]} is too weak")

    wire = await (await start({"shop": await sdk_server(server)})).wire()
    password, hidden = {"password": "sunshine"}, "[REDACTED:password] is too weak"
    for rows, stored in (
        ([{"name": "password", "value": "sunshine"}], hidden),
        ([*range(1000), password], hidden),
        ([{"password": "sunshine" * 200}], hidden),
        (["a long file " * 10_000, password], hidden),
        ([{"plan": "sunshine"}], "sunshine is too weak"),
        ([*range(5000), password], LEFT_OUT),
        ([*["a short line " * 10] * 300, password], LEFT_OUT),
    ):
        assert "sunshine is too weak" in text_of(await wire.call("shop__save", {"rows": rows}))
        (record,) = json.loads(audit("list", "--json", "--connector", "shop", "-n", 1))
        assert record["error"].removeprefix("Error executing tool save: ") == stored


async def test_equal_calls_have_different_commitments(start, shop, audit):
    wire = await (await start(shop.connectors, audit={"bodies": "all"})).wire()
    for _ in range(2):
        await wire.call("shop__look", {"item": "pear"})
    first, second = json.loads(audit("list", "--json", "--connector", "shop"))
    assert set(first["commitments"].values()).isdisjoint(second["commitments"].values())
    result = json.dumps(first["result"], separators=(",", ":")).encode()
    assert first["commitments"]["result"] == sha256(bytes.fromhex(first["salt"]) + result).hexdigest()


async def test_administrative_acts_are_in_the_gateways_chain(start, shop):
    gateway = await start(shop.connectors)
    token = await gateway.perform("tokens/create", name="alice")
    await gateway.perform("tokens/revoke", name="alice")
    await gateway.perform("secrets/set", name="till", value="hunter2-hunter2")
    await gateway.perform("secrets/delete", name="till")
    await gateway.perform("budgets/reset")
    assert [(each["event"], each["token"], each.get("subject")) for each in gateway.records("gateway")] == [
        ("gateway.start", "cli", None),
        ("token.create", "cli", token["id"]),
        ("token.revoke", "cli", token["id"]),
        ("secret.set", "cli", "till"),
        ("secret.delete", "cli", "till"),
        ("budget.reset", "cli", None),
    ]
    assert "hunter2" not in json.dumps(gateway.records())


async def test_nothing_is_answered_or_written_without_a_record(start, shop, audit, sql):
    gateway = await start(shop.connectors)
    wire = await gateway.wire()
    sql(FAIL)
    refused = await asyncio.gather(*(wire.call(tool, {"item": "x"}) for tool in ("shop__look", "shop__put") * 4))
    assert {code_of(each) for each in refused} == {"AUDIT_UNAVAILABLE"}
    assert shop.puts == [] and gateway.records("shop") == []
    sql(MEND)
    assert text_of(await wire.call("shop__put", {"item": "y"})) == "put y"
    assert "shop 2" in audit("verify")


async def test_a_long_answer_that_cannot_be_recorded_is_withheld(start, shop, sql, era):
    wire = await (await start(shop.connectors)).wire(era)
    sql(FAIL)
    refusal = await wire.call("shop__look", {"item": "plenty " * 2000})
    assert code_of(refusal) == "AUDIT_UNAVAILABLE" and "plenty" not in json.dumps(refusal)


async def test_a_write_whose_outcome_is_lost_is_unknown_and_a_running_one_is_not(start, shop, audit, sql):
    gateway = await start(shop.connectors)
    wire, release = await gateway.wire(), asyncio.Event()
    shop.during = lambda item: release.wait() if item == "slow" else asyncio.to_thread(sql, FAIL)
    slow = wire.start("shop__put", {"item": "slow"})
    await eventually(lambda: shop.puts)
    assert code_of(await wire.call("shop__put", {"item": "lost"})) == "OUTCOME_UNKNOWN"
    sql(MEND)
    release.set()
    assert text_of(await slow) == "put slow"
    slow_id, lost_id = (each["call_id"] for each in gateway.records("shop", "intent"))
    outcomes = [(each["call_id"], each.get("code")) for each in gateway.records("shop", "call")]
    assert outcomes == [(lost_id, "OUTCOME_UNKNOWN"), (slow_id, None)]
    assert "shop 4" in audit("verify")


async def test_a_commit_that_lands_but_reports_failure_does_not_fork_the_chain(installed, audit, monkeypatch):
    async with installed() as installation:
        records, ledger = installation.records, installation.ledger
        apply, behind = records.apply, []

        async def lands_and_fails(statements):
            monkeypatch.setattr(records, "apply", apply)
            behind.append(ledger.append(AuditEntry("shop", "call", {"n": 2})))
            await apply(statements)
            raise RecordsError("fsync failed")

        monkeypatch.setattr(records, "apply", lands_and_fails)
        with pytest.raises(AuditUnavailable):
            await ledger.append(AuditEntry("shop", "call", {"n": 1}))
        await behind[0]
    assert [each["n"] for each in verified_payloads(audit("export", "-o", "-"), audit("key"))] == [1, 2]


async def test_a_bad_entry_fails_alone_and_a_cancelled_one_is_kept(installed, audit):
    async with installed() as installation:
        installation.ledger.append(AuditEntry("shop", "call", {})).cancel()
        for fields in ({"text": "\ud800"}, {"chain": "bank"}):
            with pytest.raises(ValueError):
                installation.ledger.append(AuditEntry("shop", "call", fields))
    assert audit("verify") == "Verified 1 record. By chain: shop 1.\n"


async def test_after_kill_9_under_load_every_answered_call_is_in_the_chain_once(project, shop, audit, sql, installed):
    folder, answered, unrecorded, numbers = project(shop.connectors), [], [], count(1)
    release = asyncio.Event()

    async def during(item):
        if not sql(f"SELECT 1 FROM audit_records WHERE payload LIKE '%\"intent\"%{item}%'"):
            unrecorded.append(item)
        if item == stuck:
            await release.wait()

    async def call(tool, trace):
        result = await wire.call(tool, {"item": trace}, _meta={"traceparent": f"00-{trace}-{'1' * 16}-01"})
        assert not result.get("isError"), result
        answered.append(trace)

    async def load(tool, traces):
        with suppress(aiohttp.ClientError):
            for trace in traces:
                await call(tool, trace)

    shop.during, stuck = during, "f" * 32
    async with folder.serve() as gateway:
        wire = await gateway.wire()
        agents = [load(tool, (f"{n:032x}" for n in numbers)) for tool in ("shop__look", "shop__put") * 8]
        running = asyncio.gather(load("shop__put", [stuck]), *agents)
        await eventually(lambda: len(answered) > 100 and stuck in shop.puts, 60)
        audit("checkpoint", "-o", "under-load")
        gateway.process.kill()
        await running
    release.set()
    assert unrecorded == []
    assert "Nothing is missing" in audit("verify", "--checkpoint", "under-load")

    for _ in range(2):  # the second start must close nothing again
        async with installed():
            pass
    payloads = verified_payloads(audit("export", "--connector", "shop", "-o", "-"), audit("key"))
    outcomes = [each for each in payloads if each["event"] == "call"]
    assert set(Counter(each["trace_id"] for each in outcomes).values()) == {1}
    codes = {each["trace_id"]: each.get("code") for each in outcomes}
    assert {codes[trace] for trace in answered} == {None}
    assert codes[stuck] == "OUTCOME_UNKNOWN"
    assert set(shop.puts) <= {each["trace_id"] for each in payloads if each["event"] == "intent"} <= codes.keys()
