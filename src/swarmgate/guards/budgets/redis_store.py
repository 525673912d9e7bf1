"""Budgets in Redis, for a fleet. While Redis is down, each replica counts alone and keeps the breakers it has seen."""

from collections.abc import Mapping, Sequence

from swarmgate.capacity.shares import LITTLE
from swarmgate.guards.budgets.store import SHARE_RATIO, Account, Breaker, MemoryBudgets
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script, micros

_SCRIPT = Script(__package__, "budgets")


def _row(account: Account) -> tuple[object, ...]:
    """Return the arguments of the script's function `refusal`."""
    budget = account.budget
    row = (account.name, budget.requests, micros(budget.window), micros(budget.cooldown))
    return (*row, account.share, SHARE_RATIO, budget.requests * LITTLE) if account.share else row


class RedisBudgets:
    def __init__(self, link: RedisLink) -> None:
        self._link = link
        # Its receipts are negated, so that `refund` can tell them from Redis's.
        self._fallback = MemoryBudgets(link.clock)
        link.on_notify.append(self._on_notify)

    def _on_notify(self, name: str) -> None:
        if name == "budgets":
            self._fallback = MemoryBudgets(self._link.clock)

    async def spend(self, accounts: Sequence[Account]) -> float | Breaker:
        if not accounts:
            return 0.0
        if (reply := await self._link.try_run(_SCRIPT, "spend", [_row(each) for each in accounts])) is None:
            spent = await self._fallback.spend(accounts)
            return spent if isinstance(spent, Breaker) else -spent
        if len(reply) == 1:
            return float(reply[0] / 1e6)
        left, index, name, state = reply
        account, until = accounts[index - 1], self._link.clock.now() + left / 1e6
        if name.decode() == account.share:
            account = Account(account.share, account.budget)
        if is_open := state != b"full":
            await self._fallback.open_breaker(account.name, until)
        return Breaker(account, until, just_opened=state == b"opened", is_open=is_open)

    async def restore(self, counted: Mapping[str, tuple[float, Sequence[float]]]) -> None:
        """Take over a single gateway's windows, as `MemoryBudgets.counted` gives them."""
        now = self._link.clock.now()
        windows = [
            (name, micros(length), [micros(max(0, now - time)) for time in times])
            for name, (length, times) in counted.items()
        ]
        if windows:
            await self._link.run(_SCRIPT, "restore", windows)

    async def refund(self, accounts: Sequence[Account], receipt: float) -> None:
        if receipt < 0:
            await self._fallback.refund(accounts, -receipt)
        elif accounts:
            # One call too many stays counted, which errs on the safe side.
            names = [name for each in accounts for name in (each.name, each.share) if name]
            await self._link.try_run(_SCRIPT, "refund", names, micros(receipt))

    async def open_breaker(self, name: str, until: float) -> None:
        await self._fallback.open_breaker(name, until)
        await self._link.run_or_defer(_SCRIPT, "open_breaker", name, micros(until - self._link.clock.now()))

    async def open_breakers(self) -> list[str]:
        if (names := await self._link.try_run(_SCRIPT, "open_breakers")) is None:
            return await self._fallback.open_breakers()
        return sorted(each.decode() for each in names)

    async def usage(self, accounts: Sequence[Account]) -> list[tuple[int, float | None]]:
        windows = [(each.name, micros(each.budget.window)) for each in accounts]
        if (rows := await self._link.try_run(_SCRIPT, "usage", windows)) is None:
            return await self._fallback.usage(accounts)
        return [(used, self._link.clock.now() + left / 1e6 if left else None) for used, left in rows]

    async def reset(self, name: str | None) -> list[str]:
        return sorted(each.decode() for each in await self._link.run(_SCRIPT, "reset", name or False))

    async def sweep(self) -> None:
        await self._fallback.sweep()
        await self._link.try_run(_SCRIPT, "sweep")
