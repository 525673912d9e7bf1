"""The handoff store in Redis, for a fleet."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

import msgspec

from swarmgate.config.limits import Limits
from swarmgate.guards.handoff.store import EVERY_KEY, Full, OpenHandoff
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script, micros

_SCRIPT = Script(__package__, "handoffs", uses=("leases",))


def _handoff(reply: Any) -> OpenHandoff:
    handoff = msgspec.json.decode(reply[0], type=OpenHandoff)
    handoff.invalidated = {key.decode(): None for key in reply[1]}
    handoff.last_used = reply[2] / 1e6
    return handoff


class RedisHandoffs:
    def __init__(self, link: RedisLink, limits: Limits) -> None:
        self._link = link
        self._limits = limits
        self._lease = micros(limits.replica_lease)
        self._running: Counter[str] = Counter()  # This counts this replica's running calls, by handle.

    @property
    def _idle(self) -> int:
        return micros(self._limits.handoff_idle)  # A reload may change this limit.

    def renew(self) -> None:
        ids = [f"{self._link.replica} {handle}" for handle in self._running]
        self._link.run(_SCRIPT, "renew", ids, self._lease, urgent=False)

    async def open(self, handoff: OpenHandoff) -> Full | None:
        rules = self._idle, self._limits.handoffs, self._limits.handoffs_per_token
        data = [msgspec.json.encode(handoff)]  # JSON is used because the state may hold integers of any size.
        full = await self._link.run(_SCRIPT, "open", handoff.token_id, handoff.handle, *rules, values=data)
        return cast(Full, full.decode()) if full else None

    async def enter(self, token_id: str, handle: str) -> OpenHandoff | None:
        self._running[handle] += 1
        found = None
        try:
            found = await self._link.run(_SCRIPT, "enter", token_id, handle, self._idle, self._lease)
        finally:
            if not found:
                self._end_call(handle)
        return _handoff(found) if found else None

    def _end_call(self, handle: str) -> bool:
        """Count a call as ended, and return whether it was this replica's last in the handoff."""
        self._running -= Counter([handle])
        return handle not in self._running

    async def leave(self, handoff: OpenHandoff, invalidated: Sequence[str]) -> None:
        is_last = self._end_call(handoff.handle)
        rules = self._limits.keys_per_call, EVERY_KEY
        await self._link.run_or_defer(_SCRIPT, "leave", handoff.handle, is_last, invalidated, *rules)

    async def close(self, token_id: str, handle: str) -> OpenHandoff | None:
        found = await self._link.run_or_defer(_SCRIPT, "close", token_id, handle, self._idle)
        return _handoff(found) if found else None

    async def of_token(self, token_id: str) -> list[OpenHandoff]:
        return await self._list("of_token", token_id)

    async def take_expired(self) -> list[OpenHandoff]:
        return await self._list("take_expired")

    async def _list(self, operation: str, *arguments: object) -> list[OpenHandoff]:
        """Run an operation that lists handoffs.

        While Redis is down no handoff can be used, so the list is empty, and a tool listing or a revocation still
        succeeds.
        """
        rows = await self._link.try_run(_SCRIPT, operation, *arguments, self._idle, otherwise=())
        return [_handoff(each) for each in rows]
