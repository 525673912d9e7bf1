"""Watches a worker from outside, during calls and between them.

It goes by the processor time that the worker has used, and by what the system says it is doing, never by a clock. So
a worker that is only waiting for a core is not blamed for it.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration
from swarmgate.sandbox.faults import Cause, SandboxFault, out_of_memory
from swarmgate.sandbox.frames import garbage
from swarmgate.sandbox.worker import Worker

_TICK = 0.2  # A busy worker is sampled at most this many seconds apart.
_QUIET_TICKS = 10  # An idle worker is sampled once in this many ticks.
_LEAST_BLOCK = 1.0  # A healthy worker may wait up to this many seconds for its own threads, or for the gateway to read.
_GRACE = 0.25  # Once a call is past its deadline, the worker has this many seconds of processor time to answer a ping.
_LONGEST_PROBE = 15.0  # A ping's answer is awaited for at most this many seconds.
_BACKGROUND_SHARE = 0.05  # Timers may use this share of a core between calls, for as long as they like.
_WANTS_TO_RUN = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP, psutil.STATUS_ZOMBIE)


class Watchdog:
    def __init__(self, worker: Worker, limits: Limits, end: Callable[[SandboxFault], None]) -> None:
        self.cpu = 0.0  # The worker had used this many seconds of processor time at the last sample.
        self._worker = worker
        self._limits = limits
        self._end = end
        self._tick = min(_TICK, limits.isolate_compute / 4)
        self._calls = 0
        self._called = True  # This is true if a call has ended since the last sample.
        self._used_cpu = False
        self._ping: int | None = None
        self._answered = asyncio.Event()
        self._cpu_at_ping = 0.0
        self._blocked = 0.0
        self._background = 0.0
        self._runnable_share = 0.0  # This is about the share of the last few samples at which the worker wanted a core.

    def call_began(self) -> None:
        self._calls += 1

    def call_ended(self) -> None:
        self._calls -= 1
        self._called = True

    def busy_since(self, cpu: float) -> bool:
        """Whether it has done real work since it had used `cpu`, and is still at it."""
        return self.cpu - cpu >= _GRACE and self._runnable_share > 0.5

    def pong(self, nonce: int) -> None:
        if nonce == self._ping:
            self._ping = None
            self._answered.set()

    async def run(self) -> None:
        skipped = 0
        with suppress(psutil.NoSuchProcess):  # The reader of the worker's pipe reports why it ended.
            process = psutil.Process(self._worker.child.pid)
            while True:
                await asyncio.sleep(self._tick)
                skipped += 1
                if self._calls or self._called or self._used_cpu or self._ping is not None or skipped >= _QUIET_TICKS:
                    if fault := self._sample(process, skipped * self._tick):
                        return self._end(fault)
                    skipped = 0

    def _sample(self, process: psutil.Process, elapsed: float) -> SandboxFault | None:
        with process.oneshot():
            times, memory, status = process.cpu_times(), process.memory_info(), process.status()
        if memory.rss - getattr(memory, "shared", 0) > self._limits.isolate_memory:
            return out_of_memory(self._limits)
        used, self.cpu = times.user + times.system - self.cpu, times.user + times.system
        idle, self._called, self._used_cpu = not (self._calls or self._called), False, used > 0
        self._runnable_share += ((status in _WANTS_TO_RUN) - self._runnable_share) / 3
        # This needs no ping, so it also catches a loop that yields, and one in another thread.
        self._background = max(0, self._background + used - elapsed * _BACKGROUND_SHARE) if idle else 0
        most = self._limits.isolate_compute
        if self._background >= most:
            return self._computing("went on computing with no call running")
        if self._ping is None:
            self._send_ping()
            return None
        self._blocked = 0 if status in _WANTS_TO_RUN else self._blocked + self._tick
        if self.cpu - self._cpu_at_ping >= most:
            return self._computing("computed without yielding")
        if self._blocked >= max(most, _LEAST_BLOCK):
            return garbage() if self._worker.frames.within_frame else self._computing("blocked its thread")
        return None

    def _computing(self, what: str) -> SandboxFault:
        most = show_duration(self._limits.isolate_compute)
        return SandboxFault(Cause.COMPUTING, f"{what} for {most} (limits.isolate_compute)")

    def _send_ping(self) -> None:
        self._ping, self._cpu_at_ping, self._blocked = secrets.randbits(48), self.cpu, 0
        self._answered.clear()
        self._worker.send({"type": "ping", "nonce": self._ping})

    async def responds(self, unless: asyncio.Future[bytes]) -> bool:
        """Whether the worker's event loop still turns. Also true as soon as `unless` is done."""
        if self._ping is None:
            self._send_ping()
        answered, before = asyncio.create_task(self._answered.wait()), None
        either: list[asyncio.Future[Any]] = [answered, unless]
        try:
            for _ in range(int(_LONGEST_PROBE / self._tick)):
                done, _pending = await asyncio.wait(either, timeout=self._tick, return_when="FIRST_COMPLETED")
                if done:
                    return True
                before = self.cpu if before is None else before
                if self.cpu - before >= _GRACE or self._blocked >= _LEAST_BLOCK:
                    break
            return False
        finally:
            answered.cancel()
