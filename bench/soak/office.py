"""Errands that meet rules, flow and approvals, on connectors whose tools are behind a search.

A call is made by its tool's name, through `gateway__search` and `gateway__call`, or from a script. Each carries a word
of its own. The upstream notes every word that arrives, so the verdict does not rest on what the gateway answered.
"""

import json
import math
import random
import time
from collections import Counter

from bench.rig import print_table
from bench.soak.clients import OUTAGE_CODES, RUN, pause, too_few, unique_word
from bench.soak.upstreams import OFFICE_TOOLS, OFFICES

# For each rule, this gives its tool, its verdict, its condition, and arguments that match no stricter rule.
_RULES = {
    "simple deny": ("pay", "deny", "args.amount > 1000", {"amount": 5000}),
    "simple approve": ("pay", "approve", "args.amount > 100", {"amount": 500}),
    "simple log": ("pay", "log", "args.amount > 10", {"amount": 50}),
    "worker deny": ("query", "deny", "!sql_reads_only(args.sql)", {"sql": "DELETE FROM orders"}),
    "worker approve": ("query", "approve", "args.sql.matches('salar(y|ies)')", {"sql": "SELECT * FROM salaries"}),
    "worker log": ("query", "log", "args.sql.split(' ').exists(w, w == 'orders')", {"sql": "SELECT * FROM orders"}),
}
RULES = [
    {"name": name, "tools": [f"{connector}__{tool}" for connector in OFFICES], "when": when, "then": then}
    for name, (tool, then, when, _) in _RULES.items()
]
_WAYS = {"by name": 6, "by search": 3, "by script": 1}
# An approver who is late leaves the agent with APPROVAL_REQUIRED.
_CODES = {
    "pass": {None},
    "deny": {"FORBIDDEN"},
    "approve": {None, "APPROVAL_REQUIRED"},
    "refuse": {"FORBIDDEN", "APPROVAL_REQUIRED"},
    "ignore": {"APPROVAL_REQUIRED"},
}
_DECISIONS = {"approve": 5, "refuse": 3, "ignore": 1}


def connectors(base, oauth):
    tags = {"customers": {"flow": "private"}, "inbox": {"flow": "untrusted"}, "publish": {"flow": "sends"}}
    settings = {"oauth": oauth, "expose": "search", "tools": tags}
    return {name: {"url": f"{base}/{name}", "era": era} | settings for name, era in OFFICES.items()}


class Office:
    def __init__(self, tally):
        self.gateway, self._tally, self._chance = None, tally, random.Random(0)
        self._cases, self._fates = {}, {}  # Each is by the call's word.
        self._allowed_from = {}  # This is the time from which a call may reach the upstream, by its word.
        self._counts = Counter()

    async def obey_rule(self, client, person):
        rule = self._chance.choice(list(_RULES))
        tool, then, _, arguments = _RULES[rule]
        fate = self._decision() if then == "approve" else "pass" if then == "log" else "deny"
        answer = await self._call(client, person, tool, arguments, rule, fate)
        if answer.code not in OUTAGE_CODES:
            self._tally.rules[answer.trace] = rule

    async def send_out(self, client, person):
        """Gain one tag and send, which must pass. Then gain the other and send, which must be held."""
        await self.gateway.perform("flow/reset", token=f"oidc:{person}")
        first, second = self._chance.sample(("customers", "inbox"), 2)
        if (await self._call(client, person, first, {}, "flow read", "pass")).failed:
            return
        await self._call(client, person, "publish", {}, "flow with one tag", "pass")
        if not (await self._call(client, person, second, {}, "flow read", "pass")).failed:
            await self._call(client, person, "publish", {}, "flow with both tags", self._decision())

    def _decision(self):
        return self._chance.choices(list(_DECISIONS), _DECISIONS.values())[0]

    async def _call(self, client, person, tool, arguments, case, fate):
        name, word = f"{self._chance.choice(list(OFFICES))}__{tool}", unique_word()
        arguments = arguments | {"keep": word, "person": person}
        self._cases[word], self._fates[word] = case, fate
        if fate == "pass":
            self._allowed_from[word] = 0
        [way] = self._chance.choices(list(_WAYS), _WAYS.values())
        if way == "by search":
            found = await client.call("gateway__search", {"query": OFFICE_TOOLS[tool]})
            if name not in found.text:
                self._tally.wrong.append(f"a search over {client.protocol} did not find {name}: {found.text}")
            answer = await client.call("gateway__call", {"tool": name, "arguments": arguments})
        elif way == "by script":
            answer = await client.call(RUN, {"code": f"return await tools.{name}({json.dumps(arguments)});"})
        else:
            answer = await client.call(name, arguments)
        if answer.code in _CODES[fate] and (answer.code or (not answer.failed and word in answer.text)):
            self._counts.update([way, case])
        elif answer.code not in OUTAGE_CODES:
            self._tally.wrong.append(f"{case} ({fate}) {way} over {client.protocol} got {answer.text}")
        return answer

    async def decide_approvals(self, stop):
        while await pause(stop, 0.5):
            for request in await self.gateway.perform("approvals/list"):
                fate = self._fates.pop(word := request["arguments"]["keep"], None)
                if fate == "approve":
                    self._allowed_from[word] = time.time()
                    await self.gateway.perform("approvals/approve", id=request["id"])
                elif fate == "refuse":
                    await self.gateway.perform("approvals/deny", id=request["id"])

    def faults(self, arrivals, rounds):
        calls = [each for each in arrivals if "arguments" in each]
        arrived, escaped, words = Counter(), Counter(), Counter(call["arguments"]["keep"] for call in calls)
        words.subtract(each["not_run"] for each in arrivals if "not_run" in each)
        for call in calls:
            case = self._cases[word := call["arguments"]["keep"]]
            arrived[case] += 1
            escaped[case] += call["time"] < self._allowed_from.get(word, math.inf)
        made = Counter(self._cases.values())
        rows = [[case, made[case], arrived[case], escaped[case]] for case in sorted(made)]
        print_table("Rules and flow", ["Case", "Calls", "Arrivals upstream", "Of them not allowed"], rows)
        print(f"\nCalls that ended as they should: { ({way: self._counts[way] for way in _WAYS}) }.")
        yield from (f"{case}: {n} calls that were not allowed reached the upstream" for case, n in escaped.items() if n)
        yield from (f"a call of '{self._cases[word]}' ran {n} times" for word, n in words.items() if n > 1)
        yield from too_few(self._counts, [*_RULES, *_WAYS, "flow with one tag", "flow with both tags"], 3 * rounds)
        approved = Counter({f"{case}, approved": number for case, number in arrived.items()})
        held = ("simple approve", "worker approve", "flow with both tags")
        yield from too_few(approved, [f"{case}, approved" for case in held], rounds)
