import json
import re
import sqlite3
import subprocess
from contextlib import closing

from tests.auth.conftest import clock, provider  # noqa: F401
from tests.auth.provider import AUDIENCE
from tests.pipeline.upstream import Upstream
from tests.sinks.checks import note
from tests.sinks.commands import command, refused
from tests.support.clock import eventually
from tests.support.gateway import Project, code_of, text_of, write_config

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
IN_TRACE = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
SETTINGS = {"audit": {"bodies": "all"}, "limits": {"approval_wait": "1ms"}}


def on_disk(running):
    """Read by another process: closing the database's file in this one would drop its locks."""
    return subprocess.run(["cat", *running.folder.glob(".swarmgate/records.db*")], capture_output=True).stdout


async def listed(running, *filters):
    return json.loads(await command(running.folder, "audit", "list", "--json", "-n0", *filters))


async def bodies(running):
    return sorted(each["arguments"]["item"] for each in await listed(running, "--event", "call") if "salt" in each)


async def test_erasing_an_owner_leaves_no_byte_of_them_and_the_chain_verifies(start, shop):
    running = await start(shop, **SETTINGS)
    first, second = [await running.wire(token=await running.token(f"owner-7-{n}", owner="owner-7")) for n in "ab"]
    other = await running.wire(token=await running.token("bystander"))
    for size in (10, 900, 3000, 20_000) * 3:  # within a page, and spilling over
        await first.call("shop__look", {"item": "to-forget " * size})
        await other.call("shop__look", {"item": "to-keep"})
    await note(running, 2100)
    for wire, item in ((second, "to-forget"), (other, "to-keep")):
        assert code_of(await wire.call("shop__pay", {"item": item})) == "APPROVAL_REQUIRED"
    await running.perform("halts/halt", token="owner-7-b", reason="owner-7 has left")
    assert b"to-forget" in on_disk(running) and b"owner-7" in on_disk(running)
    before = running.records()

    done = json.loads(await command(running.folder, "audit", "erase", "--owner", " owner-7 ", "--json"))
    assert (done["bodies"], done["approvals"], len(done["tokens"]), done["remains"]) == (13, 1, 2, None)
    assert b"to-forget" not in (left := on_disk(running)) and b"owner-7" not in left and b"bystander" in left
    assert await bodies(running) == ["to-keep"] * 13
    shown = [await running.perform(act) for act in ("tokens/list", "halts/list", "approvals/list")]
    assert "owner-7" not in json.dumps(shown) and [len(each) for each in shown] == [3, 1, 1]
    *same, erasure = running.records()
    assert same == before and (erasure["event"], erasure["subject"]) == ("audit.erase", " ".join(done["tokens"]))
    assert f"Verified {len(before) + 1:,} records" in await command(running.folder, "audit", "verify")
    assert text_of(await first.call("shop__look", {"item": "x"})) == "found x"
    assert code_of(await second.call("shop__look", {"item": "x"})) == "HALTED"


async def test_erasing_a_trace_takes_only_that_trace(start, shop, stores):
    running = await start(shop, **SETTINGS, **stores)
    wire = await running.wire(token=await running.token("keeps-its-name"), label=TRACE)
    await wire.call("shop__pay", {"item": TRACE})
    await wire.call("shop__pay", {"item": "to-forget"}, _meta=IN_TRACE)
    await wire.call("shop__look", {"item": "to-forget"}, _meta=IN_TRACE)
    done = await running.perform("audit/erase", trace=TRACE.upper())
    assert (done["bodies"], done["approvals"], done["tokens"]) == (2, 1, [])
    assert await bodies(running) == [TRACE]
    assert [(it["token_name"], it["arguments"]) for it in await running.perform("approvals/list")] == [
        ("keeps-its-name", {"item": TRACE})
    ]
    assert "Verified" in await command(running.folder, "audit", "verify")
    assert re.search("VACUUM FULL.*BGREWRITEAOF", done["remains"]) if stores else done["remains"] is None


async def test_a_signed_in_callers_name_goes_and_does_not_come_back(start, shop, provider):  # noqa: F811
    oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": [{"when": {"scope": "tools"}}]}
    running = await start(shop, auth={"oidc": oidc | {"name_claim": "sub"}})

    async def call(subject, item):
        wire = await running.wire(token=provider.jwt(sub=subject, scope="tools"))
        await wire.call("shop__look", {"item": item})

    await call("caller-7", "to-forget")
    await call("caller-8", "to-keep")
    assert "Did you mean 'oidc:caller-7'" in await refused(running.folder, "audit", "erase", "--owner", "Caller-7")
    assert "No token has" in await refused(running.folder, "audit", "erase", "--owner", provider.issuer)
    assert "Bodies and salts: 1." in await command(running.folder, "audit", "erase", "--owner", "oidc:caller-7")
    await call("caller-7", "later")
    assert b"caller-7" not in (left := on_disk(running)) and b"caller-8" in left
    assert await bodies(running) == ["later", "to-keep"]


