"""The expiring store in Redis, for a fleet. A value stored while Redis is down stays on the replica that stored it."""

from collections.abc import Mapping, Sequence

from swarmgate.storage.expiring.store import OVERHEAD, MemoryExpiringStore
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script, micros

_SCRIPT = Script(__package__, "expiring", uses=("shares",))


class RedisExpiringStore:
    def __init__(self, link: RedisLink, name: str) -> None:
        self._link = link
        self._name = name
        self._fallback = MemoryExpiringStore(link.clock)

    async def put(self, token: str, values: Mapping[str, bytes], lifetime: float, max_bytes: int) -> None:
        arguments = self._name, token, list(values), micros(lifetime), max_bytes, OVERHEAD
        if await self._link.try_run(_SCRIPT, "put", *arguments, values=list(values.values()), otherwise=False) is False:
            await self._fallback.put(token, values, lifetime, max_bytes)

    async def get(self, token: str, keys: Sequence[str]) -> dict[str, bytes]:
        found = await self._fallback.get(token, keys)
        if rest := [key for key in keys if key not in found]:
            values = await self._link.run(_SCRIPT, "get", self._name, token, rest)
            found |= {key: value for key, value in zip(rest, values, strict=True) if value is not None}
        return found

    async def sweep(self) -> None:
        await self._fallback.sweep()
        await self._link.try_run(_SCRIPT, "sweep", self._name, OVERHEAD)
