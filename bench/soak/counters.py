"""Three kinds of writer that add to guarded counters, with writes that sometimes land late.

Plain writers each have a token. Those with receipts share one token and one label, so that only a receipt tells their
reads apart. Scripts use `retryStale` on the counters of both.
"""

import asyncio
import json
import random
from collections import Counter

from bench.rig import print_table
from bench.soak.clients import OUTAGE_CODES, RUN, pause, too_few
from swarmgate.guards.shared_state import receipts
from tests.support.gateway import code_of, text_of
from tests.support.ports import free_port

_WRITERS = {"plain": 10, "receipts": 6, "scripts": 2}
_KEYS = {"plain": ("a", "b"), "receipts": ("c", "d")}  # Each connector has the name of its writers.
_WAYS = {"quick": 85, "slow": 5, "proxy error": 5, "hang up": 5}
_EXPECTED = {None, "left", "STALE_STATE", "STATE_BUSY", "READ_FIRST", *OUTAGE_CODES}
_EXPECTED_OF_SCRIPTS = {None, "left", "SANDBOX_TIMEOUT", *OUTAGE_CODES}
_SCRIPT = """
const [connector, write] = %s;
let attempts = 0;
await retryStale(async () => {
  attempts++;
  const was = await tools[connector + "__get"]({key: write.key});
  await new Promise((resolve) => setTimeout(resolve, 300));
  await tools[connector + "__set"]({...write, was});
});
return attempts;
"""


def _connector(base, name):
    keys = {"get": {"reads": [name + ".{key}"], "verb": "query"}, "set": {"writes": [name + ".{key}"]}}
    return {"url": f"{base}/mcp", "era": "modern", "tools": keys, "receipts": name == "receipts"}


class Counters:
    def __init__(self, rig):
        rig.start(["-m", "bench.soak.counter_server", port := free_port()], port, None)
        self._base = f"http://127.0.0.1:{port}"
        self.connectors = {name: _connector(self._base, name) for name in _KEYS}
        self._chance, self._ends, self._retried = random.Random(0), {kind: Counter() for kind in _WRITERS}, 0

    async def prepare(self, gateway):
        self._http, tokens = gateway.http, {"receipts": await gateway.token()}
        kinds = Counter(_WRITERS).elements()
        self._writers = [(kind, await gateway.wire(token=tokens.get(kind), label="writer")) for kind in kinds]

    def tasks(self, stop):
        return [self._add_up(kind, wire, stop) for kind, wire in self._writers]

    async def _add_up(self, kind, wire, stop):
        chance = self._chance
        while await pause(stop, chance.uniform(0, 4) if kind == "scripts" else 0.01):
            connector = chance.choice(list(_KEYS)) if kind == "scripts" else kind
            [way] = chance.choices(list(_WAYS), _WAYS.values())
            arguments = {"key": chance.choice(_KEYS[connector]), "way": way, "writer": kind}
            if kind == "scripts":
                write = wire.start(RUN, {"code": _SCRIPT % json.dumps([connector, arguments])})
            else:
                read = await wire.call(f"{connector}__get", {"key": arguments["key"]})
                await asyncio.sleep(chance.uniform(0, 1))
                if read.get("isError"):
                    continue
                if kind == "receipts":
                    arguments[receipts.ARGUMENT] = [read["_meta"][receipts.META]]
                write = wire.start(f"{connector}__set", arguments | {"was": int(text_of(read))})
            await asyncio.wait([write], timeout=(0.8 if kind == "scripts" else 0.3) if way == "hang up" else None)
            self._ends[kind][end := "left" if write.cancel() else code_of(write.result())] += 1
            self._retried += kind == "scripts" and end is None and int(text_of(write.result())) > 1

    async def faults(self, rounds):
        async with self._http.get(f"{self._base}/counts") as response:
            counts = Counter(await response.json() | {"script retried": self._retried})
        rows, faults = [], list(too_few(counts, ["script retried"], rounds // 2))
        for kind, ends in self._ends.items():
            landed, late, erased = (counts[f"{kind} {what}"] for what in ("landed", "late", "erased"))
            rows.append([kind, landed, late, erased, dict(ends)])
            unexpected = ends.keys() - (_EXPECTED_OF_SCRIPTS if kind == "scripts" else _EXPECTED)
            checks = {
                f"{erased} updates were lost": erased,
                "an acknowledged write never landed": landed < ends[None],
                f"the refusals {unexpected} were not expected": unexpected,
            }
            faults += [f"{kind}: {fault}" for fault, happened in checks.items() if happened]
            faults += [
                *too_few(counts, [f"{kind} landed"], 3 * rounds),
                *too_few(counts, [f"{kind} late"], rounds // 4),
            ]
        print_table("Guarded writes", ["Writers", "Landed", "Late", "Erased another", "Endings"], rows)
        print(f"\nScripts that succeeded after a retry: {self._retried}.")
        return faults
