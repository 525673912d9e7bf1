"""Emergency stops: halting and resuming a token, a connector or everything."""

from dataclasses import asdict

from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.errors import PartlyDone, SwarmgateError
from swarmgate.guards.halts.guard import HaltGuard
from swarmgate.guards.halts.store import ALL, Halt
from swarmgate.operations import Operator, operation
from swarmgate.protocol.jsonrpc import Json


def _target(admin: Operator, token: str | None, connector: str | None, everything: bool) -> str:
    if (token is not None) + (connector is not None) + everything != 1:
        raise SwarmgateError("Name exactly one of: --token NAME, --connector NAME, --all.")
    if everything:
        return ALL
    target = f"connector:{connector}" if token is None else f"token:{token}"
    if target in admin.gateway.guards[HaltGuard].halts.in_force:  # What it names may have been removed since.
        return target
    if token is not None:
        return f"token:{admin.token_id(token)}"
    return f"connector:{admin.backend(connector or '').name}"


def _shown(halt: Halt, names: dict[str, str]) -> Json:
    kind, _, name = halt.target.partition(":")
    return asdict(halt) | {"kind": kind, "name": names.get(name, name) if kind == "token" else name}


@operation("halts/halt", role="approver")
async def halt(
    admin: Operator, token: str | None = None, connector: str | None = None, everything: bool = False, reason: str = ""
) -> Json:
    """Refuse new calls, and end the running ones."""
    target = _target(admin, token, connector, everything)
    guard = admin.gateway.guards[HaltGuard]
    if not reason and (earlier := guard.halts.in_force.get(target)):
        reason = earlier.reason  # Whoever halts again may not have seen why it was halted first.
    # A restore's halt is not replaced, or its steps and its limits on admin tokens would go with it.
    made = (target == ALL and guard.halts.restored) or guard.halts.halt(target, reason[:500], admin.actor.id)
    await guard.sync.enforce()
    admin.warn(await guard.sync.spread_and_store())
    try:
        await admin.record("halt", subject=target)
    except AuditUnavailable as error:
        raise PartlyDone(f"The halt is in force, but it was not recorded. {error}") from None
    return _shown(made, admin.token_names())


@operation("halts/resume", role="admin")
async def resume(
    admin: Operator,
    token: str | None = None,
    connector: str | None = None,
    everything: bool = False,
    seen: float | None = None,
) -> Json:
    """Lift one halt, unless its `time` differs from `seen`. The halts that are left are in `remaining`."""
    guard, target = admin.gateway.guards[HaltGuard], _target(admin, token, connector, everything)
    if lifted := guard.halts.in_force.get(target):
        if seen is not None and seen != lifted.time:
            actor, reason = admin.token_names().get(lifted.actor, lifted.actor), lifted.reason or "no reason given"
            raise SwarmgateError(f"It has been halted again since you looked, by {actor} ({reason}).")
        await admin.record("resume", subject=target)  # It comes first, so that nothing is let through unrecorded.
        admin.warn(await guard.sync.resume(lifted))
    return {"resumed": lifted is not None, "remaining": await list_halts(admin)}


@operation("halts/list", role="viewer")
async def list_halts(admin: Operator) -> list[Json]:
    names = admin.token_names()
    return [_shown(each, names) for each in admin.gateway.guards[HaltGuard].halts.in_force.values()]
