"""This checkout's gateway beside an earlier commit's, with the same settings, on one upstream.

Each is installed as a user has it: in an environment of its own, with no extra, at the versions that it pins.
"""

import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from bench.calls import FIGURES, checked, governed
from bench.load import Caller, at_rest, interleave
from bench.payloads import articles, masked_customers
from bench.rig import Rig, print_table

ROOT = Path(__file__).parents[1]
ROWS = [(kb, form, connections) for kb in (1, 100) for form in ("personal", "clean") for connections in (1, 16)]
START = "start and memory"  # `--only start` measures these figures alone.
START_FIGURES = (("Ready after s", ".2f"), ("CPU s until idle", ".2f"), ("Idle MB", ".1f"), ("First call ms", ".1f"))


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr.decode()}")
    return done.stdout


def earlier_source(rig):
    (source := rig.folder / "source").mkdir()
    output_of("tar", "-x", cwd=source, input=output_of("git", "archive", rig.against, cwd=ROOT))
    return source


def installed(rig, name, source):
    """Return a rig whose gateways run an installed copy of `source`."""
    (folder := rig.folder / name).mkdir()
    own = Rig(folder, rig.seconds, rig.rounds, rig.only, rig.against)
    own.python = folder / "env/bin/python"
    own.env.pop("PYTHONPATH", None)  # It could make both rigs import the same code.
    uv = (sys.executable, "-m", "uv")
    output_of(*uv, "venv", "--python", sys.executable, folder / "env")
    options = ("--compile-bytecode", "--reinstall-package", "swarmgate", "--constraint", source / "constraints.txt")
    output_of(*uv, "pip", "install", "--python", own.python, *options, source)
    return own


def read_step(kb, form):
    return checked("up__read", kb, articles(kb) if form == "clean" else masked_customers(kb), form=form)


async def compare_calls(rig, gateways):
    rows = []
    for kb, form, connections in ROWS:
        if rig.only not in (name := f"{kb} KB {form}, {connections}"):
            continue
        contenders = [
            (gateway, [await Caller.connect(gateway, "modern") for _ in range(connections)], read_step(kb, form))
            for gateway in gateways
        ]
        ours, theirs = await interleave(rig, contenders)
        for caller in (caller for _, callers, _ in contenders for caller in callers):
            await caller.close()
        pairs = [f"{getattr(ours, key):{style}} / {getattr(theirs, key):{style}}" for key, style in FIGURES]
        rows.append([name, f"{ours.over(theirs):.2f}", *pairs])
    if rows:
        columns = ["Result, connections", "Ratio", "Calls a second", "p50 ms", "p99 ms", "CPU µs a call"]
        print_table(f"Release: this checkout / {rig.against}", columns, rows)


async def one_start(rig, stopped):
    """Start a stopped gateway again, and return its `START_FIGURES`. The first call shows work that was put off."""
    gateway = rig.serve(stopped.folder, stopped.port, stopped.token)
    await at_rest([gateway])
    idle = gateway.ready_after, gateway.cpu(), gateway.megabytes()
    caller, step = await Caller.connect(gateway, "modern"), read_step(1, "personal")
    began = time.perf_counter()
    await step(caller)
    first_call = (time.perf_counter() - began) * 1000
    await caller.close()
    gateway.stop()
    return *idle, first_call


async def compare_starts(rig, rigs, stopped):
    """The two start in turn, and each ratio is the median of the rounds' ratios. Below 1 is better."""
    rounds = [[await one_start(*each) for each in zip(rigs, stopped, strict=True)] for _ in range(rig.rounds)]
    rows = []
    for place, (name, style) in enumerate(START_FIGURES):
        pairs = [(ours[place], theirs[place]) for ours, theirs in rounds]
        medians = " / ".join(f"{median(each):{style}}" for each in zip(*pairs, strict=True))
        rows.append([name, f"{median(ours / theirs for ours, theirs in pairs):.2f}", medians])
    print_table(f"Release, {START}: this checkout / {rig.against}", ["Figure", "Ratio", "Medians"], rows)


async def run(rig):
    upstream = rig.upstream()
    with (
        closing(installed(rig, "current", ROOT)) as current,
        closing(installed(rig, "earlier", earlier_source(rig))) as earlier,
    ):
        gateways = [governed(each, upstream, "modern") for each in (current, earlier)]
        for gateway in gateways:
            gateway.stop()
        # The starts come first, while neither data folder holds the records of many calls.
        if rig.only in START:
            await compare_starts(rig, (current, earlier), gateways)
        restarted = zip((current, earlier), gateways, strict=True)
        await compare_calls(rig, [own.serve(each.folder, each.port, each.token) for own, each in restarted])
