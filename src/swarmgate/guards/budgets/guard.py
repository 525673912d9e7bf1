"""The budget stage: which accounts a call is charged to, and breakers that outlast a restart."""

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
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import breakers

log = logging.getLogger(__name__)


class BudgetGuard:
    def __init__(self, config: Config, store: BudgetStore, records: Records, ledger: Ledger, clock: Clock) -> None:
        self._store = store
        self._records = records
        self._ledger = ledger
        self._clock = clock
        self.configure(config)

    def configure(self, config: Config) -> None:
        """What is spent is kept by the account's name, so it counts against the new budgets."""
        defaults = config.budget
        self._total = [Account("total", defaults.total.over(defaults))] if defaults.total else []
        self._per_token = defaults.per_token and defaults.per_token.over(defaults)
        self._config = config
        self._by_connector: dict[str, list[Account]] = {}

    async def load(self) -> None:
        still_open = select(breakers).where(breakers.c.until > self._clock.now())
        for row in await self._records.read(lambda connection: connection.execute(still_open).all()):
            await self._store.open_breaker(row.account, row.until)

    def _own(self, call: Call) -> list[Account]:
        return [Account(f"token:{call.token.id}", self._per_token)] if self._per_token else []

    def _shared(self, connector: str) -> list[Account]:
        """Found at first use, since a deploy can add a connector."""
        if connector not in self._by_connector and (config := self._config.connectors.get(connector)):
            own = Account(f"connector:{connector}", config.budget.over(self._config.budget))
            self._by_connector[connector] = [own, *self._total]
        return self._by_connector.get(connector, [])

    async def spend(self, call: Call) -> None:
        call.receipt = await self._spend(self._own(call) + self._shared(call.target.connector))

    async def settle_unsent(self, call: Call) -> None:
        """A call that was never sent counts against its token alone. Raises if that passes the token's budget."""
        if call.receipt is not None:
            await self._store.refund(self._shared(call.target.connector), call.receipt)
        elif own := self._own(call):
            await self._spend(own)

    async def _spend(self, accounts: list[Account]) -> float:
        spent = await self._store.spend(accounts)
        if not isinstance(spent, Breaker):
            return spent
        if spent.just_opened:
            await asyncio.shield(self._remember(spent))  # a looping agent may well hang up
        raise self._refusal(spent)

    async def _remember(self, breaker: Breaker) -> None:
        name = breaker.account.name
        log.warning("The budget %s is used up. To resume before the cooldown ends: swarmgate budget reset", name)

        def replace(connection: Connection) -> None:
            connection.execute(delete(breakers).where(breakers.c.account == name))
            connection.execute(insert(breakers).values(account=name, until=breaker.until))

        with suppress(SwarmgateError):  # the breaker holds in memory, and the call's own record reports the fault
            await self._records.write(replace)
        with suppress(SwarmgateError):  # a fleet records it without the database
            await self._ledger.append(AuditEntry(GATEWAY, "breaker.open", {"account": name, "until": breaker.until}))

    def _refusal(self, breaker: Breaker) -> Refusal:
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
        accounts = [*self._total, *(self._shared(name)[0] for name in self._config.connectors)]
        if per_token := self._per_token:
            accounts += (Account(f"token:{id}", per_token) for id in (*BUILT_IN, *(token.id for token in tokens)))
        return [(account, *use) for account, use in zip(accounts, await self._store.usage(accounts), strict=True)]

    async def reset(self, account: str | None) -> list[str]:
        """The stored breaker goes first, or a replica that reads them again could bring it back."""
        forget = delete(breakers).where(breakers.c.account == account) if account else delete(breakers)
        await self._records.write(lambda connection: connection.execute(forget))
        return await self._store.reset(account)
