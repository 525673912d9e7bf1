"""Waiting for something that any replica may bring about."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from swarmgate.storage.redis.link import RedisLink

WAITING = b"waiting"


class Notifier:
    def __init__(self, link: RedisLink) -> None:
        self._clock = link.clock
        self._waiting: dict[str, dict[asyncio.Event, None]] = {}
        link.on_ring.append(self._ring)
        link.on_missed.append(self.ring_all)

    def _ring(self, name: str) -> None:
        for bell in self._waiting.get(name, ()):
            bell.set()

    def ring_all(self) -> None:
        for name in self._waiting:
            self._ring(name)

    async def wait(
        self,
        name: str,
        patience: float | None,
        begin: Callable[[], Awaitable[Any]],
        again: Callable[[bool], Awaitable[Any]],
    ) -> Any:
        """The first reply that is not `WAITING`. It asks `again` whenever `name` rings, saying if time has run out."""
        bell, is_last, timer = asyncio.Event(), False, None

        def run_out() -> None:
            nonlocal is_last
            is_last = True
            bell.set()

        self._waiting.setdefault(name, {})[bell] = None  # before the first reply, which a ring can overtake
        try:
            reply = await begin()
            while reply == WAITING:
                if timer is None and patience is not None:
                    timer = self._clock.call_later(patience, run_out)
                await bell.wait()
                bell.clear()
                reply = await again(is_last)
            return reply
        finally:
            if timer:
                timer.cancel()
            del self._waiting[name][bell]
            if not self._waiting[name]:
                del self._waiting[name]
