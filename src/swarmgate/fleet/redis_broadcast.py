"""The broadcast in Redis. Messages to all go in a numbered stream, so a gap shows, and each replica has an inbox."""

import asyncio
import secrets
from contextlib import suppress

from swarmgate.config.limits import Limits
from swarmgate.fleet.broadcast import BroadcastBatch
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script, micros

_SCRIPT = Script(__package__, "broadcast")
_STREAM_LENGTH = 1000  # A replica that falls more messages behind than this finds a gap.
_INBOX_BYTES = 64 * 2**20
_POLL_SECONDS = 0.5  # A replica reads this often even without a notification, since one can be lost.


async def count_present(link: RedisLink) -> int:
    """Return the number of other replicas that Redis has heard from within their lease, without joining them."""
    return int(await link.run(_SCRIPT, "count"))


class RedisBroadcast:
    def __init__(self, link: RedisLink, limits: Limits) -> None:
        self.replica = link.replica
        self._link = link
        self._lease = micros(limits.replica_lease)
        self._poll_interval = min(_POLL_SECONDS, limits.replica_lease / 5)
        self._epoch: str | None = None
        self._position = 0
        self._notified = asyncio.Event()
        self._notified.set()
        link.on_notify.append(self._on_notify)

    def _on_notify(self, name: str) -> None:
        if name in ("broadcast", f"inbox:{self.replica}"):
            self._notified.set()

    def post(self, message: bytes) -> asyncio.Future[list[bytes]]:
        return self._link.run(_SCRIPT, "post", _STREAM_LENGTH, values=[message])

    def send(self, replica: str, message: bytes) -> asyncio.Future[int]:
        return self._link.run(_SCRIPT, "send", replica, self._lease, _INBOX_BYTES, values=[message])

    async def read(self) -> BroadcastBatch:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._poll_interval):
                await self._notified.wait()
        urgent = self._notified.is_set()
        self._notified.clear()
        arguments = self._lease, self._epoch or False, self._position, secrets.token_hex(8)
        epoch, self._position, gap, messages, present = await self._link.run(_SCRIPT, "read", *arguments, urgent=urgent)
        self._epoch = epoch.decode()
        return BroadcastBatch(messages, frozenset(each.decode() for each in present), bool(gap))

    async def leave(self) -> None:
        # If Redis is unavailable, the lease expires by itself.
        await self._link.try_run(_SCRIPT, "leave")
