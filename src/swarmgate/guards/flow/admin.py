"""Listing and ending flow tags."""

from swarmgate.errors import SwarmgateError
from swarmgate.guards.flow.guard import FlowGuard
from swarmgate.guards.flow.store import WHOLE_TOKEN
from swarmgate.operations import Operator, operation
from swarmgate.protocol.jsonrpc import Json

_SHOWN_TAGS = 1000


@operation("flow/list", role="viewer")
async def list_tags(admin: Operator) -> list[Json]:
    """The latest callers' tags, by token or agent, each with the call that brought it. At most 1,000 tags are given."""
    guard, names = admin.gateway.guards[FlowGuard], admin.token_names()
    holders: dict[tuple[str, str], Json] = {}
    for each in await guard.store.latest(_SHOWN_TAGS) if guard.in_use else ():
        agent = None if each.agent == WHOLE_TOKEN else each.label
        who: Json = {"token": each.token, "token_name": names.get(each.token, each.token), "agent": agent, "tags": {}}
        brought = {"source": each.source, "call_id": each.call_id, "time": each.time}
        holders.setdefault((each.token, each.agent), who)["tags"][each.tag] = brought
    return list(holders.values())


@operation("flow/reset", role="admin")
async def reset_tags(admin: Operator, token: str | None = None, everything: bool = False) -> Json:
    """End the tags of one token and all its agents, or with `everything`, of every token."""
    if (token is None) != everything:
        raise SwarmgateError("Name either one token, with --token NAME, or all of them, with --all.")
    id = None if token is None else admin.token_id(token)
    await admin.record("flow.reset", subject=id or "all")  # A reset lifts a protection, so it is recorded first.
    return {"ended": await admin.gateway.guards[FlowGuard].store.reset(id)}
