"""The installations of a fleet in this process, without connectors or servers, and what its chains hold."""

import asyncio
import json
from contextlib import AsyncExitStack

from swarmgate.audit import stored
from swarmgate.audit.signing import Authority
from swarmgate.audit.verify import public_key, verify_stored
from swarmgate.auth.master_key import MasterKey
from swarmgate.config.load import load_config
from swarmgate.installation import open_installation
from swarmgate.storage.records import snapshot_of
from tests.support.clock import SkippingClock
from tests.support.gateway import write_config

LEASE = 1.0


class Replicas:
    def __init__(self, folder, settings, stack):
        self.folder, self.settings, self.stack = folder, settings, stack
        self.clock = SkippingClock()
        self._open = {}

    def config(self, name="a", **limits):
        (folder := self.folder / name).mkdir(exist_ok=True)
        return load_config(write_config(folder, {}, **self.settings, limits={"replica_lease": f"{LEASE}s", **limits}))

    async def start(self, name="a", **limits):
        stack = await self.stack.enter_async_context(AsyncExitStack())
        opened = open_installation(self.config(name, **limits), MasterKey.load(), self.clock)
        installation = await stack.enter_async_context(opened)
        self._open[id(installation)] = stack
        return installation

    async def stop(self, installation):
        await self._open.pop(id(installation)).aclose()

    async def chained(self, *installations):
        """Every payload in order, once all that these have sent is sealed. The chains must verify."""
        async with asyncio.timeout(30):
            for each in installations:
                await each.member.sealed()
        return await asyncio.to_thread(verified_payloads, self.config("reader"))

    async def leases_pass_until(self, condition):
        """Moves the clock in steps small enough for the living to renew their leases. Returns the payloads."""
        async with asyncio.timeout(30):
            while not condition(payloads := await self.chained()):
                await self.clock.skip(LEASE / 4)
                await asyncio.sleep(LEASE / 8)
        return payloads


def verified_payloads(config):
    master = public_key(Authority(MasterKey.load().derive("audit")).public_key)
    with snapshot_of(config) as connection:
        verify_stored(stored.keys(connection), stored.records(connection, bodies=True), master)
        rows = connection.exec_driver_sql("SELECT payload FROM audit_records ORDER BY id")
        return [json.loads(payload) for (payload,) in rows]
