"""Having a running gateway read its configuration and its lockfile again."""

import logging
from dataclasses import asdict
from functools import partial

from swarmgate.admin.context import Admin
from swarmgate.auth.tokens import OPERATOR
from swarmgate.errors import SwarmgateError
from swarmgate.gateway import Gateway
from swarmgate.guards.lockfile.admin import status
from swarmgate.guards.lockfile.guard import LockfileGuard
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.broadcast import LOCK, RELOAD, read_again
from swarmgate.reload.reloader import ReloadChanges

log = logging.getLogger(__name__)


@operation("config/reload", role="admin")
async def reload(admin: Admin, restart: tuple[str, ...] = ()) -> Json:
    """`restart` names connectors to start anew although their settings are the same."""
    gateway = admin.gateway

    async def record(changes: ReloadChanges) -> None:
        await admin.record("config.reload", **asdict(changes))

    try:
        wanted = await read_again(gateway.config.file)
        await gateway.reload_broadcast.check_others(RELOAD)
        changes = await gateway.reloader.apply(wanted, record, restart)
    except SwarmgateError as error:
        await admin.record("config.refused")  # The reason is left out, as it may quote the file.
        raise SwarmgateError(f"{error}\nNothing was reloaded: the gateway goes on as it was.") from None
    admin.warn(await gateway.reload_broadcast.send(RELOAD, asdict(changes), restart))
    backends = gateway.catalogue.backends
    log.info("Reloaded %s", gateway.config.file)
    if changes.needs_restart:
        log.warning("It takes a restart to change: %s", ", ".join(changes.needs_restart))
    return asdict(changes) | {
        "file": str(gateway.config.file),
        "unavailable": {name: each.health.last_error for name, each in backends.items() if not each.listing},
        "withheld": [
            name
            for name, each in backends.items()
            if any(change.withheld for change in gateway.guards[LockfileGuard].drift(each))
        ],
    }


@operation("lock/load", role="admin")
async def load_lock(admin: Admin) -> Json:
    """Enforce the lockfile as it is now. A broken one is refused, and the last one stays in force."""
    await admin.gateway.reload_broadcast.check_others(LOCK)
    enforced = await admin.gateway.reloader.load_lock(partial(admin.record, "lock.load"))
    admin.warn(await admin.gateway.reload_broadcast.send(LOCK, {"lock": enforced}))
    return await status(admin)


async def reload_on_signal(gateway: Gateway) -> None:
    try:
        await reload(Admin(gateway, OPERATOR))
    except SwarmgateError as error:
        log.error("%s", error)
