"""Skips an upstream that keeps failing, for a growing pause, so that callers fail fast.

What probes find is noted here too. It is shown to operators, and never causes a pause.
"""

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits


class Health:
    """The recent failures of one connector, or of one slow tool, and the pause that they have caused."""

    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._pause = 0.0
        self._until = 0.0
        self.failures = 0  # It counts failures in a row.
        self.last_error: str | None = None
        self.last_error_time: float | None = None
        self.is_unreachable = False  # The latest probe failed.
        self._has_answered = False  # A probe or a listing has been answered since the last failure.

    @property
    def is_failing(self) -> bool:
        return bool(self.failures) and not self._has_answered

    def note_error(self, reason: str) -> None:
        """Show operators a failure, without counting it towards a pause."""
        self.last_error, self.last_error_time = reason, self._clock.now()

    def probe_failed(self, reason: str) -> None:
        self.note_error(reason)
        self.is_unreachable = True

    def answered(self) -> None:
        """Note an answer to a probe or a listing. A server can give one and still fail every call, so a pause stays."""
        self.is_unreachable, self._has_answered = False, True

    def pause_left(self) -> float:
        return max(0.0, self._until - self._clock.monotonic()) if self._pause else 0.0

    def attempt(self) -> int:
        """Returns a ticket for `failed`. After a pause, one attempt goes ahead of the rest."""
        if self._pause:
            self._until = self._clock.monotonic() + self._pause
        return self.failures

    def succeeded(self) -> None:
        self.failures, self._pause, self.is_unreachable = 0, 0.0, False

    def failed(self, ticket: int, reason: str) -> None:
        self.note_error(reason)
        self._has_answered = False
        if ticket != self.failures:  # One crash fails every running call, and counts once.
            return
        self.failures += 1
        if self.failures >= self._limits.failures_before_pause:
            self._pause = min(self._pause * 2 or self._limits.pause_min, self._limits.pause_max)
            self._until = self._clock.monotonic() + self._pause
