"""How much a worker may send unasked."""

import time


class TokenBucket:
    """A token bucket. It runs on real time, as it guards the gateway's real time."""

    def __init__(self, burst: int, per_second: int) -> None:
        self._burst = burst
        self._per_second = per_second
        self._left = float(burst)
        self._at = time.monotonic()

    def spend(self, amount: int) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._at) * self._per_second)
        self._at = now
        if self._left <= 0:
            return False
        self._left -= amount
        return True
