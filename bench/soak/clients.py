"""A client for each protocol. Each call has a trace id of its own, by which its audit record is found."""

import asyncio
import json
import secrets
from contextlib import suppress
from dataclasses import dataclass, field

from swarmgate.protocol import eras
from tests.a2a.clients import Plain, calling, code, state
from tests.support.gateway import code_of

PROTOCOLS = ("modern", "legacy", "a2a")
RUN = "gateway__run"
# A call may get these when its upstream is killed, or when it or the machine is slow.
OUTAGE_CODES = ("UPSTREAM_UNAVAILABLE", "OUTCOME_UNKNOWN", "TIMEOUT", "SERVER_BUSY")
PATIENCE = 90  # This many seconds are far past every deadline in the soak's gateway.


@dataclass
class Tally:
    requests: int = 0
    answered: dict = field(default_factory=dict)  # This holds the refusal's code or None, by trace id.
    scripts: set = field(default_factory=set)  # These traces also hold the records of inner calls.
    rules: dict = field(default_factory=dict)  # This holds the rule that a record must name, by trace id.
    wrong: list = field(default_factory=list)


@dataclass
class Answer:
    trace: str
    text: str  # This is the whole response as JSON.
    failed: bool
    code: str | None


class Client:
    def __init__(self, protocol, wire, tally):
        self.protocol, self._wire, self._tally = protocol, wire, tally

    @classmethod
    async def connect(cls, gateway, protocol, token, label, tally):
        wire = Plain(gateway, token, label) if protocol == "a2a" else await gateway.wire(protocol, token, label)
        return cls(protocol, wire, tally)

    def use(self, token):
        self._wire.headers["authorization"] = f"Bearer {token}"

    async def call(self, tool, arguments):
        trace = secrets.token_hex(16)
        response, failed, refusal = await self._send(tool, arguments, f"00-{trace}-{'1' * 16}-01")
        self._tally.answered[trace] = refusal
        if tool == RUN:
            self._tally.scripts.add(trace)
        return Answer(trace, json.dumps(response), bool(failed), refusal)

    async def _send(self, tool, arguments, parent):
        """The response, whether it is a failure, and the refusal's code."""
        if self.protocol == "a2a":
            params = calling(tool, arguments, contextId=self._wire.context)
            task = (await self._wire.result("SendMessage", **params, metadata={"traceparent": parent}))["task"]
            task.pop("history", None)  # It repeats the arguments, which would pass for the upstream's echo.
            if state(task) == "COMPLETED":
                return task, False, task["artifacts"][0].get("metadata", {}).get(eras.ERROR)
            return task, True, code(task)
        params = {"name": tool, "arguments": arguments, "_meta": {"traceparent": parent}}
        response = await self._wire.request("tools/call", params)
        result = response.get("result", {"isError": True})
        return response, result.get("isError"), code_of(result)


def unique_word():
    """A word for an upstream to echo. It has no digits, which might be masked."""
    return secrets.token_hex(16).translate(str.maketrans("0123456789", "ghijklmnop"))


async def pause(stop, seconds):
    """Wait, unless the round ends first. Return whether the round goes on."""
    with suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
    return not stop.is_set()


def too_few(counts, names, least):
    """A check proves nothing unless its case came up."""
    return (f"'{name}' happened {counts[name]} times, of at least {least}" for name in names if counts[name] < least)
