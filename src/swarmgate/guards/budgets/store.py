"""The budget store, and its version in memory.

Each account counts its calls in a sliding window. A call that would exceed the budget opens the account's breaker,
which refuses calls until the cooldown has passed and the window has room.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from swarmgate.clock import Clock
from swarmgate.config.policy import Budget


class Account(Struct, frozen=True):
    name: str  # The name is like "connector:files", "token:ID" or "total".
    budget: Budget


@dataclass(frozen=True, slots=True)
class Breaker:
    """An open breaker."""

    account: Account
    until: float
    just_opened: bool


class BudgetStore(Protocol):
    async def spend(self, accounts: Sequence[Account]) -> float | Breaker:
        """Count one call against all of the accounts or none.

        Return a receipt, or the breaker that refuses the call.
        """

    async def refund(self, accounts: Sequence[Account], receipt: float) -> None:
        """Stop counting the call for which `spend` gave this receipt."""

    async def open_breaker(self, name: str, until: float) -> None: ...

    async def reset(self, name: str | None) -> list[str]:
        """Empty one account, or all of them, and return the names of the breakers that were open."""

    async def usage(self, accounts: Sequence[Account]) -> list[tuple[int, float | None]]:
        """Return, for each account, the calls in its window and the time at which its breaker closes, if it is open."""

    async def sweep(self) -> None: ...


class _Window:
    """The time of every counted call, at 8 bytes each."""

    __slots__ = ("length", "times")

    def __init__(self) -> None:
        self.times = array("d")
        self.length = 0.0

    def used(self, now: float) -> int:
        expired = bisect_right(self.times, now - self.length)
        if expired * 2 < len(self.times):  # Deleting only in bulk keeps the cost per call constant.
            return len(self.times) - expired
        del self.times[:expired]
        return len(self.times)


class MemoryBudgets:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._windows: dict[str, _Window] = {}
        self._open: dict[str, float] = {}
        self._latest = 0.0

    async def spend(self, accounts: Sequence[Account]) -> float | Breaker:
        now = self._clock.now()
        windows = []
        for account in accounts:
            if (until := self._open.get(account.name, 0)) > now:
                return Breaker(account, until, just_opened=False)
            window = self._windows.get(account.name) or self._windows.setdefault(account.name, _Window())
            window.length = account.budget.window
            if window.used(now) >= account.budget.requests:
                # The window may stay full for longer than a short cooldown.
                has_room_at = window.times[-account.budget.requests] + window.length
                until = self._open[account.name] = max(now + account.budget.cooldown, has_room_at)
                return Breaker(account, until, just_opened=True)
            windows.append(window)
        self._latest = max(now, self._latest)  # This keeps the windows sorted if the clock is set back.
        for window in windows:
            window.times.append(self._latest)
        return self._latest

    async def refund(self, accounts: Sequence[Account], receipt: float) -> None:
        for account in accounts:
            if window := self._windows.get(account.name):
                index = bisect_left(window.times, receipt)
                if index < len(window.times) and window.times[index] == receipt:
                    del window.times[index]

    async def open_breaker(self, name: str, until: float) -> None:
        self._open[name] = until

    async def reset(self, name: str | None) -> list[str]:
        names = [name] if name else sorted({*self._windows, *self._open})
        for each in names:
            self._windows.pop(each, None)
        return [each for each in names if self._open.pop(each, 0) > self._clock.now()]

    async def sweep(self) -> None:
        now = self._clock.now()
        self._windows = {name: window for name, window in self._windows.items() if window.used(now)}
        self._open = {name: until for name, until in self._open.items() if until > now}

    async def usage(self, accounts: Sequence[Account]) -> list[tuple[int, float | None]]:
        now, found = self._clock.now(), []
        for account in accounts:
            window, until = self._windows.get(account.name), self._open.get(account.name, 0)
            found.append((window.used(now) if window else 0, until if until > now else None))
        return found
