"""What only the console needs: its sign-in link, and a preview of masking."""

from typing import Annotated

from pydantic import Field

from swarmgate.admin.context import Admin
from swarmgate.auth.console_tickets import LINK_LIFETIME, ConsoleTickets, Holder
from swarmgate.masking import Tally
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json

PREVIEW_LENGTH = 100_000


def _tickets(admin: Admin) -> ConsoleTickets:
    return ConsoleTickets(admin.gateway.installation.records, admin.gateway.clock)


@operation("console/link", role="viewer")
async def link(admin: Admin) -> Json:
    """A `path` under the gateway's address that signs one browser in as the caller, within `expires_in` seconds."""
    code = await _tickets(admin).issue("link", Holder(admin.actor.id, admin.jwt))
    await admin.record("console.link")
    left = LINK_LIFETIME if admin.actor.expires is None else int(admin.actor.expires - admin.gateway.clock.now())
    return {"path": f"/console/sign-in#{code}", "expires_in": min(left, LINK_LIFETIME)}


@operation("mask/preview", role="admin")
async def preview(
    admin: Admin, text: Annotated[str, Field(max_length=PREVIEW_LENGTH)], connector: str | None = None
) -> Json:
    """The text as an agent would get it under the rules in force. It is neither stored nor recorded."""
    if connector is not None:
        admin.backend(connector)
    masked: Tally = {}
    return {"text": admin.gateway.maskers.get(connector).text(text, masked), "masked": masked}
