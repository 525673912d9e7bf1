"""What `swarmgate status` and `swarmgate restart` ask of a running gateway."""

import asyncio
from contextlib import suppress
from dataclasses import asdict

from swarmgate.admin.context import Admin
from swarmgate.admin.reports.reading import read_report
from swarmgate.connectors.mcp.slot import Slot
from swarmgate.connectors.mcp.stdio import StdioTransport
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reports.rollups import Rollups

_SHORT_CALL = 0.5  # A call that has run for fewer seconds than this is expected to end soon.


@operation("gateway/status", role="viewer")
async def status(admin: Admin) -> Json:
    """This process's children, and the clients: the tokens that have a session or have called in the last hour.

    `notify` has the state of each service that tells a person.
    """
    names = admin.token_names()
    children = [
        {"connector": slot.connector, "pid": slot.link.transport.pid, "busy": slot.busy}
        | {"client": names.get(slot.owner[1]) if slot.owner else None}
        for slot in admin.gateway.context.children
        if isinstance(slot, Slot) and slot.link and isinstance(slot.link.transport, StdioTransport)
    ]
    children.sort(key=lambda each: (each["connector"], each["pid"]))
    notify = [asdict(each) for each in await admin.gateway.messenger.status()]
    return {"clients": await _clients(admin), "children": children, "notify": notify}


async def _clients(admin: Admin) -> list[Json]:
    """Return the clients, with the one that called last first."""

    def query(rollups: Rollups) -> Json:
        return {"callers": rollups.sums("agent", ["token"], ["agents", "last_time"])}

    gateway, names = admin.gateway, admin.token_names()
    callers = {row["token"]: row for row in (await read_report(admin, "1h", query))["callers"]}
    tokens = list(names | callers)
    counts = await asyncio.gather(*(gateway.sessions.census(token, gateway.memory.session_idle) for token in tokens))
    clients = []
    for token, sessions in zip(tokens, map(sum, counts), strict=True):
        if (calls := callers.get(token, {})) or sessions:
            figures = {"sessions": sessions, "agents": calls.get("agents", 0), "last_call": calls.get("last_time")}
            clients.append({"name": names.get(token, token), **figures})
    return sorted(clients, key=lambda each: -(each["last_call"] or 0))


@operation("gateway/settle", role="admin")
async def settle(admin: Admin) -> Json:
    """Wait up to `limits.shutdown_wait` for a moment at which no long call runs. `settled` says whether one came."""
    gateway = admin.gateway
    with suppress(TimeoutError):
        async with gateway.clock.timeout(gateway.limits.shutdown_wait):
            while earlier := set(gateway.pipeline.running):
                await asyncio.sleep(_SHORT_CALL)
                if earlier.isdisjoint(gateway.pipeline.running):
                    break
            return {"settled": True}
    return {"settled": False}
