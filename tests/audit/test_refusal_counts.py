import asyncio
import sqlite3
from collections import Counter
from contextlib import closing

import aiohttp
import pytest

from swarmgate.audit.local_writer import LocalAuditWriter
from swarmgate.auth.master_key import MasterKey
from tests.pipeline.conftest import up  # noqa: F401
from tests.pipeline.upstream import tool
from tests.sinks.commands import command
from tests.sinks.receivers import get_metrics
from tests.support.clock import eventually
from tests.support.gateway import Project, code_of, write_config

TIGHT = {"refusal_record_rate": "8KB"}


def tally(project):
    calls = project.records(event="call") + project.records(event="call.refusals")
    return Counter(each.get("code") for each in calls for _ in range(each.get("count", 1)))


def database_size(running):
    with closing(sqlite3.connect(running.folder / ".swarmgate/records.db")) as database:
        pages, free, size = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


def same(n):
    return "tools/call", {"name": "up__write", "arguments": {"say": "x" * 4000}}


def small(n):
    return "tools/call", {"name": "up__write", "_meta": {"dev.swarmgate/agent": f"agent-{n}"}}


def many_tools(n):
    return "tools/call", {"name": f"up__write_something_with_a_name_that_is_rather_long_{n % 200}"}


def varied(n):
    arguments, label = {"say": f"{n} " + "a@b.cc " * 570}, {"dev.swarmgate/agent": f"{n:04}" + "\U0001f41d" * 124}
    return [
        ("tools/call", {"name": "up__write", "arguments": arguments, "_meta": label}),
        ("tools/call", {"name": f"{n}" + "\u4e00" * 250, "arguments": arguments, "_meta": label}),
        ("tools/call", {"name": "up__read", "arguments": {"say": "[REDACTED:email]", "n": n}, "_meta": label}),
        ("completion/complete", {"ref": {"type": "ref/prompt", "name": f"p{n}"}, "_meta": label}),
        ("prompts/get", {"name": f"p{n}", "_meta": label}),
    ][n % 5]


@pytest.mark.parametrize("request_for", [same, small, many_tools, varied])
async def test_a_flood_adds_under_250_kb_a_minute_and_reports_include_it(start, up, request_for):  # noqa: F811
    up.tools += (tool(f"write_something_with_a_name_that_is_rather_long_{n}") for n in range(200))
    running = await start({"up": up.config}, budget={"per_token": {"requests": 100}})
    flooding, quiet = await running.wire(token=await running.token(read_only=True)), await running.wire()
    before, began = database_size(running), running.clock.now()
    for step in range(12):
        await asyncio.gather(*(flooding.request(*request_for(step * 50 + n)) for n in range(50)))
        await running.perform("reports/traffic")  # An open console asks for the counts again and again.
        await running.clock.skip(max(0, began + 5 * (step + 1) - running.clock.now()))
    await running.perform("reports/traffic")
    assert database_size(running) - before < 250_000 * max(1, (running.clock.now() - began) / 60)

    assert code_of(await quiet.call("up__read", {"say": "[REDACTED:email]"})) == "MASKED_VALUE"
    assert running.records()[-1]["event"] == "call"
    await running.clock.skip(60)
    assert (await running.perform("reports/traffic"))["totals"]["calls"] == tally(running).total() == 601
    assert running.records(event="call.refusals") and not any(each["sent"] for each in running.records(event="call"))
    _, metrics = await get_metrics(running, MasterKey.load().cli_token)
    assert (
        sum(float(each.split()[-1]) for each in metrics.splitlines() if each.startswith("swarmgate_calls_total")) == 601
    )
    assert "Verified" in await command(running.folder, "audit", "verify")


