"""Time, passed in so that tests can move it."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    def now(self) -> float:
        """Seconds since the epoch."""
        return time.time()

    def call_later(self, delay: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(delay, callback)

    async def sleep(self, delay: float) -> None:
        rung = asyncio.Event()
        timer = self.call_later(delay, rung.set)
        try:
            await rung.wait()
        finally:
            timer.cancel()

    def timeout(self, delay: float) -> "Deadline":
        return Deadline(self, delay)


class Deadline:
    """`asyncio.timeout` on an injected clock. It can be moved while it runs."""

    def __init__(self, clock: Clock, delay: float) -> None:
        self._clock = clock
        self._delay = delay
        self._timeout = asyncio.timeout(None)
        self._timer: Timer | None = None

    async def __aenter__(self) -> "Deadline":
        await self._timeout.__aenter__()
        self._timer = self._clock.call_later(self._delay, self._expire)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        await self._timeout.__aexit__(*exc_info)  # type: ignore[arg-type]

    def restart(self, delay: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = self._clock.call_later(delay, self._expire)

    def _expire(self) -> None:
        self._timer = None
        self._timeout.reschedule(0)
