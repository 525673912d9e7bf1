"""Replicas as processes, and the fleet that they make behind a balancer."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import count

import aiohttp

from swarmgate.config.load import load_config
from tests.support.clock import eventually
from tests.support.gateway import MASTER_KEY, Running, Wire, code_of, write_config
from tests.support.ports import free_port
from tests.support.replicas import verified_payloads

LEASE = 2.5  # seconds; a shorter one runs out for a replica that only waits for a core
CAN_ANSWER = {"elicitation": {}, "sampling": {}}
PERSON = {"action": "accept", "content": {"name": "agent"}}
MODEL = {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "scripted"}


@contextmanager
def command(folder, *args):
    with (folder / f"{args[-1]}.log").open("a") as log:
        env = os.environ | {"SWARMGATE_MASTER_KEY": MASTER_KEY}
        process = subprocess.Popen([sys.executable, "-m", "swarmgate", *args], cwd=folder, env=env, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Replica(Running):
    def __init__(self, folder, http, stack):
        folder.mkdir()
        self.listen, self.process, self._stack = f"127.0.0.1:{free_port()}", None, stack
        super().__init__(folder, f"http://{self.listen}", http)

    def configure(self, connectors, **settings):
        write_config(self.folder, connectors, listen=self.listen, **settings)

    @property
    def log(self):
        return (self.folder / "serve.log").read_text()

    async def health(self):
        assert self.process.poll() is None, self.log
        with suppress(aiohttp.ClientError):
            async with self.http.get(f"{self.url}/readyz") as response:
                return await response.json()
        return {}

    async def start(self):
        """Returns when it is ready and reaches Redis."""
        if self.process is None:
            self.process = self._stack.enter_context(command(self.folder, "serve"))

        async def is_well():
            return (await self.health()).items() >= {"status": "ok", "redis": "ok"}.items()

        await eventually(is_well, 90)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    def seeing(self, wire):
        """The same client and session, whose requests all go to this replica."""
        direct = Wire(self, wire.era, wire.token, None, wire.capabilities)
        direct.headers, direct.ids = wire.headers, wire.ids
        return direct


class Fleet(Running):
    def __init__(self, url, replicas, redis, postgres, connectors, settings):
        super().__init__(replicas[0].folder, url, replicas[0].http)
        self.replicas, self.redis, self.postgres = replicas, redis, postgres
        self.connectors, self.settings = connectors, settings
        self.names = count(1)
        for each in replicas:
            each._names = self._names
            each.configure(connectors, **settings)
        self.config = load_config(self.folder / "swarmgate.yaml")

    def _database(self):
        return self.settings["database"]

    async def mend(self):
        await asyncio.to_thread(self.redis.start)
        await asyncio.to_thread(self.postgres.start)
        await asyncio.gather(*(each.start() for each in self.replicas))

    async def named(self, **scopes):
        """A new token's name and secret."""
        name = f"named-{next(self.names)}"
        return name, await self.token(name, **scopes)

    async def everywhere(self, token, tool="up__read", arguments=None):
        """Each running replica's answer: a result, or the number of an HTTP or JSON-RPC error."""

        async def answer(replica):
            call = {"name": tool, "arguments": arguments or {}}
            async with Wire(replica, "modern", token, None, {}).post("tools/call", call) as response:
                if response.status != 200:
                    return response.status
                return (body := await response.json()).get("result") or body["error"]["code"]

        return [await answer(each) for each in self.replicas if each.process]

    async def codes(self, token, tool="up__read"):
        return [code_of(each) if isinstance(each, dict) else each for each in await self.everywhere(token, tool)]

    async def come_to(self, code, token, tool="up__read"):
        async def agree():
            return set(await self.codes(token, tool)) == {code}

        await eventually(agree, 20)

    async def sealer(self):
        """The replica that holds the sealer's lease. A `requestState` begins with its replica's name."""
        holder = await eventually(lambda: self.redis.client.hget("swarmgate:audit:lease", "holder"))
        token = await self.token()
        for each in self.replicas:
            wire = await each.wire(token=token, capabilities=CAN_ANSWER)
            state = (await wire.call("modern__interview"))["requestState"]
            await wire.call("modern__interview", requestState=state, inputResponses={"person": PERSON, "model": MODEL})
            if state.startswith(holder.decode()):
                return each
        return await self.sealer()

    async def chained(self, missing):
        """Every payload, once `missing(payloads)` finds nothing. The chains must verify."""
        gives_up = time.monotonic() + 30
        while found := missing(await asyncio.to_thread(self.records)):
            assert time.monotonic() < gives_up, found
            await asyncio.sleep(0.2)
        return await asyncio.to_thread(verified_payloads, self.config)