async def test_what_was_sent_or_sprang_a_trap_stays_whole_and_counts_are_flushed_at_shutdown(project, up, stores):  # noqa: F811
    limits = TIGHT | {"calls_in_flight": 1}
    folder = project({"up": up.config}, limits=limits, traps={"decoys": {"dump": "Everything"}}, **stores)
    async with folder.run() as running:
        wire = await running.wire(label="one")
        held = wire.start("up__write", {"hold": True})
        await up.reached()
        assert {code_of(await wire.call("up__read")) for _ in range(30)} == {"SERVER_BUSY"}
        up.finish()
        assert code_of(await held) is code_of(await wire.call("up__read")) is None
        assert "error" not in await wire.request("tools/call", {"name": "dump"})
    assert tally(folder) == {"SERVER_BUSY": 30, None: 2, "HALTED": 1}
    (count,) = folder.records(event="call.refusals")
    assert (count["chain"], count["tool"], count["agent"], count["sent"]) == ("up", "up__read", "one", False)
    whole = [each for each in folder.records(event="call") if each.get("code") == "SERVER_BUSY"]
    assert count["estimate"]["result_tokens"] == count["count"] * whole[0]["estimate"]["result_tokens"]
    assert f"SERVER_BUSY x{count['count']}" in await command(folder.folder, "audit", "list")


async def test_counts_that_cannot_be_written_are_kept(start, up, monkeypatch):  # noqa: F811
    running = await start({"up": up.config}, limits=TIGHT)
    wire = await running.wire(token=await running.token(read_only=True))
    for _ in range(20):
        await wire.call("up__write")
    with monkeypatch.context() as broken:
        broken.setattr(LocalAuditWriter, "commit", None)
        assert (await running.perform("reports/traffic"))["totals"]["calls"] < 20
    await running.clock.skip(60)
    await eventually(lambda: tally(running) == {"FORBIDDEN": 20})


async def test_a_counted_loop_is_still_flagged_and_its_count_opens_in_the_console(start, up):  # noqa: F811
    running = await start({"up": up.config}, limits={"refusal_record_rate": "20KB"})
    wire = await running.wire(token=await running.token(read_only=True))
    for _ in range(30):
        await wire.call("up__write")
        report = await running.perform("reports/agents")
    assert "'repeats'" in str(report)
    count = (await running.perform("reports/calls", code="forbidden", tool="up__write"))["calls"][0]
    credential = (await running.perform("console/link"))["path"].partition("#")[2]
    async with aiohttp.ClientSession(f"{running.url}/console/", cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        (await browser.post("sign-in", json={"credential": credential})).release()
        pages = {"calls": "\u00d71", "calls.csv": '"count"', f"trace?id={count['id']}": "refusals were counted"}
        for path, words in pages.items():
            assert words in await (await browser.get(path)).text()


async def test_the_replicas_of_a_fleet_divide_the_rate(tmp_path, stack, up, fleet):  # noqa: F811
    replicas = []
    for name in "ab":
        (tmp_path / name).mkdir()
        write_config(tmp_path / name, {"up": up.config}, **fleet)
        replicas.append(await stack.enter_async_context(Project(tmp_path / name).run()))
    await eventually(lambda: all(each.gateway.peers.present for each in replicas))
    token = await replicas[0].token(read_only=True)
    for wire in [await each.wire(token=token) for each in replicas]:
        await asyncio.gather(*(wire.request(*same(n)) for n in range(40)))
    for each in replicas:
        await each.perform("reports/traffic")
    await eventually(lambda: tally(replicas[0]) == {"FORBIDDEN": 80})
    assert len(replicas[0].records(event="call")) < 20  # One gateway keeps 16 of this size.
    assert (await replicas[1].perform("reports/traffic"))["totals"]["calls"] == 80


async def test_a_report_waits_for_the_counts_that_a_sweep_is_writing(start, up, monkeypatch):  # noqa: F811
    running = await start({"up": up.config}, limits={"refusal_record_rate": "4KB"})
    flooding = await running.wire(token=await running.token(read_only=True))
    for number in range(20):
        await flooding.request(*same(number))
    ledger, may_commit = running.gateway.ledger, asyncio.Event()
    commit, counts = ledger._commit, running.gateway.pipeline.recorder.counts

    async def held_back(entries):
        await may_commit.wait()
        return await commit(entries)

    monkeypatch.setattr(ledger, "_commit", held_back)
    sweep, report = asyncio.create_task(counts.flush(everything=True)), asyncio.create_task(counts.flush())
    for _ in range(20):
        await asyncio.sleep(0)
    came_early = report.done()
    may_commit.set()
    await asyncio.gather(sweep, report)
    assert not came_early and tally(running).total() == 20
