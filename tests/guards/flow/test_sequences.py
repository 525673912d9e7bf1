"""Random sequences against a model: a call that sends passes exactly when its token has not received both tags."""

import asyncio
import json
import random
import re
from contextlib import AsyncExitStack
from itertools import count

import pytest

from swarmgate.protocol import uris
from tests.guards.flow.conftest import ASK, LIMITS, tags_of
from tests.support.gateway import Project, code_of, write_config

TAG_OF = {"crm": "private", "web": "untrusted"}
NUMBERS = count()


class Caller:
    """One token. `received` is what its client has been given since the last reset, and `asked_for` may be more."""

    def __init__(self, name, token, office):
        self.name, self.token, self.office = name, token, office
        self.received, self.asked_for, self.cursors, self.verdicts = set(), set(), [], []

    async def step(self, chance, running):
        wire = await running.wire(token=self.token, label=chance.choice("ab"))
        kind = chance.choice(
            ["call", "error", "resource", *["long", "page"] * 2, "handoff", *["send"] * 4, "handoff send"]
        )
        connector, cursor = chance.choice(list(TAG_OF)), None
        if kind == "send":
            return await self.send(lambda arguments: wire.call("mail__send", arguments))
        if kind == "handoff send":
            return await self.send(lambda arguments: self.at_desk(wire, "send", arguments))
        if kind == "page" and self.cursors:
            connector, wire.headers["swarmgate-agent"], cursor = self.cursors.pop()
        self.asked_for.add(tag := "private" if kind == "handoff" else TAG_OF[connector])
        if kind == "handoff":
            result = await self.at_desk(wire, "read", {})
        elif kind == "resource":
            result = (await wire.request("resources/read", {"uri": uris.qualified(connector, "note://fixed")}))[
                "result"
            ]
        elif cursor:
            result = await wire.call("gateway__more", {"cursor": cursor})
        elif kind == "long":
            result = await wire.call(f"{connector}__read", {"lines": 300})
            cursor = re.search(r"\b[0-9a-f]{16}\b", json.dumps(result))[0]
            self.cursors.append((connector, wire.headers["swarmgate-agent"], cursor))
        else:
            result = await wire.call(f"{connector}__{'fail' if kind == 'error' else 'read'}")
        assert code_of(result) is None, result
        return self.received.add(tag)

    async def at_desk(self, wire, tool, arguments):
        opened = await wire.call("gateway__handoff", {"specialist": "desk", "intent": "Help"})
        handle = {"handle": opened["structuredContent"]["handle"]}
        result = await wire.call("gateway__call", handle | {"tool": tool, "arguments": arguments})
        await wire.call("gateway__return", handle)
        return result

    async def send(self, call):
        had_both, text = len(self.received) == 2, f"message {next(NUMBERS)}"
        code = code_of(await call({"text": text}))
        assert (code, text in self.office.sent) in ((None, True), (ASK, False))
        assert code == ASK or not had_both, "it passed unasked"
        assert code is None or len(self.asked_for) == 2, "it was held without cause"
        self.verdicts.append(code)


@pytest.mark.parametrize("seed", [1, 2])
async def test_no_call_sends_unasked_after_both_tags(tmp_path, office, stores, seed, request):
    chance, replicas = random.Random(seed), []
    for name in "ab" if stores else "a":
        (tmp_path / name).mkdir()
        write_config(tmp_path / name, office.connectors, limits=LIMITS, **stores)
        replicas.append(Project(tmp_path / name))
    callers = []
    for _ in range(3):
        async with AsyncExitStack() as stack:
            running = [await stack.enter_async_context(each.run()) for each in replicas]
            for each in running:
                await each.settle(fully=True)
            callers = callers or [Caller(name, await running[0].token(name), office) for name in ("ada", "bo")]
            for caller in callers:  # The tags have outlasted the restart.
                wire = await running[-1].wire(token=caller.token)
                await caller.send(lambda arguments, wire=wire: wire.call("mail__send", arguments))
            for _ in range(15):
                if chance.random() < 0.6:
                    caller = chance.choice(callers)
                    await chance.choice(running).perform("flow/reset", token=caller.name)
                    caller.received, caller.asked_for = set(), set()
                steps = [(chance.choice(callers), chance.choice(running)) for _ in range(chance.randint(1, 5))]
                await asyncio.gather(*(caller.step(random.Random(chance.random()), at) for caller, at in steps))
                held = await tags_of(chance.choice(running))
                assert held.keys() == {(caller.name, tag) for caller in callers for tag in caller.received}
        for caller in callers:
            caller.cursors.clear()
        if stores:
            request.getfixturevalue("redis_server").empty()
    assert {code for caller in callers for code in caller.verdicts} == {None, ASK}
