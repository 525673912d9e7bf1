"""Which connector a resource's URI leads to, and under which URI an agent is shown each resource."""

import asyncio
from contextlib import suppress

from swarmgate.auth.scopes import Scopes
from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry, resource_entry, under_uri
from swarmgate.connectors.base import Agent, ConnectorError
from swarmgate.protocol import uris
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Refusal


async def own_resources(catalogue: Catalogue, agent: Agent, scopes: Scopes) -> list[CatalogueEntry]:
    """The permitted resources, with those that exist only in this agent's upstream sessions."""

    async def own_of(backend: Backend) -> list[Json] | None:
        with suppress(ConnectorError, Refusal, TimeoutError):
            async with catalogue.clock.timeout(catalogue.limits.connect_timeout):
                return await backend.connector.own_resources(agent)
        return None

    token_id = agent.token_id
    found = dict(catalogue.entries_for(scopes, token_id).resources)
    asked = {
        name: each
        for name, each in catalogue.backends.items()
        if catalogue.offers(name, scopes)
        and not each.view_for(token_id).withheld
        and not catalogue.refusal(token_id, name)
        if not each.connector.follows_caller or catalogue.concerns(name, scopes)
    }
    for name, own in zip(asked, await asyncio.gather(*map(own_of, asked.values())), strict=True):
        if own is not None:
            listed = (resource_entry(name, each["uri"], each) for each in own)
            moved = (under_uri(_listed_uri(catalogue, each, found, scopes, token_id), each) for each in listed)
            mine = {each.name: each for each in moved}
            found = mine | {uri: entry for uri, entry in found.items() if entry.connector != name}
    shown = (entry for uri, entry in found.items() if not catalogue.withheld("resources", uri, scopes, token_id))
    return [unambiguous(catalogue, entry, scopes, token_id) for entry in shown if scopes.allows(entry.scope_name)]


def apps_with(catalogue: Catalogue, uri: str, scopes: Scopes, token_id: str) -> list[str]:
    """The connectors that have this URI, and whose apps this agent may have open."""
    views = ((name, backend.view_for(token_id)) for name, backend in catalogue.backends.items())
    return [
        name
        for name, view in views
        if view.has_apps
        and (
            uri in view.pages
            or uri in view.entries.resources
            or any(each.matches_uri(uri) for each in view.entries.templates.values())
        )
        and catalogue.offers(name, scopes)
        and catalogue.concerns(name, scopes, token_id)
    ]


def _is_ambiguous(catalogue: Catalogue, entry: CatalogueEntry, scopes: Scopes, token_id: str) -> bool:
    """Whether another connector's app may mean a resource of its own by this URI. An app's code is not qualified."""
    is_plain = entry.name == entry.own_name
    return is_plain and any(name != entry.connector for name in apps_with(catalogue, entry.name, scopes, token_id))


def unambiguous(catalogue: Catalogue, entry: CatalogueEntry, scopes: Scopes, token_id: str) -> CatalogueEntry:
    """A resource or a template, under a qualified URI if a read of its own would be refused."""
    is_ambiguous = _is_ambiguous(catalogue, entry, scopes, token_id)
    return under_uri(uris.qualified(entry.connector, entry.name), entry) if is_ambiguous else entry


def _listed_uri(
    catalogue: Catalogue, entry: CatalogueEntry, listed: dict[str, CatalogueEntry], scopes: Scopes, token_id: str
) -> str:
    if listed.get(entry.name, entry).connector != entry.connector:
        return uris.qualified(entry.connector, entry.name)
    return address(catalogue, entry.connector, entry.name, scopes, token_id)


def address(catalogue: Catalogue, connector: str, uri: str, scopes: Scopes, token_id: str) -> str:
    """The URI by which this agent reads a connector's resource. It is the connector's own wherever that works."""
    found = catalogue.withheld("resources", uri, scopes, token_id) or route(catalogue, uri, scopes, token_id)
    if found and found.connector == connector and found.own_name == uri:
        return uri
    if uri.startswith(uris.WEB) and uri not in catalogue.view(connector, token_id).entries.resources:
        return uri  # A client fetches a link to the web by itself.
    return uris.qualified(connector, uri)


def route(catalogue: Catalogue, uri: str, scopes: Scopes, token_id: str) -> CatalogueEntry | None:
    """The resource that a URI leads to, unless an app may mean another by it."""
    entry = first_with(catalogue, uri, scopes, token_id)
    return None if entry is None or _is_ambiguous(catalogue, entry, scopes, token_id) else entry


async def route_when_listed(catalogue: Catalogue, uri: str, scopes: Scopes, token_id: str) -> CatalogueEntry | None:
    """Like `route`, but an unknown URI first waits for the listings that are still to come."""
    if route(catalogue, uri, scopes, token_id) is None:
        await catalogue.settle()
        await catalogue.list_for(token_id, scopes)
    return route(catalogue, uri, scopes, token_id)


def first_with(catalogue: Catalogue, uri: str, scopes: Scopes, token_id: str) -> CatalogueEntry | None:
    """Route a URI: by the connector in it, by listing, by template, by a tool's `_meta`, else by its scheme."""
    entries = catalogue.entries_for(scopes, token_id)
    connector, own_uri = catalogue.split_uri(uri)
    if connector:
        view = catalogue.view(connector, token_id)
        if not (view.offers("resources") and catalogue.offers(connector, scopes)):
            return None
        known = view.entries.resources.get(own_uri) or view.entries.templates.get(own_uri)
        return under_uri(uri, known or resource_entry(connector, own_uri))
    if entry := entries.resources.get(uri) or entries.templates.get(uri):
        return entry
    for template in entries.templates.values():
        if template.matches_uri(uri):
            return resource_entry(template.connector, uri)
    views = {
        name: each.view_for(token_id) for name, each in catalogue.backends.items() if catalogue.offers(name, scopes)
    }
    offering = [name for name, view in views.items() if view.offers("resources")]
    if naming := next((name for name in offering if uri in views[name].pages), None):
        return resource_entry(naming, uri)
    if len(offering) > 1:
        scheme = uri.partition(":")[0] + ":"
        offering = [
            name
            for name in offering
            if any(each.startswith(scheme) for each in views[name].entries.resources | views[name].entries.templates)
        ]
    return resource_entry(offering[0], uri) if len(offering) == 1 else None
