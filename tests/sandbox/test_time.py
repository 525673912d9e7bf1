"""Loops, deadlines, and ending an isolate."""

import asyncio
import os
import subprocess
import sys
import time

import psutil
import pytest

from swarmgate.sandbox.faults import Cause
from tests.support.clock import eventually
from tests.support.gateway import code_of, text_of


def cause_of(result):
    return code_of(result), text_of(result).partition('key="cause">')[2].partition("<")[0]


async def test_an_endless_loop_ends_its_isolate(yard, impatient):
    yard = await yard(isolate_compute="150ms")
    for loop in (
        "for (;;);",
        "for (;;) await null;",
        "await sleep(1); for (;;);",
        "/^(a+)+$/.test('a'.repeat(64) + '!')",
        "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)",
    ):
        result = await yard.fails(loop, ended=True)
        assert cause_of(result) == ("SANDBOX_TIMEOUT", "computing"), loop
        assert "limits.isolate_compute" in text_of(result) and "Ask for less work" in text_of(result)


async def test_a_loop_after_the_call_returned_ends_its_isolate(yard):
    yard = await yard(isolate_compute="150ms")
    for loop in (
        "for (;;);",
        "for (;;) { for (const end = Date.now() + 20; Date.now() < end; ); await sleep(0) }",
        "for (let i = 0; i < 20000; i++) setInterval(() => {}, 1)",
    ):
        isolate = yard.isolate
        assert await yard.text(f"setTimeout(async () => {{ {loop} }}, 10); return 'done'") == "done"
        assert (await eventually(lambda: isolate.fault, 30)).cause is Cause.COMPUTING  # noqa: B023
        await yard.after(isolate, ended=True)


async def test_a_deadline_says_what_the_call_was_doing(yard, site):
    yard = await yard()
    for code, cause, advice, ended in (
        (f"await fetch('{site.url}/hang')", "waiting", "Try once more", False),
        ("await never", "unsettled", "tell a person", False),
        ("for (;;);", "computing", "less work", True),
        (f"fetch('{site.url}/hang'); await sleep(20); for (;;);", "computing", "less work", True),
    ):
        result = await yard.fails(code, ended=ended, tool="brief")
        assert cause_of(result) == ("SANDBOX_TIMEOUT", cause), code
        assert advice in text_of(result) and "part of its work" in text_of(result)
        await eventually(lambda: site.hanging == 0)


async def test_a_loop_that_yields_is_blamed_but_a_call_beside_busy_ones_is_not(yard):
    yard = await yard(isolate_call="20s")
    process = psutil.Process(yard.isolate.pid)
    spin = "for (const end = Date.now() + 50; Date.now() < end; );"

    async def overdue(code):
        call, before = asyncio.create_task(yard.run(code)), sum(process.cpu_times())
        await eventually(lambda: sum(process.cpu_times()) > before + 0.4, 60)
        await yard.gateway.clock.skip(20)
        return cause_of(await call)[1]

    async def other_calls():
        while not judged.done():
            await yard.run(spin)

    judged = asyncio.create_task(overdue("await never"))
    await other_calls()
    assert await judged == "unsettled" and not yard.isolate.fault
    assert await overdue(f"for (;;) {{ {spin} await sleep(0) }}") == "computing"


async def test_the_default_deadline_fails_one_call_and_aborts_its_signal(yard, site):
    yard = await yard(isolate_idle="1h", isolate_call="20s")
    first = asyncio.create_task(yard.run(f"globalThis.seen = signal; await fetch('{site.url}/hang')"))
    await eventually(lambda: site.hanging == 1)
    await yard.gateway.clock.skip(12)
    second = asyncio.create_task(yard.text(f"return (await fetch('{site.url}/meet/2')).text()"))
    await eventually(lambda: site.met == 1)
    await yard.gateway.clock.skip(8)
    assert cause_of(await first) == ("SANDBOX_TIMEOUT", "waiting")
    assert await yard.text(f"await fetch('{site.url}/meet/2'); return seen.aborted") == "true"
    assert await second == "hello"


async def test_calls_overlap(yard, site):
    yard = await yard()
    calls = (yard.text(f"await fetch('{site.url}/meet/20'); return {n}") for n in range(20))
    assert await asyncio.gather(*calls) == [str(n) for n in range(20)]


@pytest.mark.skipif(sys.platform != "linux", reason="pins processes to a core")
async def test_waiting_for_a_core_is_not_computing(yard):
    yard = await yard(isolate_compute="300ms")
    core = {max(os.sched_getaffinity(0))}
    spin = [sys.executable, "-S", "-c", "import time\nprint(flush=True)\nwhile time.process_time() < 5: pass"]
    rivals = [subprocess.Popen(spin, stdout=subprocess.PIPE, start_new_session=True) for _ in range(5)]
    try:
        for rival in rivals:
            await asyncio.to_thread(rival.stdout.readline)
        for pid in (yard.isolate.pid, *(rival.pid for rival in rivals)):
            os.sched_setaffinity(pid, core)
        began = time.monotonic()
        work = """const used = () => process.cpuUsage().user + process.cpuUsage().system;
            for (const end = used() + 100e3; used() < end; ); return 1"""
        assert await yard.text(work) == "1"
        assert time.monotonic() - began > 0.3, "the rivals did not slow it past the limit"
    finally:
        for rival in rivals:
            rival.kill()
            rival.communicate()


async def test_ending_an_isolate_aborts_its_requests_and_is_safe_twice(yard, site):
    yard = await yard()
    isolate = yard.isolate
    call = asyncio.create_task(yard.run(f"setInterval(() => fetch('{site.url}/hang'), 20); await never"))
    await eventually(lambda: site.hanging >= 3)
    await asyncio.gather(isolate.close(), isolate.close())
    await isolate.close()
    assert code_of(await call) == "OUTCOME_UNKNOWN"
    await yard.after(isolate, ended=True)
    await eventually(lambda: site.hanging == 0)
