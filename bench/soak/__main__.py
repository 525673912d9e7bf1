"""Many agents use every feature and every kind of connector, for a long time, while upstreams fail."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import uvloop

from bench.soak import growth, records
from bench.soak.clients import Tally
from bench.soak.rounds import SoakRig, soak


def _summary(faults):
    """Show one of the faults that begin alike, so that one kind does not crowd out the others."""
    kinds = defaultdict(list)
    for fault in faults:
        kinds[tuple(fault.split()[:4])].append(fault)
    return [first + (f" ({len(more)} more are like it)" if more else "") for first, *more in kinds.values()]


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=...", description=__doc__)
    parser.add_argument("--minutes", type=int, default=20, help="the number of rounds, each of about a minute")
    parser.add_argument("--agents", type=int, default=100)
    parser.add_argument("--rate", type=float, default=40, help="calls a second, from all agents together")
    parser.add_argument("--censuses", type=Path, help="a file to which each round's full census is added as JSON")
    options, tally = parser.parse_args(), Tally()
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=Path(__file__).parent.parent) as folder:
        rig = SoakRig(Path(folder), None, None, "")
        try:
            server, censuses, faults = uvloop.run(soak(rig, options, tally))
            faults += [*records.faults(rig, server, tally), *growth.faults(censuses)]
            log = (rig.folder / f"{server.port}.log").read_text()
        finally:
            rig.close()
    if (start := log.find("\nTraceback")) >= 0:  # A connector's own lines begin with a time.
        faults.append(f"the gateway logged {log[max(0, start - 300) : start + 4000]}")
    if faults := faults + tally.wrong:
        raise SystemExit("\n".join([f"\nThe soak failed in {len(faults)} ways:", *_summary(faults)]))
    print("\nEvery check held, nothing grew past its allowance, and every answered call is in the chain.")


if __name__ == "__main__":
    main()
