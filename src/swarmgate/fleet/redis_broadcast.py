"""Messages between replicas: a numbered stream for those to all, so that a gap shows, and a list for each replica."""

import asyncio
import secrets
from contextlib import suppress

from swarmgate.config.limits import Limits
from swarmgate.fleet.broadcast import BroadcastMessage
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script, micros

_SCRIPT = Script(__package__, "broadcast")
_KEPT = 1000  # messages to all; a replica that falls further behind finds a gap
_INBOX = 64 * 2**20  # bytes
_PULSE = 0.5  # seconds between reads when nothing rings, as a ring can be lost


class RedisBroadcast:
    def __init__(self, link: RedisLink, limits: Limits) -> None:
        self.replica = link.replica
        self._link = link
        self._lease = micros(limits.replica_lease)
        self._pulse = min(_PULSE, limits.replica_lease / 5)
        self._epoch: str | None = None
        self._position = 0
        self._bell = asyncio.Event()
        self._bell.set()
        link.on_ring.append(self._hear)

    def _hear(self, name: str) -> None:
        if name in ("broadcast", f"inbox:{self.replica}"):
            self._bell.set()

    def post(self, message: bytes) -> asyncio.Future[list[bytes]]:
        return self._link.run(_SCRIPT, "post", _KEPT, values=[message])

    def send(self, replica: str, message: bytes) -> asyncio.Future[int]:
        return self._link.run(_SCRIPT, "send", replica, self._lease, _INBOX, values=[message])

    async def read(self) -> BroadcastMessage:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._pulse):
                await self._bell.wait()
        hurry = self._bell.is_set()
        self._bell.clear()
        arguments = self._lease, self._epoch or False, self._position, secrets.token_hex(8)
        epoch, self._position, gap, messages, present = await self._link.run(_SCRIPT, "read", *arguments, hurry=hurry)
        self._epoch = epoch.decode()
        return BroadcastMessage(messages, frozenset(each.decode() for each in present), bool(gap))

    async def leave(self) -> None:
        with suppress(StoreUnavailable):  # then the lease runs out
            await self._link.run(_SCRIPT, "leave")
