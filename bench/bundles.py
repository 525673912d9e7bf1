"""Starting, calling and keeping bundles, in this process and without HTTP, so that the sandbox is what is measured."""

import os
import subprocess
import time
from statistics import median

import psutil
from deno import find_deno_bin

from bench.rig import LOAD_CORE, MEASURED_CORE, print_table
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.protocol.trace import Trace
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.sandbox import Sandbox
from tests.support.outside import npm_packages

LIBRARIES = ("zod@4.1.12", "yaml@2.8.1", "ajv@8.17.1")
ENTRY = """
import * as z from "zod";
import * as yaml from "yaml";
import Ajv from "ajv";
const Order = z.object({ id: z.number() });
swarmgate.connector({ tools: {
  check: { verb: "query", handler: (order) => Order.parse(order) },
  rest: { handler: () => [Object.keys(z), Object.keys(yaml), new Ajv().validate({}, 1)] },
} });
"""
IDLE = 100


class NoEffects:
    def log(self, level, text):
        print(text)

    def keep_state(self, state):
        pass


def build():
    folder = npm_packages("bench-libraries", *LIBRARIES).parent
    (folder / "entry.js").write_text(ENTRY)
    command = [
        find_deno_bin(),
        "bundle",
        "--quiet",
        "--minify",
        "--format",
        "iife",
        "--platform",
        "browser",
        "entry.js",
    ]
    return Bundle(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)


async def checked_call(isolate, number):
    if await isolate.call("tool", "check", {"id": number}, Trace.start()) != {"id": number}:
        raise RuntimeError("the bundle gave a wrong reply")


async def first_answer(sandbox, bundle):
    """Milliseconds from nothing running to the first call's answer."""
    began = time.perf_counter()
    isolate = await sandbox.start(bundle, {}, None, NoEffects())
    await checked_call(isolate, 1)
    took = (time.perf_counter() - began) * 1000
    await isolate.close()
    return took


async def run(rig):
    if LOAD_CORE is not None:
        os.sched_setaffinity(0, {LOAD_CORE, MEASURED_CORE})  # workers are processes of their own
    bundle, colds, wakes = build(), [], []
    warm = Sandbox(rig.folder / "warm", b"key", Clock(), Limits())
    await first_answer(warm, bundle)
    for number in range(rig.rounds * 3):
        await warm.settled()
        cold = Sandbox(rig.folder / "warm", f"key {number}".encode(), Clock(), Limits())  # no spare, and no cache
        colds.append(await first_answer(cold, bundle))
        await cold.close()
        wakes.append(await first_answer(warm, bundle))
    isolates = [await warm.start(bundle, {}, None, NoEffects()) for _ in range(IDLE)]
    for isolate in isolates:
        await checked_call(isolate, 1)
    await warm.settled()
    weight = sum(psutil.Process(isolate.pid).memory_full_info().pss for isolate in isolates) / IDLE / 2**20
    calls = []
    for number in range(2000):
        began = time.perf_counter()
        await checked_call(isolates[0], number)
        calls.append((time.perf_counter() - began) * 1000)
    for each in (*isolates, warm):
        await each.close()
    cold, wake = median(colds), median(wakes)
    columns = ["Cold start ms", "Waking ms", "Ratio", "Warm call ms", f"PSS MB each, of {IDLE} idle"]
    row = [f"{cold:.0f}", f"{wake:.0f}", f"{wake / cold:.2f}", f"{median(calls):.2f}", f"{weight:.1f}"]
    print_table(f"A bundle of {len(bundle.source) / 1024:.0f} KB", columns, [row])
