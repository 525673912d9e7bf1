"""A manifest's own circuit breaker, which adds to the gateway's pauses."""

from swarmgate.clock import Clock
from swarmgate.config.manifest import CircuitBreaker
from swarmgate.protocol.refusal import Code, Refusal


class ManifestBreaker:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._failures = 0
        self._last = 0.0

    def refuse_if_open(self, settings: CircuitBreaker | None) -> None:
        if not settings or not settings.enabled or self._failures < settings.threshold:
            return
        if (left := self._last + settings.reset_seconds - self._clock.now()) > 0:
            message = f"The API failed {self._failures} times in a row, so its manifest's circuit_breaker is open."
            raise Refusal(Code.UPSTREAM_UNAVAILABLE, message, "Nothing was sent. Try again later.", retry_after=left)

    def count(self, failed: bool) -> None:
        self._failures, self._last = self._failures + 1 if failed else 0, self._clock.now()
