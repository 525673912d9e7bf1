"""Budgets in Redis, for a fleet. While Redis is down, each replica counts alone and keeps the breakers it has seen."""

from collections.abc import Sequence

from swarmgate.guards.budgets.store import Account, Breaker, MemoryBudgets
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script, micros

_SCRIPT = Script(__package__, "budgets")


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
        rows = [
            (each.name, each.budget.requests, micros(each.budget.window), micros(each.budget.cooldown))
            for each in accounts
        ]
        if (reply := await self._link.try_run(_SCRIPT, "spend", rows)) is None:
            spent = await self._fallback.spend(accounts)
            return spent if isinstance(spent, Breaker) else -spent
        time, *breaker = reply
        if not breaker:
            return float(time / 1e6)
        found = Breaker(accounts[breaker[0] - 1], time / 1e6, just_opened=bool(breaker[1]))
        await self._fallback.open_breaker(found.account.name, found.until)
        return found

    async def refund(self, accounts: Sequence[Account], receipt: float) -> None:
        if receipt < 0:
            await self._fallback.refund(accounts, -receipt)
        elif accounts:
            # One call too many stays counted, which errs on the safe side.
            await self._link.try_run(_SCRIPT, "refund", [each.name for each in accounts], micros(receipt))

    async def open_breaker(self, name: str, until: float) -> None:
        await self._fallback.open_breaker(name, until)
        await self._link.run_or_defer(_SCRIPT, "open_breaker", name, micros(until))

    async def usage(self, accounts: Sequence[Account]) -> list[tuple[int, float | None]]:
        windows = [(each.name, micros(each.budget.window)) for each in accounts]
        if (rows := await self._link.try_run(_SCRIPT, "usage", windows)) is None:
            return await self._fallback.usage(accounts)
        return [(used, until / 1e6 if until else None) for used, until in rows]

    async def reset(self, name: str | None) -> list[str]:
        return sorted(each.decode() for each in await self._link.run(_SCRIPT, "reset", name or False))

    async def sweep(self) -> None:
        await self._fallback.sweep()
        await self._link.try_run(_SCRIPT, "sweep")
