"""Charges each call to its accounts, and stores open breakers so that they outlast a restart."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import Connection, delete, insert, select

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.ledger import Ledger
from swarmgate.auth.tokens import BUILT_IN, Token
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.config.units import show_duration
from swarmgate.errors import SwarmgateError
from swarmgate.guards.budgets.store import Account, Breaker, BudgetStore
from swarmgate.pipeline.call import Call
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import breakers

log = logging.getLogger(__name__)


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
        self._shared = {
            name: [Account(f"connector:{name}", connector.budget.over(defaults)), *self._total]
            for name, connector in config.connectors.items()
        }

    async def load(self) -> None:
        still_open = select(breakers).where(breakers.c.until > self._clock.now())
        for row in await self._records.read(lambda connection: connection.execute(still_open).all()):
            await self.store.open_breaker(row.account, row.until)

    def _accounts(self, call: Call) -> list[Account]:
        """The accounts that a call is charged to, with its token's first."""
        shared = self._shared.get(call.tool.connector, [])
        return [Account(f"token:{call.token.id}", self._per_token), *shared] if self._per_token else shared

    async def admit(self, call: Call) -> None:
        spent = await self.store.spend(self._accounts(call))
        if isinstance(spent, Breaker):
            raise await self._refuse(spent)
        call.state[BudgetGuard] = spent
        call.record.end_stage("check")

    def release(self, call: Call, ending: Json | BaseException) -> MayWait:
        return None if call.delivery else self._settle_unsent(call)

    async def _settle_unsent(self, call: Call) -> None:
        """A call that was never sent counts against its token alone. Raises if that passes the token's budget."""
        if (receipt := call.state.get(BudgetGuard)) is not None:
            await self.store.refund(self._shared.get(call.tool.connector, []), receipt)
        elif self._per_token and isinstance(spent := await self.store.spend(self._accounts(call)[:1]), Breaker):
            raise await self._refuse(spent)

    async def _refuse(self, breaker: Breaker) -> Refusal:
        if breaker.just_opened:
            await asyncio.shield(self._remember(breaker))  # A looping agent may well hang up meanwhile.
        return self._exceeded(breaker)

    async def sweep(self) -> None:
        await self.store.sweep()

    async def _remember(self, breaker: Breaker) -> None:
        name = breaker.account.name
        log.warning("The budget %s is used up. To resume before the cooldown ends: swarmgate budget reset", name)

        def replace(connection: Connection) -> None:
            connection.execute(delete(breakers).where(breakers.c.account == name))
            connection.execute(insert(breakers).values(account=name, until=breaker.until))

        with suppress(SwarmgateError):  # The breaker holds in memory, and the call's record reports the fault.
            await self._records.write(replace)
        with suppress(SwarmgateError):  # A fleet can record this without the database.
            await self._ledger.append(AuditEntry(GATEWAY, "breaker.open", {"account": name, "until": breaker.until}))

    def _exceeded(self, breaker: Breaker) -> Refusal:
        kind, _, name = breaker.account.name.partition(":")
        whose = {"connector": f"The connector {name}", "token": "Your token", "total": "The gateway"}[kind]
        budget = breaker.account.budget
        minutes = max(1, round((breaker.until - self._clock.now()) / 60))
        return Refusal(
            Code.BUDGET_EXCEEDED,
            f"{whose} has used its budget of {budget.requests} calls in {show_duration(budget.window)}. "
            f"Its calls are blocked for about {minutes} more minute(s). This one was not sent.",
            "Do not retry. Stop, and ask a person to check whether you are in a loop; they can lift the block.",
        )

    async def usage(self, tokens: Sequence[Token]) -> list[tuple[Account, int, float | None]]:
        """Every account, with the calls in its window, and when its breaker closes if that is open."""
        accounts = [*self._total, *(shared[0] for shared in self._shared.values())]
        if per_token := self._per_token:
            accounts += (Account(f"token:{id}", per_token) for id in (*BUILT_IN, *(token.id for token in tokens)))
        return [(account, *use) for account, use in zip(accounts, await self.store.usage(accounts), strict=True)]

    async def reset(self, account: str | None) -> list[str]:
        """The stored breaker goes first, or a replica that reads them again could bring it back."""
        forget = delete(breakers).where(breakers.c.account == account) if account else delete(breakers)
        await self._records.write(lambda connection: connection.execute(forget))
        return await self.store.reset(account)
