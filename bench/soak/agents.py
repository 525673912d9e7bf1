"""Agents that call every kind of connector over every protocol, and sometimes ask the upstream to fail."""

import asyncio
import random
from collections import Counter
from itertools import count, product

from bench.soak import upstreams
from bench.soak.clients import PATIENCE, PROTOCOLS, Client, pause, unique_word

FAULTS = {"none": 96.8, "garbage": 1.5, "hang": 1.5, "die": 0.2}  # These are shares of a hundred calls.
# Their calls pay for rules and flow too, though none is held. The second rule runs in the worker process.
RULES = [
    {"name": "agents' writes", "tools": ["*__write"], "when": "size(args.keep) > 0", "then": "log"},
    {
        "name": "odd words",
        "tools": ["modern__*", "python__*"],
        "unless": "args.keep.matches('^[a-p]+$')",
        "then": "deny",
    },
]
_TOKENS = 10
_WITH_CHILDREN = ("command", "python", "bundle")
_LEAVES = 0.3  # Of the calls that hang, this is the share whose agent hangs up.
_CALLS_PER_LIFE = 30  # After about this many calls the agent vanishes without a word, and a new one takes its place.
_NEVER = ("INTERNAL_ERROR", "VALIDATION_ERROR", "FORBIDDEN")


class Agents:
    def __init__(self, folder, base, number, rate, tally):
        tagged = {"tools": {"*": {"flow": "private"}}}
        self.connectors = {name: each | tagged for name, each in upstreams.connectors(folder, base).items()}
        self._number, self._pause, self._tally = number, number / rate, tally
        self._chance, self._lives, self._tokens = random.Random(0), count(), []
        self._good, self._asked, self._ends = Counter(), Counter(), Counter()

    async def prepare(self, gateway):
        self._gateway, self._tokens = gateway, [await gateway.token() for _ in range(_TOKENS)]

    def tasks(self, stop):
        return [self._run(number, stop) for number in range(self._number)]

    async def keep_children(self, gateway, stop):
        """Keep each token's children from closing as idle, so that they live long and every census meets them all."""
        wires = [await gateway.wire("modern", token, "keeper") for token in self._tokens]
        while not stop.is_set():
            calls = product(wires, (upstreams.call_of(name, "read", "a", "none") for name in _WITH_CHILDREN))
            await asyncio.gather(*(wire.call(*call) for wire, call in calls))
            await pause(stop, 3)

    async def _run(self, number, stop):
        protocol, token = PROTOCOLS[number % len(PROTOCOLS)], self._tokens[number % _TOKENS]
        while True:
            client = await Client.connect(self._gateway, protocol, token, f"agent-{next(self._lives)}", self._tally)
            for _ in range(self._chance.randint(1, 2 * _CALLS_PER_LIFE)):
                if not await pause(stop, self._chance.uniform(0, 2 * self._pause)):
                    return
                await self._call(client)

    async def _call(self, client):
        chance, wrong = self._chance, self._tally.wrong
        connector, keep = chance.choice(list(self.connectors)), unique_word()
        [fault] = chance.choices(list(FAULTS), FAULTS.values())
        tool, arguments = upstreams.call_of(connector, chance.choice(("read", "write")), keep, fault)
        leaves = fault == "hang" and chance.random() < _LEAVES
        self._asked[fault] += 1
        try:
            async with asyncio.timeout(0.3 if leaves else PATIENCE):
                answer = await client.call(tool, arguments)
        except TimeoutError:
            self._ends["left"] += 1
            if not leaves:
                wrong.append(f"{tool} over {client.protocol} was never answered")
            return
        self._ends[answer.code or "no refusal"] += 1
        if answer.code in _NEVER or (
            fault == "none" and not answer.code and (answer.failed or keep not in answer.text)
        ):
            wrong.append(f"{tool} {arguments} over {client.protocol} got {answer.text}")
        elif fault == "none" and not answer.failed:
            self._good[client.protocol, connector] += 1

    async def faults(self, rounds):
        answered = self._ends.total() - self._ends["left"]
        print(f"Agents' calls answered: {answered:,}, of them as asked: {self._good.total():,}.")
        print(f"  Faults asked for: {dict(self._asked)}. Endings: {dict(self._ends)}.")
        pairs = product(PROTOCOLS, self.connectors)
        return [f"no call over {way} to {name} went well" for way, name in pairs if not self._good[way, name]]
