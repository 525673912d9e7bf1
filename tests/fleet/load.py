"""Agents that keep adding to shared counters while parts of the fleet fail, and what must hold afterwards."""

import asyncio
import secrets
from collections import Counter
from contextlib import asynccontextmanager, suppress

import aiohttp

from tests.support.clock import eventually
from tests.support.gateway import ERAS, code_of, text_of

AGENTS = 6


class Load:
    def __init__(self, fleet):
        self.items = [f"item-{next(fleet.names)}" for _ in range(3)]
        self.answered = {}  # results, by trace id
        self.codes = Counter()  # of the answers to writes
        self.written = Counter()  # by agent
        self.unanswered = 0  # writes
        self.stale, self.pause, self.stopping = fleet.shop.stale, 0.01, False

    async def _call(self, wire, tool, arguments):
        trace = secrets.token_hex(16)
        params = {"name": tool, "arguments": arguments, "_meta": {"traceparent": f"00-{trace}-{'1' * 16}-01"}}
        with suppress(aiohttp.ClientError):
            if result := (await wire.request("tools/call", params) or {}).get("result"):
                self.answered[trace] = result
                return result
        return None

    async def work(self, number, wire):
        item = self.items[number % len(self.items)]
        while not self.stopping:
            await asyncio.sleep(self.pause)
            if (read := await self._call(wire, "shop__get", {"id": item})) and not code_of(read):
                if result := await self._call(wire, "shop__put", {"id": item, "value": int(text_of(read)) + 1}):
                    self.codes[code_of(result)] += 1
                    self.written[number] += not code_of(result)
                else:
                    self.unanswered += 1

    async def gently(self, work):
        """Leaves the cores to processes that start."""
        pause, self.pause = self.pause, 0.25
        await work
        self.pause = pause

    async def is_served(self):
        """Returns when every agent has written twice more."""
        before = self.written.copy()
        await eventually(lambda: all(self.written[each] >= before[each] + 2 for each in range(AGENTS)), 40)


@asynccontextmanager
async def under_load(fleet, eras=ERAS):
    load, token = Load(fleet), await fleet.token()
    wires = [await fleet.wire(eras[number % len(eras)], token, f"agent-{number}") for number in range(AGENTS)]
    async with asyncio.TaskGroup() as agents:
        for number, wire in enumerate(wires):
            agents.create_task(load.work(number, wire))
        await load.is_served()
        yield load
        await load.is_served()
        load.stopping = True

    def missing(payloads):
        ended = [each for each in payloads if each["event"] == "call"]
        intents = {each["call_id"]: each for each in payloads if each["event"] == "intent"}
        unclosed = [intents[id] for id in intents.keys() - {each["call_id"] for each in ended}]
        return [*unclosed, *(load.answered[each] for each in load.answered.keys() - {e["trace_id"] for e in ended})]

    load.payloads = await fleet.chained(missing)
    recorded = Counter(each["trace_id"] for each in load.payloads if each["event"] == "call")
    assert {recorded[trace] for trace in load.answered} == {1}
    assert fleet.shop.stale == load.stale
    in_doubt = load.unanswered + load.codes["OUTCOME_UNKNOWN"]
    assert 0 <= sum(fleet.shop.values[each] for each in load.items) - load.written.total() <= in_doubt
    assert "INTERNAL_ERROR" not in load.codes
