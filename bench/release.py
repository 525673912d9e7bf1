"""This checkout's gateway beside an earlier commit's, with the same settings, on one upstream."""

import compileall
import subprocess
import sys
from pathlib import Path

from bench.calls import FIGURES, checked, governed
from bench.load import Caller, interleave
from bench.payloads import articles, masked_customers
from bench.rig import Rig, print_table

ROWS = [(kb, form, connections) for kb in (1, 100) for form in ("personal", "clean") for connections in (1, 16)]


def earlier_rig(rig):
    """A rig whose processes import the earlier commit's source. They use this checkout's libraries."""
    (folder := rig.folder / "earlier").mkdir()
    archive = subprocess.run(["git", "archive", rig.against, "src"], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        raise SystemExit(f"The commit {rig.against} cannot be read:\n{archive.stderr.decode()}")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)
    earlier = Rig(folder, rig.seconds, rig.rounds, rig.only, rig.against)
    earlier.env["PYTHONPATH"] = str(folder / "src")
    # Were the installed package to win, the suite would compare this checkout with itself.
    command = [sys.executable, "-c", "import swarmgate; print(swarmgate.__file__)"]
    if not subprocess.check_output(command, env=earlier.env, text=True).startswith(str(folder)):
        raise SystemExit("The earlier commit's source is not the one that Python imports.")
    return earlier


async def run(rig):
    upstream, earlier, rows = rig.upstream(), earlier_rig(rig), []
    try:
        gateways = [governed(each, upstream, "modern") for each in (rig, earlier)]
        for kb, form, connections in ROWS:
            if rig.only not in (name := f"{kb} KB {form}, {connections}"):
                continue
            step = checked("up__read", kb, articles(kb) if form == "clean" else masked_customers(kb), form=form)
            contenders = [
                (gateway, [await Caller.connect(gateway, "modern") for _ in range(connections)], step)
                for gateway in gateways
            ]
            ours, theirs = await interleave(rig, contenders)
            for caller in (caller for _, callers, _ in contenders for caller in callers):
                await caller.close()
            pairs = [f"{getattr(ours, key):{style}} / {getattr(theirs, key):{style}}" for key, style in FIGURES]
            rows.append([name, f"{ours.over(theirs):.2f}", *pairs])
    finally:
        earlier.close()
    columns = ["Result, connections", "Ratio", "Calls a second", "p50 ms", "p99 ms", "CPU µs a call"]
    print_table(f"Release: this checkout / {rig.against}", columns, rows)
