"""Having a running gateway read its configuration and its lockfile again."""

import logging
from dataclasses import asdict

from swarmgate.admin.operations import Admin, operation
from swarmgate.app import Gateway
from swarmgate.auth.tokens import OPERATOR
from swarmgate.config.load import load_config
from swarmgate.errors import SwarmgateError
from swarmgate.fleet.reload_broadcast import RELOAD
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.reloading import ReloadChanges

log = logging.getLogger(__name__)


@operation("config/reload")
async def reload(admin: Admin, restart: tuple[str, ...] = ()) -> Json:
    """`restart` names connectors to start anew although their settings are the same."""
    gateway = admin.gateway

    async def record(changes: ReloadChanges) -> None:
        await admin.record("config.reload", **asdict(changes))

    try:
        changes = await gateway.reloading.apply(load_config(gateway.config.file), record, restart)
    except SwarmgateError as error:
        await admin.record("config.refused")  # without the reason, which may quote the file
        raise SwarmgateError(f"{error}\nNothing was reloaded: the gateway goes on as it was.") from None
    admin.warn(await gateway.following.orders.give(RELOAD, asdict(changes), restart))
    backends = gateway.catalogue.backends
    log.info("Reloaded %s", gateway.config.file)
    if changes.needs_restart:
        log.warning("It takes a restart to change: %s", ", ".join(changes.needs_restart))
    return asdict(changes) | {
        "file": str(gateway.config.file),
        "unavailable": {name: each.health.last_error for name, each in backends.items() if not each.surface},
        "withheld": [name for name, each in backends.items() if any(change.withheld for change in each.drift)],
    }


async def reload_on_signal(gateway: Gateway) -> None:
    try:
        await reload(Admin(gateway, OPERATOR))
    except SwarmgateError as error:
        log.error("%s", error)