async def test_an_erasure_says_what_a_reader_kept_it_from_clearing(start, shop, monkeypatch):
    monkeypatch.setattr("swarmgate.storage.records.sqlite._LOCK_WAIT_SECONDS", 0.2)
    running = await start(shop)
    await (await running.wire(token=await running.token("owner-7"))).call("shop__look", {"item": "to-forget"})
    with closing(sqlite3.connect(running.folder / ".swarmgate/records.db")) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM audit_records")
        remains = (await running.perform("audit/erase", token="owner-7"))["remains"]
    assert "still reading" in remains and b"to-forget" in on_disk(running)
    await command(running.folder, *remains.partition("To finish: swarmgate ")[2].split())
    assert b"to-forget" not in on_disk(running)


async def test_an_unclear_request_erases_nothing(start):
    running = await start({})
    for words, message in (
        ((), "exactly one"),
        (("--owner=a", "--token=b"), "exactly one"),
        (("--trace=%",), "32 hex"),
    ):
        assert message in await refused(running.folder, "audit", "erase", *words)
    assert not running.records(event="audit.erase")


async def test_bodies_and_salts_expire_and_records_stay(start, shop, stores, monkeypatch):
    monkeypatch.setattr("swarmgate.retention.expiry._ROWS_PER_TRANSACTION", 2)
    running = await start(shop, audit={"retention": "30d"}, **stores)
    wire = await running.wire()

    async def are(*items):
        return await bodies(running) == list(items)

    for _ in range(5):
        await wire.call("shop__look", {"item": "old"})
    await eventually(lambda: are(*["old"] * 5))
    running.clock.skipped += 29 * 86400  # without firing timers, at which a fleet would give up on Redis
    await wire.call("shop__look", {"item": "new"})
    await eventually(lambda: are("new", *["old"] * 5))
    await running.clock.skip(2 * 86400)
    await eventually(lambda: are("new"))
    assert "shop 6" in await command(running.folder, "audit", "verify")


async def test_a_call_in_flight_at_an_erasure_stores_no_body_and_a_later_one_does(start, stack, stores):
    up = await stack.enter_async_context(Upstream().serving())
    running = await start({"up": up.config}, **SETTINGS, **stores)
    erased, other = [await running.wire(token=await running.token(name)) for name in ("erased", "other")]
    held = [erased.start(tool, {"item": "to-forget", "hold": True}) for tool in ("up__read", "up__write")]
    held.append(other.start("up__read", {"item": "to-keep", "hold": True}))
    await up.reached(3)
    await running.perform("audit/erase", token="erased")
    up.finish(3)
    assert [code_of(await each) for each in held] == [None] * 3
    await erased.call("up__read", {"item": "later"})
    await eventually(lambda: len(running.records(event="call")) == 4)
    assert await bodies(running) == ["later", "to-keep"]
    assert stores or b"to-forget" not in on_disk(running)
    assert "Verified" in await command(running.folder, "audit", "verify")


async def test_an_erased_token_keeps_its_flow_tags_which_hold_no_name(start, stack):
    up = await stack.enter_async_context(Upstream().serving())
    tools = {"read": {"flow": ["private", "untrusted"]}, "write": {"flow": ["sends"]}}
    running = await start({"up": up.config | {"tools": tools}}, **SETTINGS)
    wire = await running.wire(token=await running.token("owner-7-a", owner="owner-7"), label="owner-7@example.com")
    await wire.call("up__read", {"item": "owner-7"})
    await running.perform("audit/erase", owner="owner-7")
    assert b"owner-7" not in on_disk(running)
    assert code_of(await wire.call("up__write")) == "APPROVAL_REQUIRED"


async def test_an_erasure_reaches_a_call_in_flight_on_another_replica(start, stack, fleet, tmp_path):
    up = await stack.enter_async_context(Upstream().serving())
    running = await start({"up": up.config}, **SETTINGS, **fleet)
    (folder := tmp_path / "other").mkdir()
    write_config(folder, {"up": up.config}, **SETTINGS, **fleet)
    other = await stack.enter_async_context(Project(folder).run(running.clock))
    wire = await running.wire(token=await running.token("erased"))
    held = wire.start("up__write", {"item": "to-forget", "hold": True})
    await up.reached()
    await other.perform("audit/erase", token="erased")
    up.finish()
    assert code_of(await held) is None
    await eventually(lambda: running.records(event="call"))
    assert "to-forget" not in json.dumps(await listed(running))
