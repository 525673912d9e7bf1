"""The state of the sinks."""

from dataclasses import asdict

from swarmgate.admin.acts import Admin, act
from swarmgate.protocol.jsonrpc import Json


@act("sinks/list")
async def list_sinks(admin: Admin) -> list[Json]:
    return [asdict(each) for each in await admin.gateway.sinks.status()]
