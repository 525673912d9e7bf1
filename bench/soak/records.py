"""Compares the audit chain with what the agents saw."""

import base64
import json
from collections import defaultdict

from bench.soak.clients import RUN


def faults(rig, server, tally):
    """Each answered call has one record, with the code that its agent saw and its rule. Each intent has an outcome."""
    print("\n" + rig.cli(server.folder, "audit", "verify").strip())
    rig.cli(server.folder, "audit", "export", "-o", "export.jsonl")
    codes, rules, open_intents = defaultdict(list), defaultdict(set), set()
    with (server.folder / "export.jsonl").open() as lines:
        for line in map(json.loads, lines):
            record = json.loads(base64.b64decode(line["payload"])) if line["type"] == "record" else {}
            if record.get("event") == "intent":
                open_intents.add(record["call_id"])
            elif record.get("event") == "call":
                open_intents.discard(record["call_id"])
                rules[trace := record["trace_id"]].update(record.get("rules", ()))
                if trace not in tally.scripts or record["tool"] == RUN:
                    codes[trace].append(record.get("code"))
    yield from (f"an intent has no outcome: {call_id}" for call_id in open_intents)
    for trace, code in tally.answered.items():
        if codes[trace] != [code]:
            yield f"a call was answered with {code}, and recorded with {codes[trace]}: {trace}"
    for trace, rule in tally.rules.items():
        if rule not in rules[trace]:
            yield f"a record lacks the rule '{rule}': {trace}"
