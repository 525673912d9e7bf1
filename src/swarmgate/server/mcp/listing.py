"""Builds the gateway's description of itself and its four listings, for either era."""

from collections.abc import Sized
from functools import partial

from swarmgate.auth.tokens import Token
from swarmgate.catalogue import resources
from swarmgate.catalogue.apps import claimants
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.catalogue.instructions import arranged
from swarmgate.catalogue.private_uris import private_uri
from swarmgate.connectors.base import Agent
from swarmgate.gateway import Gateway
from swarmgate.guards.handoff.guard import HandoffGuard
from swarmgate.guards.traps.guard import TrapGuard
from swarmgate.paging.clients import CODEX
from swarmgate.protocol import apps
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from swarmgate.protocol.tool_names import RESERVED_PREFIX

# Each method maps to the catalogue's table and to the field of the result.
LISTINGS = {
    "tools/list": ("tools", "tools"),
    "prompts/list": ("prompts", "prompts"),
    "resources/list": ("resources", "resources"),
    "resources/templates/list": ("templates", "resourceTemplates"),
}

# All are declared whatever the connectors offer today, as one that is down may come back with more.
_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
    "extensions": {apps.EXTENSION: {}},
}


async def introduction(gateway: Gateway, token: Token, client_name: str) -> Json:
    """Return the capabilities and instructions that `initialize` and `server/discover` share."""
    await gateway.catalogue.await_instructions()
    instructions = arranged(gateway.catalogue.instructions(token.scopes))
    if client_name == CODEX:
        # Until its model looks for a tool, Codex tells it only the first line of each server's instructions.
        tools = gateway.catalogue.permitted("tools", token.scopes, token.id)
        if names := sorted({entry.connector for entry in tools}):
            instructions = f"The tools of these servers: {', '.join(names)}.\n\n{instructions}".rstrip()
    return {"capabilities": _CAPABILITIES} | ({"instructions": instructions} if instructions else {})


async def listing(
    gateway: Gateway,
    token: Token,
    agent: Agent,
    method: str,
    params: Json,
    capabilities: Json | None = None,
    has_session: bool = False,
) -> Json:
    """Return one page of the tools, prompts, resources or templates that the token may use."""
    kind, field = LISTINGS[method]
    cursor = params.get("cursor")
    if cursor is not None and not (isinstance(cursor, str) and cursor.isdecimal() and len(cursor) < 10):
        raise RpcError(INVALID_PARAMS, "The cursor is not one that this gateway gave out. List again without one.")
    await gateway.catalogue.settle()
    await gateway.catalogue.list_for(token.id, token.scopes)
    start = int(cursor or 0)
    end = start + gateway.limits.page_size
    if kind == "resources":  # Resources are data, such as one for each customer, so their listing is masked.
        if halted := gateway.guards.refusal(token.id):
            raise halted.to_error()
        entries = await resources.own_resources(gateway.catalogue, agent, token.scopes)
        return {field: [_resource(gateway, entry, token) for entry in entries[start:end]]} | _next(end, entries)
    entries = gateway.catalogue.permitted(kind, token.scopes, token.id)
    if kind == "templates":
        entries = [resources.unambiguous(gateway.catalogue, entry, token.scopes, token.id) for entry in entries]
    handed = {each.specialist for each in await gateway.guards[HandoffGuard].of_agent(agent)} if has_session else set()
    entries = [
        entry
        for entry in entries
        if not (entry.by_handoff or entry.by_search)
        or (entry.by_handoff and entry.connector in handed)
        or token.scopes.asks(entry.name)
    ]
    listed = [entry.listed for entry in entries]
    if kind == "tools":
        shows_apps, backends = apps.shows_apps(capabilities), gateway.catalogue.backends
        with_apps = {name for name, each in backends.items() if shows_apps and each.view_for(token.id).has_apps}
        listed = _tools(gateway.catalogue, entries, token, with_apps)
        listed = gateway.pipeline.builtin_tools.listed(token.scopes) + gateway.guards[TrapGuard].with_decoys(
            listed, token.scopes
        )
        if shows_apps:
            listed = _closed_to_apps(listed, {entry.name for entry in entries if entry.connector in with_apps})
    return {field: listed[start:end]} | _next(end, listed)


def _resource(gateway: Gateway, entry: CatalogueEntry, token: Token) -> Json:
    """A resource as this token may see it, under a URI by which it can be read."""
    masker = gateway.maskers.get(entry.connector, token.scopes.reveal_for(entry.scope_name, entry.verb))
    shown = masker.message("resources/list", entry.listed, {})
    if shown.get("uri") != entry.name and (backend := gateway.catalogue.backends.get(entry.connector)):
        return shown | {"uri": private_uri(backend.connector, entry.own_name)}
    return shown


def _tools(catalogue: Catalogue, entries: list[CatalogueEntry], token: Token, with_apps: set[str]) -> list[Json]:
    """The tools as this client should see them. `with_apps` names the connectors whose apps it can show.

    A client without MCP Apps would show its model the tools that are only for apps, so it is not given those. One with
    the extension may refuse an app's call of a name that is not listed, so it is given the tools' own names too.
    """
    scopes = token.scopes
    owners = claimants(catalogue, scopes, token.id) if with_apps else {}
    taken = catalogue.entries_for(scopes, token.id).tools
    listed = []
    for entry in entries:
        tool, own_name = entry.listed, entry.own_name
        if "_meta" in tool:
            if not (entry.connector in with_apps or apps.is_visible(tool, "model")):
                continue
            tool = apps.with_pages(
                tool, partial(resources.address, catalogue, entry.connector, scopes=scopes, token_id=token.id)
            )
        listed.append(tool)
        is_owner = own_name in owners and [each.name for each in owners[own_name]] == [entry.connector]
        is_free = own_name not in taken and not own_name.startswith(RESERVED_PREFIX)
        if is_owner and is_free and apps.is_visible(tool, "app") and not scopes.asks(entry.name):
            listed.append(apps.for_apps_only(tool, own_name))
    return listed


def _closed_to_apps(tools: list[Json], open_names: set[str]) -> list[Json]:
    """Mark each of the model's tools as the model's alone, except those in `open_names`.

    A client lets an app call only the tools of its own server, but here that server is the whole gateway. The gateway
    cannot tell an app's call from the model's. The client can, and must refuse an app the tools that are so marked.
    """
    return [
        apps.for_the_model_only(tool) if apps.is_visible(tool, "model") and tool["name"] not in open_names else tool
        for tool in tools
    ]


def _next(end: int, entries: Sized) -> Json:
    return {"nextCursor": str(end)} if end < len(entries) else {}
