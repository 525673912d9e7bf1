import asyncio
import time

from swarmgate.clock import Clock


class _Timer:
    def __init__(self, clock, due, callback):
        self.clock, self.due, self.callback, self.handle = clock, due, callback, None
        clock.timers.add(self)
        self.arm()

    def arm(self):
        if self.handle:
            self.handle.cancel()
        self.handle = asyncio.get_running_loop().call_later(max(0, self.due - self.clock.now()), self.fire)

    def fire(self):
        self.cancel()
        self.callback()

    def cancel(self):
        self.handle.cancel()
        self.clock.timers.discard(self)


class SkippingClock(Clock):
    """Real time, plus however much a test has skipped."""

    def __init__(self):
        super().__init__()
        self.skipped = 0.0
        self.timers = set()

    def now(self):
        return time.time() + self.skipped

    def monotonic(self):
        return time.monotonic() + self.skipped

    def store_time(self):
        return self.now()

    def call_later(self, delay, callback):
        return _Timer(self, self.now() + delay, callback)

    async def skip(self, seconds):
        """Jump ahead, and fire every timer that falls due, in order."""
        self.unarmed.arm()  # New deadlines take their places among the timers.
        self.skipped += seconds
        for timer in sorted(self.timers, key=lambda timer: timer.due):
            if timer in self.timers:
                timer.fire() if timer.due <= self.now() else timer.arm()
        for _ in range(20):  # The tasks that the timers woke run up to their next real wait.
            await asyncio.sleep(0)


async def eventually(condition, within=10):
    """Wait for something that happens in another task or process. Returns the condition's first true value."""
    async with asyncio.timeout(within):
        while True:
            value = condition()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            await asyncio.sleep(0.01)
