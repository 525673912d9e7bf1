"""Lifting a budget's block."""

from swarmgate.access.tokens import BUILT_IN
from swarmgate.admin.acts import Admin, act
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json


@act("budgets/reset")
async def reset_budget(
    admin: Admin, connector: str | None = None, token: str | None = None, total: bool = False
) -> Json:
    """One connector's budget, one token's, the `total` one, or with none of these, every budget."""
    gateway = admin.gateway
    if connector is not None and connector not in gateway.config.connectors:
        known = ", ".join(gateway.config.connectors)
        raise SwarmgateError(f"There is no connector named {connector!r}. The connectors are: {known}.")
    accounts: list[str | None] = [f"connector:{connector}"] if connector else []
    if total:
        accounts.append("total")
    if token is not None:
        accounts.append(f"token:{token if token in BUILT_IN else gateway.tokens.find(token).id}")
    reopened = [name for account in accounts or [None] for name in await gateway.budgets.reset(account)]
    await admin.record("budget.reset", accounts=accounts or "all", reopened=reopened)
    return {"reopened": reopened}
