"""The periods that can be reported on. Each is a whole number of steps, the last of which is still running."""

from dataclasses import dataclass
from typing import Literal

Period = Literal["10m", "1h", "24h", "7d", "30d"]
# Seconds in a step, and steps in the period.
PERIODS: dict[Period, tuple[int, int]] = {
    "10m": (10, 60),
    "1h": (60, 60),
    "24h": (3600, 24),
    "7d": (21600, 28),
    "30d": (86400, 30),
}


@dataclass(frozen=True)
class Window:
    step: int
    since: int
    until: int

    @classmethod
    def of(cls, period: Period, now: float) -> "Window":
        step, steps = PERIODS[period]
        until = (int(now) // step + 1) * step
        return cls(step, until - step * steps, until)

    @property
    def starts(self) -> range:
        return range(self.since, self.until, self.step)


ALL_TIME = Window(0, 0, 1)  # one step that never ends
