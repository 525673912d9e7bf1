"""Trying the services that tell a person."""

from swarmgate.admin.context import Admin
from swarmgate.errors import SwarmgateError
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json


@operation("notify/test", role="admin")
async def send_samples(admin: Admin) -> list[Json]:
    """Send a sample to each service under `notify`. One that took it has no `error`."""
    if not admin.gateway.config.notify:
        raise SwarmgateError("The settings in force name no service under notify. After adding one: swarmgate reload")
    return await admin.gateway.messenger.test()
