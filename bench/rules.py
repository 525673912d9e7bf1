"""What rules cost a call, and how long a replay of recorded calls takes."""

import json
import random
import time

from bench.calls import checked
from bench.console import entry
from bench.load import Caller, interleave
from bench.payloads import masked_customers
from bench.rig import print_table
from swarmgate.audit import stored
from swarmgate.audit.sealer import Sealer
from swarmgate.audit.signing import Authority
from swarmgate.clock import Clock
from swarmgate.storage.records import Records

RECORDED, BATCH = 100_000, 5000
ON_CALLS = ("args.kb > 500", 'args.key.startsWith("prod-")', 'caller.name == "intern" && verb != "query"')
ON_RECORDS = ("args.changes.credit_limit > 500", 'args.changes.status == "suspended"', 'args.note.contains("urgent")')


def hundred_rules(tools, conditions):
    """Three are for these tools, and the rest for others."""
    return [
        {"name": f"rule {n}", "tools": tools if n < 3 else f"other__{n}*", "when": conditions[n % 3], "then": "deny"}
        for n in range(100)
    ]


async def cost_of_a_call(rig, connectors):
    rows = {
        "none": [],
        "100, none on the tool": hundred_rules("up__write", ON_CALLS),
        "100, 3 on the tool": hundred_rules("up__read", ON_CALLS),
    }
    servers = [rig.gateway(connectors, rules=rules) for rules in rows.values()]
    step = checked("up__read", 1, masked_customers(1))
    contenders = [(server, [await Caller.connect(server, "modern") for _ in range(16)], step) for server in servers]
    turns = await interleave(rig, contenders)
    tried = rig.cli(servers[-1].folder, "rules", "try", "up__read", '{"kb": 1, "key": "prod-1"}', "--json")
    if json.loads(tried)["verdict"] != "deny":
        raise RuntimeError("The rules were not in force.")
    table = [
        [name, f"{turn.over(turns[0], 'cpu'):.2f}", f"{turn.over(turns[0]):.2f}", f"{server.megabytes():.0f}"]
        for name, turn, server in zip(rows, turns, servers, strict=True)
    ]
    for server, callers, _ in contenders:
        for caller in callers:
            await caller.close()
        server.stop()
    columns = ["Rules", "CPU a call, as a ratio", "Rate, as a ratio", "MB"]
    print_table("Rules: 1 KB queries on 16 connections", columns, table)
    return servers[0].folder


async def time_of_a_replay(rig, folder):
    master = rig.master_key
    records, chance = Records.in_folder(folder / ".swarmgate"), random.Random(0)
    sealer = Sealer(Authority(master.derive("audit")), Clock(), 86400)
    sealer.resume(*await records.read(lambda connection: (stored.heads(connection), stored.last_id(connection))))
    valid = 0
    while valid < RECORDED:
        entries = [each for _ in range(BATCH) if (each := entry(chance, ["cli"]))[0].fields["outcome"] != "agent"]
        entries = entries[: RECORDED - valid]
        await records.apply(sealer.seal(entries))
        valid += len(entries)
    records.close()
    (folder / "rules.yaml").write_text(json.dumps({"rules": hundred_rules("c*", ON_RECORDS)}))
    began = time.perf_counter()
    found = json.loads(rig.cli(folder, "rules", "test", "rules.yaml", "--json"))
    seconds, first = time.perf_counter() - began, found["rules"][0]
    if first["calls"] != RECORDED or first["unevaluated"] or not 0 < first["matches"] < RECORDED:
        raise RuntimeError(f"The replay is wrong: {first}")
    row = [f"{RECORDED:,}", f"{seconds:.1f}"]
    print_table("`rules test`: 100 rules, 3 on each call", ["Recorded calls", "Seconds, with the start"], [row])


async def run(rig):
    connectors = {"up": {"url": f"http://127.0.0.1:{rig.upstream().port}/mcp", "era": "modern"}}
    await time_of_a_replay(rig, await cost_of_a_call(rig, connectors))
