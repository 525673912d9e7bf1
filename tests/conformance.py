"""The official MCP conformance suite, run through `swarmgate serve` in every pairing of client and upstream era."""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from deno import find_deno_bin
from ruamel.yaml import YAML

from tests.support.gateway import MASTER_KEY, Project, write_config
from tests.support.outside import npm_packages, sdk_fixture
from tests.support.ports import free_port
from tests.support.servers import listening

SUITE, RELEASE = "@modelcontextprotocol/conformance", "0.2.0-alpha.12"
SCORED = {"2026-07-28": 37, "2025-11-25": 30}

# The fixture's tools behind these scenarios work in one era only. tests/server covers the bridges between eras.
MODERN_ONLY = {
    f"input-required-result-{name}"
    for name in (
        "basic-elicitation",
        "basic-sampling",
        "basic-list-roots",
        "request-state",
        "multiple-input-requests",
        "multi-round",
        "non-tool-request",
        "result-type",
        "tampered-state",
        "capability-check",
    )
}
LEGACY_ONLY = {
    "tools-call-elicitation",
    "tools-call-sampling",
    "elicitation-sep1034-defaults",
    "elicitation-sep1330-enums",
}

# The client's revision, the upstream's era, and the scenarios that may fail.
PAIRINGS = (
    ("2026-07-28", "modern", set()),
    ("2025-11-25", "legacy", set()),
    ("2026-07-28", "legacy", MODERN_ONLY),
    ("2025-11-25", "modern", LEGACY_ONLY),
)


async def run_suite(suite, fixture, revision, era, folder):
    """The checks of each scored scenario that ran, and the gateway's log."""
    write_config(
        folder, {"fixture": {"url": fixture, "prefix": False, "era": era}}, mask=False, auth={"anonymous": True}
    )
    async with Project(folder).serve() as gateway:
        runner = await asyncio.create_subprocess_exec(
            *(find_deno_bin(), "run", "-q", "--allow-read", "--allow-write=.", "--allow-env", "--allow-sys"),
            *("--allow-net=127.0.0.1", suite / "dist/index.js", "server", "--url", f"{gateway.url}/mcp"),
            *("--requirements", revision, "-o", "results"),
            cwd=folder,
            stdout=asyncio.subprocess.DEVNULL,
        )
        try:
            await asyncio.wait_for(runner.wait(), 300)
        finally:
            if runner.returncode is None:
                runner.kill()
    checks = {
        scenario: json.loads(file.read_text())
        for scenario in YAML(typ="safe").load(suite / f"requirements/{revision}.yaml")["server"]
        for file in folder.glob(f"results/server-{scenario}-????-??-??T*/checks.json")
    }
    return checks, gateway.log.read_text()


def report(revision, era, may_fail, checks, log):
    """Print one row, and below it whatever is wrong. Returns whether all is well."""
    failures = {
        scenario: failed[0].get("errorMessage") or failed[0]["description"]
        for scenario, each in checks.items()
        if (failed := [check for check in each if check["status"] == "FAILURE"])
    }
    faults = [f"{scenario}: {why}" for scenario, why in failures.items() if scenario not in may_fail]
    if len(checks) != SCORED[revision]:
        faults.append(f"{len(checks)} scenarios ran, not {SCORED[revision]}")
    if "Traceback" in log:
        faults.append(f"the gateway logged a traceback:\n{log}")
    passed = f"{len(checks) - len(failures)}/{SCORED[revision]}"
    print(f"{revision:<12}{era:<10}{passed:<8}{len(failures.keys() & may_fail):<9}{'FAILED' if faults else 'ok'}")
    for fault in faults:
        print(f"    {fault}")
    return not faults


def main():
    os.environ["SWARMGATE_MASTER_KEY"] = MASTER_KEY
    os.environ.pop("SWARMGATE_CONFIG", None)
    suite, port, well = npm_packages(f"conformance-{RELEASE}", f"{SUITE}@{RELEASE}") / SUITE, free_port(), True
    print(f"{'client':<12}{'upstream':<10}{'passed':<8}one-era")
    with listening(sdk_fixture(port), port):
        for revision, era, may_fail in PAIRINGS:
            with tempfile.TemporaryDirectory() as folder:
                found = asyncio.run(run_suite(suite, f"http://127.0.0.1:{port}/mcp", revision, era, Path(folder)))
            well &= report(revision, era, may_fail, *found)
    return 0 if well else 1


if __name__ == "__main__":
    sys.exit(main())
