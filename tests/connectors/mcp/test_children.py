"""Stdio servers: their surroundings, their number and their end."""

import asyncio
import json
import logging
import os
import shlex

import psutil
import pytest

from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of
from tests.support.misbehaving import journal, stdio, told


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wrapped(connector):
    return {"command": "sh", "args": ["-c", shlex.join([connector["command"], *connector["args"]]) + "; true"]}


async def pid_of(wire):
    return told(await wire.call("bad__read"))["pid"]


async def test_a_banner_is_logged_and_skipped(front, caplog):
    caplog.set_level(logging.INFO, "swarmgate")
    _, wire = await front(stdio(banner=True))
    assert told(await wire.call("bad__write", {"keep": 1}))["kept"] == 1
    assert "bad printed: Listening!" in caplog.text


async def test_a_reply_after_other_output_is_used_unless_a_clean_one_comes(front):
    running, wire = await front(stdio())
    assert told(await wire.call("bad__write", {"keep": 1, "quote": True}))["kept"] == 1
    call = wire.start("bad__write", {"keep": 2, "quote": True, "printed": 'Saving {"id": 1}... '})
    while not call.done():
        await running.clock.skip(0.25)
        await asyncio.wait([call], timeout=0.02)
    assert told(await call)["kept"] == 2


async def test_a_child_gets_the_config_folder_and_few_variables(front, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE_TO_THE_GATEWAY", "1")
    monkeypatch.setenv("no_proxy", "localhost")
    _, wire = await front(stdio() | {"env": {"LOG": "quiet"}}, mask=False)
    child = told(await wire.call("bad__read", {"surroundings": True}))
    assert os.path.samefile(child["folder"], tmp_path)
    assert child["group"] == child["pid"]
    assert {"PATH", "LOG", "no_proxy"} <= set(child["variables"])
    assert not {"PRIVATE_TO_THE_GATEWAY", "SWARMGATE_MASTER_KEY"} & set(child["variables"])


async def test_a_missing_launcher_is_named(start):
    wire = await (await start({"a": {"command": "no-such-npx"}, "b": {"command": "npx -y thing"}})).wire()
    assert "connector a" in (text := text_of(await wire.call("a__read"))) and "'no-such-npx' is not on PATH" in text
    assert "put its arguments under args" in text_of(await wire.call("b__read"))


async def test_a_dead_child_fails_its_calls_with_its_last_words_and_starts_again(front, tmp_path):
    _, wire = await front(stdio())
    first, pending = await pid_of(wire), wire.start("bad__read", {"hang": True})
    await eventually(lambda: len(journal(tmp_path, "tools/call")) == 2)
    assert code_of(await wire.call("bad__write", {"die": True})) == "OUTCOME_UNKNOWN"
    assert code_of(await pending) == "UPSTREAM_UNAVAILABLE"
    assert "exited with status 3; its last output was: out of cheese" in text_of(await pending)
    assert await pid_of(wire) != first
    assert len(journal(tmp_path, "tools/call")) == 4


async def test_children_that_come_and_go_leave_no_pipe_task_or_slot(front):
    gateway, wire = await front(stdio())

    def held():
        return psutil.Process().num_fds(), len(asyncio.all_tasks()), len(gateway.gateway.context.children)

    await pid_of(wire)
    before = held()
    for _ in range(4):
        await wire.call("bad__read", {"die": True})
        await pid_of(wire)
    await eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


async def test_at_the_cap_the_longest_idle_child_closes_and_a_busy_one_never(front, tmp_path):
    gateway, first = await front(stdio(), limits={"children": 2})
    second, third = await gateway.wire(), await gateway.wire()
    kept, evicted = await pid_of(first), await pid_of(second)
    await gateway.clock.skip(121)
    await pid_of(first)
    await pid_of(third)
    await eventually(lambda: ended(evicted))
    assert await pid_of(first) == kept
    busy = [wire.start("bad__read", {"hang": True}) for wire in (first, third)]
    await eventually(lambda: len(journal(tmp_path, "tools/call")) == 7)
    refused = await second.call("bad__read")
    assert code_of(refused) == "SERVER_BUSY" and "limits.children" in text_of(refused)
    for call in busy:
        call.cancel()


async def test_an_idle_child_is_reaped_with_its_whole_group_and_its_tools_stay(front):
    gateway, wire = await front(wrapped(stdio(stubborn=True)))
    pid = await pid_of(wire)
    await gateway.clock.skip(29 * 60)
    await gateway.sweep()
    assert len(gateway.gateway.context.children) == 1

    async def swept():
        await gateway.clock.skip(60)  # again and again, as a sweep that is under way has not yet set its next timer
        return not len(gateway.gateway.context.children)

    await eventually(swept)
    await eventually(lambda: ended(pid))
    assert "bad__read" in await wire.tools()


async def test_children_do_not_outlive_a_killed_gateway(project):
    async with project({"bad": wrapped(stdio(stubborn=True))}).serve() as gateway:
        pid = await pid_of(await gateway.wire())
        family = [each.pid for each in psutil.Process(gateway.process.pid).children(recursive=True)]
        assert pid in family
        gateway.process.kill()
        await eventually(lambda: all(map(ended, family)))


@pytest.mark.parametrize("concurrent", [False, True])
async def test_writes_take_turns_unless_the_connector_is_concurrent(front, concurrent):
    _, wire = await front(stdio() | {"concurrent": concurrent})
    writes = await asyncio.gather(*(wire.call("bad__write", {"wait": 0.5 if concurrent else 0.03}) for _ in range(5)))
    assert any(told(each)["asked"]["overlapped"] for each in writes) == concurrent


async def test_a_query_does_not_wait_for_a_write(front, tmp_path):
    _, wire = await front(stdio())
    write = wire.start("bad__write", {"hang": True})
    await eventually(lambda: journal(tmp_path, "tools/call"))
    assert told(await wire.call("bad__read"))["tool"] == "read" and not write.done()
    write.cancel()


async def test_a_reply_is_the_same_however_it_is_cut(front):
    _, wire = await front(stdio(), limits={"result_size": "4MB"})
    for size, pieces in ((50, 1), (100_000, 4093), (1_000_000, None)):
        reply = await wire.call("bad__read", {"size": size, "pieces": pieces})
        assert json.loads(text_of(reply))["pad"] == "é" * size
