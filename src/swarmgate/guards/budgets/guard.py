"""Charges each call to its accounts, and sees to it that counts and open breakers outlast a restart."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from sqlalchemy import Connection, delete, func, insert, select

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.ledger import Ledger
from swarmgate.auth.tokens import BUILT_IN, Token
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.config.policy import Budget
from swarmgate.config.units import show_duration
from swarmgate.errors import SwarmgateError
from swarmgate.guards.budgets.replay import counted_calls
from swarmgate.guards.budgets.store import Account, Breaker, BudgetStore, MemoryBudgets
from swarmgate.pipeline.call import Call
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import breakers

log = logging.getLogger(__name__)

_CACHED_ACCOUNTS = 4096  # The accounts of this many pairs of a token and a connector are kept ready.


class BudgetGuard(Guard):
    def __init__(self, store: BudgetStore, records: Records, ledger: Ledger, clock: Clock) -> None:
        self.store = store
        self._records = records
        self._ledger = ledger
        self._clock = clock

    def configure(self, config: Config) -> None:
        """What is spent is kept by the account's name, so it counts against the new budgets."""
        defaults = config.budget
        self._total = [Account("total", defaults.total.over(defaults))] if defaults.total else []
        self._per_token = defaults.per_token and defaults.per_token.over(defaults)
        self._connectors = {
            name: Account(f"connector:{name}", connector.budget.over(defaults))
            for name, connector in config.connectors.items()
        }
        self._by_default = {
            name for name, each in config.connectors.items() if not (_is_written(each.budget) or _is_written(defaults))
        }
        self._accounts = lru_cache(_CACHED_ACCOUNTS)(self._accounts_of)

    def _accounts_of(self, token: str, connector: str) -> list[Account]:
        """The accounts that a call is charged to, with its token's first."""
        own = [Account(f"token:{token}", self._per_token)] if self._per_token else []
        if (account := self._connectors.get(connector)) is None:
            return own
        if connector in self._by_default:
            account = Account(account.name, account.budget, f"{account.name}/{token}")
        return [*own, account, *self._total]

    def _budget_of(self, name: str) -> Budget | None:
        kind, _, subject = name.partition("/")[0].partition(":")
        if kind == "token":
            return self._per_token
        account = self._connectors.get(subject) if kind == "connector" else next(iter(self._total), None)
        return account.budget if account else None

    async def load(self) -> None:
        """A breaker that was stored while a clock ran ahead is cut to the longest that its budget can block."""
        now = self._clock.now()
        if isinstance(self.store, MemoryBudgets):  # A single gateway loads only once, at its start.
            self.store.restore(await self._records.read(lambda each: counted_calls(each, self._accounts, now)))
        still_open = select(breakers).where(breakers.c.until > now)
        for name, until in await self._records.read(lambda connection: connection.execute(still_open).all()):
            if (budget := self._budget_of(name)) and until > (latest := now + max(budget.cooldown, budget.window)):
                await self._store_breaker(name, until := latest)
            await self.store.open_breaker(name, until)

    async def admit(self, call: Call) -> None:
        spent = await self.store.spend(self._accounts(call.token.id, call.tool.connector))
        if isinstance(spent, Breaker):
            raise await self._refuse(spent)
        call.state[BudgetGuard] = spent
        call.record.end_stage("check")

    def release(self, call: Call, ending: Json | BaseException) -> MayWait:
        return None if call.delivery else self._settle_unsent(call)

    async def _settle_unsent(self, call: Call) -> None:
        """A call that was never sent counts against its token alone. Raises if that passes the token's budget."""
        accounts = self._accounts(call.token.id, call.tool.connector)
        if (receipt := call.state.get(BudgetGuard)) is not None:
            await self.store.refund(accounts[1:] if self._per_token else accounts, receipt)
        elif self._per_token and isinstance(spent := await self.store.spend(accounts[:1]), Breaker):
            raise await self._refuse(spent)

    async def _refuse(self, breaker: Breaker) -> Refusal:
        if breaker.just_opened:
            await asyncio.shield(self._remember(breaker))  # A looping agent may well hang up meanwhile.
        return _exceeded(breaker, breaker.until - self._clock.now())

    async def sweep(self) -> None:
        await self.store.sweep()

    async def _remember(self, breaker: Breaker) -> None:
        name = breaker.account.name
        log.warning("The budget %s is used up. To resume before the cooldown ends: swarmgate budget reset", name)
        await self._store_breaker(name, breaker.until)
        with suppress(SwarmgateError):  # A fleet can record this without the database.
            await self._ledger.append(AuditEntry(GATEWAY, "breaker.open", {"account": name, "until": breaker.until}))

    async def _store_breaker(self, name: str, until: float) -> None:
        def replace(connection: Connection) -> None:
            connection.execute(delete(breakers).where(breakers.c.account == name))
            connection.execute(insert(breakers).values(account=name, until=until))

        with suppress(SwarmgateError):  # The breaker holds in memory, and the call's record reports the fault.
            await self._records.write(replace)

    async def usage(self, tokens: Sequence[Token]) -> list[tuple[Account, int, float | None]]:
        """Every account, with the calls in its window, and when its breaker closes if that is open.

        A token's share of a default budget is listed only while its breaker is open.
        """
        accounts = [*self._total, *self._connectors.values()]
        if per_token := self._per_token:
            accounts += (Account(f"token:{id}", per_token) for id in (*BUILT_IN, *(token.id for token in tokens)))
        for name in await self.store.open_breakers():
            whole, _, token = name.partition("/")
            if token and (connector := whole.partition(":")[2]) in self._by_default:
                accounts.append(Account(name, self._connectors[connector].budget))
        return [(account, *use) for account, use in zip(accounts, await self.store.usage(accounts), strict=True)]

    async def blocked_shares(self, token: str) -> list[str]:
        return [name for name in await self.store.open_breakers() if name.partition("/")[2] == token]

    async def reset(self, account: str | None) -> list[str]:
        """The stored breaker goes first, or a replica that reads them again could bring it back."""
        forget, name = delete(breakers), breakers.c.account
        if account:
            forget = forget.where((name == account) | (func.substr(name, 1, len(account) + 1) == f"{account}/"))
        await self._records.write(lambda connection: connection.execute(forget))
        return await self.store.reset(account)


def _is_written(budget: Budget) -> bool:
    """Whether the operator has said how many calls are allowed. A cooldown alone does not."""
    return not budget.model_fields_set.isdisjoint({"requests", "window"})


def _exceeded(breaker: Breaker, left: float) -> Refusal:
    whole, _, token = breaker.account.name.partition("/")
    kind, _, name = whole.partition(":")
    budget = f"budget of {breaker.account.budget.requests} calls in {show_duration(breaker.account.budget.window)}"
    if not breaker.is_open:
        return Refusal(
            Code.BUDGET_EXCEEDED,
            f"The connector {name} has no room left in its {budget}, which all tokens share. This call was not sent.",
            "Wait, and call again. If this keeps happening, ask a person to raise the budget.",
            retry_after=left,
        )
    if token:
        used = f"Your token has used its share of the connector {name}'s {budget}. Its calls to {name} are blocked"
    else:
        whose = {"connector": f"The connector {name}", "token": "Your token", "total": "The gateway"}[kind]
        used = f"{whose} has used its {budget}. Its calls are blocked"
    return Refusal(
        Code.BUDGET_EXCEEDED,
        f"{used} for about {max(1, round(left / 60))} more minute(s). This one was not sent.",
        "Do not retry. Stop, and ask a person to check whether you are in a loop; they can lift the block.",
    )
