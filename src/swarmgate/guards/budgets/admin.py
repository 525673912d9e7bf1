"""Lifting a budget's block."""

from swarmgate.errors import SwarmgateError
from swarmgate.guards.budgets.guard import BudgetGuard
from swarmgate.guards.budgets.replay import RESET
from swarmgate.operations import Operator, operation
from swarmgate.protocol.jsonrpc import Json

_CLOCK_SLACK = 2.0  # Replicas may disagree by this many seconds about when one breaker closes.


@operation("budgets/reset", role="admin")
async def reset_budget(
    admin: Operator,
    connector: str | None = None,
    token: str | None = None,
    total: bool = False,
    seen: float | None = None,
) -> Json:
    """One connector's budget, one token's, the `total` one, or with none of these, every budget.

    With `seen`, it is refused unless the breaker is still open until that time.
    """
    gateway, guard = admin.gateway, admin.gateway.guards[BudgetGuard]
    accounts: list[str | None] = [] if connector is None else [f"connector:{admin.backend(connector).name}"]
    if total:
        accounts.append("total")
    if token is not None:
        id = admin.token_id(token)
        accounts += (f"token:{id}", *await guard.blocked_shares(id))
    if seen is not None:
        usage = await guard.usage(gateway.tokens.all())
        closing = [until for account, _, until in usage if until and (not accounts or account.name in accounts)]
        if not any(abs(until - seen) < _CLOCK_SLACK for until in closing):
            raise SwarmgateError(f"That breaker has {'opened again' if closing else 'closed'} since you looked.")
    reopened = [name for account in accounts or [None] for name in await guard.reset(account)]
    await admin.record(RESET, accounts=accounts or "all", reopened=reopened)
    return {"reopened": reopened}
