"""The budget store, and its version in memory.

Each account counts its calls in a sliding window. A call that would exceed the budget opens the account's breaker,
which refuses calls until the cooldown has passed and the window has room.

A connector's default budget is divided into *shares*, one for each token. A token may go on while it holds less than
four times what is left. So nobody is refused before four fifths are used, a lone loop stops there, and the breaker that
opens is that of its share alone.

The store's time never runs backwards. When the clock is set back, the store goes on from where it was, so that neither
a window nor a breaker waits for the clock to catch up.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from swarmgate.capacity.shares import LITTLE, OPEN_PART
from swarmgate.clock import Clock
from swarmgate.config.policy import Budget

SHARE_RATIO = round(OPEN_PART / (1 - OPEN_PART))  # A token may hold this many times what is left of a default budget.


class Account(Struct, frozen=True):
    name: str  # The name is like "connector:files", "token:ID" or "total". A share's is like "connector:files/ID".
    budget: Budget
    share: str = ""  # If the budget is a default one, this names the caller's share of it.


@dataclass(frozen=True, slots=True)
class Breaker:
    """What refuses a call: an open breaker, or a default budget that has no room for the moment."""

    account: Account
    until: float  # This time is by the gateway's clock.
    just_opened: bool
    is_open: bool = True  # It is false if the caller holds little of a default budget, and need only wait for room.


class BudgetStore(Protocol):
    async def spend(self, accounts: Sequence[Account]) -> float | Breaker:
        """Count one call against all of the accounts or none.

        Return a receipt, or the breaker that refuses the call.
        """

    async def refund(self, accounts: Sequence[Account], receipt: float) -> None:
        """Stop counting the call for which `spend` gave this receipt."""

    async def open_breaker(self, name: str, until: float) -> None:
        """Open a breaker. One that is open already is not prolonged."""

    async def open_breakers(self) -> list[str]: ...

    async def reset(self, name: str | None) -> list[str]:
        """Empty one account with its shares, or all of them, and return the names of the breakers that were open.

        A share's calls also leave the window of its connector.
        """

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

    def frees(self, newest: int) -> float:
        """Return the time at which the oldest of the `newest` calls leaves the window."""
        return self.times[-newest] + self.length

    def remove(self, time: float) -> None:
        index = bisect_left(self.times, time)
        if index < len(self.times) and self.times[index] == time:
            del self.times[index]


class MemoryBudgets:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._windows: defaultdict[str, _Window] = defaultdict(_Window)
        self._open: dict[str, float] = {}
        self._latest = 0.0
        self._ahead = 0.0  # The store's time is this far ahead of the clock, which has been set back by as much.

    def _now(self) -> float:
        if (now := self._clock.now() + self._ahead) < self._latest:
            self._ahead += self._latest - now
            return self._latest
        self._latest = now
        return now

    def restore(self, counted: Mapping[str, tuple[float, Sequence[float]]]) -> None:
        """Begin with these windows, each as its length and the times of its calls. Nothing may be spent yet."""
        for name, (length, times) in counted.items():
            window = self._windows[name]
            window.length, window.times = length, array("d", sorted(times))
            self._latest = max(self._latest, window.times[-1])

    def counted(self) -> dict[str, tuple[float, Sequence[float]]]:
        """Return the windows that hold calls, each as its length and the times of its calls, the oldest first."""
        now = self._now()
        return {
            name: (window.length, [time - self._ahead for time in window.times[-used:]])
            for name, window in self._windows.items()
            if (used := window.used(now))
        }

    async def spend(self, accounts: Sequence[Account]) -> float | Breaker:
        now, windows = self._now(), self._windows
        for account in accounts:
            window = windows[account.name]
            window.length = account.budget.window
            may_refuse = self._open or len(window.times) >= account.budget.requests * OPEN_PART
            if may_refuse and (breaker := self._breaker(account, now)):
                return breaker
        for account in accounts:
            windows[account.name].times.append(now)
            if account.share:
                window = windows[account.share]
                window.length = account.budget.window
                window.times.append(now)
        return now

    def _breaker(self, account: Account, now: float) -> Breaker | None:
        budget, window = account.budget, self._windows[account.name]
        share = Account(account.share, budget)
        for each in (account, share):
            if (until := self._open.get(each.name, 0)) > now:
                return Breaker(each, until - self._ahead, just_opened=False)
        left = budget.requests - (used := window.used(now))
        if not account.share:
            return None if left > 0 else self._trip(account, now, window.frees(budget.requests))
        if (held := self._windows[share.name].used(now)) < SHARE_RATIO * left:
            return None
        if held < budget.requests * LITTLE:
            return Breaker(account, window.frees(used) - self._ahead, just_opened=False, is_open=False)
        return self._trip(share, now, self._windows[share.name].frees(held))

    def _trip(self, account: Account, now: float, has_room_at: float) -> Breaker:
        """Open a breaker. The window may stay full for longer than a short cooldown."""
        until = self._open[account.name] = max(now + account.budget.cooldown, has_room_at)
        return Breaker(account, until - self._ahead, just_opened=True)

    async def refund(self, accounts: Sequence[Account], receipt: float) -> None:
        for account in accounts:
            for name in (account.name, account.share):
                if window := self._windows.get(name):
                    window.remove(receipt)

    async def open_breaker(self, name: str, until: float) -> None:
        if self._open.get(name, 0) <= self._now():
            self._open[name] = until + self._ahead

    async def open_breakers(self) -> list[str]:
        now = self._now()
        return sorted(name for name, until in self._open.items() if until > now)

    async def reset(self, name: str | None) -> list[str]:
        if name and "/" in name:
            for time in self._windows[name].times:
                self._windows[name.partition("/")[0]].remove(time)
        names = sorted(each for each in {*self._windows, *self._open} if name in (None, each, each.partition("/")[0]))
        for each in names:
            self._windows.pop(each, None)
        return [each for each in names if self._open.pop(each, 0) > self._now()]

    async def sweep(self) -> None:
        now = self._now()
        self._windows = defaultdict(_Window, {name: each for name, each in self._windows.items() if each.used(now)})
        self._open = {name: until for name, until in self._open.items() if until > now}

    async def usage(self, accounts: Sequence[Account]) -> list[tuple[int, float | None]]:
        now, found = self._now(), []
        for account in accounts:
            window, until = self._windows.get(account.name), self._open.get(account.name, 0)
            found.append((window.used(now) if window else 0, until - self._ahead if until > now else None))
        return found
