"""Pages and references for a whole fleet. What comes while Redis is away stays on its replica."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from swarmgate.storage.expiring.store import OVERHEAD, MemoryExpiringStore
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script, micros

_SCRIPT = Script(__package__, "stash", uses=("shares",))


class RedisExpiringStore:
    def __init__(self, link: RedisLink, name: str) -> None:
        self._link = link
        self._name = name
        self._alone = MemoryExpiringStore(link.clock)

    async def keep(self, token: str, values: Mapping[str, bytes], lifetime: float, room: int) -> None:
        arguments = self._name, token, list(values), micros(lifetime), room, OVERHEAD
        try:
            await self._link.run(_SCRIPT, "keep", *arguments, values=list(values.values()))
        except StoreUnavailable:
            await self._alone.keep(token, values, lifetime, room)

    async def get(self, token: str, keys: Sequence[str]) -> dict[str, bytes]:
        found = await self._alone.get(token, keys)
        if rest := [key for key in keys if key not in found]:
            values = await self._link.run(_SCRIPT, "get", self._name, token, rest)
            found |= {key: value for key, value in zip(rest, values, strict=True) if value is not None}
        return found

    async def sweep(self) -> None:
        await self._alone.sweep()
        with suppress(StoreUnavailable):
            await self._link.run(_SCRIPT, "sweep", self._name, OVERHEAD)
