"""Two tokens that strain the gateway: one floods a tool that hangs, and one reads large results."""

import asyncio
from collections import Counter

import aiohttp

from bench.soak.clients import pause
from tests.support.gateway import Running, code_of
from tests.support.ports import free_port

_SMALL = {"kb": 1, "key": "a"}
_FLOOD = 1100  # This is more calls than the gateway takes at once.


class Noise:
    def __init__(self, rig):
        rig.start(["-m", "bench.unruly_upstream", port := free_port()], port, None)
        url = f"http://127.0.0.1:{port}/mcp"
        self.connectors = {"unruly": {"url": url, "era": "modern", "tools": {"read": {"timeout": "1m"}}}}
        self._floods, self._large = Counter(), Counter()

    async def prepare(self, gateway):
        self._gateway, self._noisy, self._reader = gateway, await gateway.token(), await gateway.wire()

    def tasks(self, stop):
        return [self._flood(stop), self._read_much(stop)]

    async def _flood(self, stop):
        """It has connections of its own, so that the other clients do not inherit a thousand of them."""
        gateway, connector = self._gateway, aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, trace_configs=gateway.http.trace_configs) as http:
            wire = await Running(gateway.folder, gateway.url, http).wire(token=self._noisy)
            while not stop.is_set():
                calls = (wire.call("unruly__hang", _SMALL) for _ in range(_FLOOD))
                self._floods.update(map(code_of, await asyncio.gather(*calls)))
                await pause(stop, 25)

    async def _read_much(self, stop):
        while not stop.is_set():
            calls = (self._reader.call("unruly__read", _SMALL | {"kb": 4000}) for _ in range(4))
            self._large.update(map(code_of, await asyncio.gather(*calls)))
            await pause(stop, 20)

    async def faults(self, rounds):
        print(f"Results of 4 MB: {self._large[None]}. The noisy token got: {dict(self._floods)}.")
        return [] if set(self._large) == {None} else [f"a large result was refused: {dict(self._large)}"]
