"""The soak's agents. Each call has a trace id of its own, which the upstream echoes and the audit record names."""

import asyncio
import json
import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from bench.soak_upstreams import call_of
from swarmgate.protocol import eras
from tests.a2a.clients import Plain, calling, code, state
from tests.support.gateway import code_of

DOORS = ("modern", "legacy", "a2a")
FAULTS = {"none": 96.8, "garbage": 1.5, "hang": 1.5, "die": 0.2}  # in a hundred calls
_LEAVES = 0.3  # of the calls that hang, the share whose agent hangs up
_CALLS_PER_LIFE = 30  # then the agent vanishes without a word, and a new one takes its place
_PATIENCE = 60  # seconds; far past every deadline in the soak's gateway


@dataclass
class Tally:
    answered: dict = field(default_factory=dict)  # the refusal's code or None, by trace id
    good: Counter = field(default_factory=Counter)  # by door and connector
    faults: Counter = field(default_factory=Counter)
    left: int = 0
    wrong: list = field(default_factory=list)


class Agent:
    def __init__(self, number, gateway, token, connectors, tally):
        self._number, self._door = number, DOORS[number % len(DOORS)]
        self._gateway, self._token, self._connectors, self._tally = gateway, token, connectors, tally
        self._chance = random.Random(number)

    async def run(self, pause, stop):
        for life in count():
            label = f"agent-{self._number}-{life}"
            if self._door == "a2a":
                client = Plain(self._gateway, self._token, label)
            else:
                client = await self._gateway.wire(self._door, self._token, label)
            for _ in range(self._chance.randint(1, 2 * _CALLS_PER_LIFE)):
                await asyncio.sleep(self._chance.uniform(0, 2 * pause))
                if stop.is_set():
                    return
                await self._call(client)

    async def _call(self, client):
        chance, tally = self._chance, self._tally
        connector, trace = chance.choice(self._connectors), chance.randbytes(16).hex()
        [fault] = chance.choices(list(FAULTS), FAULTS.values())
        keep = trace.translate(str.maketrans("0123456789", "ghijklmnop"))  # digits might be masked
        tool, arguments = call_of(connector, chance.choice(("read", "write")), keep, fault)
        leaves = fault == "hang" and chance.random() < _LEAVES
        tally.faults[fault] += 1
        try:
            async with asyncio.timeout(0.3 if leaves else _PATIENCE):
                result, failed, refusal = await self._send(client, tool, arguments, f"00-{trace}-{'1' * 16}-01")
        except TimeoutError:
            tally.left += 1
            if not leaves:
                tally.wrong.append(f"{tool} over {self._door} was never answered")
            return
        tally.answered[trace] = refusal
        if refusal in ("INTERNAL_ERROR", "VALIDATION_ERROR") or (
            fault == "none" and not refusal and (failed or keep not in json.dumps(result))
        ):
            tally.wrong.append(f"{tool} {arguments} over {self._door} got {result}")
        elif fault == "none" and not failed:
            tally.good[self._door, connector] += 1

    async def _send(self, client, tool, arguments, parent):
        """The answer, whether it is a failure, and the refusal's code."""
        if self._door == "a2a":
            params = calling(tool, arguments, contextId=client.context)
            task = (await client.result("SendMessage", **params, metadata={"traceparent": parent}))["task"]
            if state(task) == "COMPLETED":
                return task, False, task["artifacts"][0].get("metadata", {}).get(eras.ERROR)
            return task, True, code(task)
        params = {"name": tool, "arguments": arguments, "_meta": {"traceparent": parent}}
        response = await client.request("tools/call", params)
        result = response.get("result", {"isError": True})
        return response, result.get("isError"), code_of(result)
