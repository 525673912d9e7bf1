"""Every connector's entries in one table, and the view of it that each token gets."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

from swarmgate.auth.oauth.source import TokenSource
from swarmgate.auth.scopes import Scopes
from swarmgate.auth.workspaces import Workspace
from swarmgate.catalogue.arguments.checker import ArgumentChecker
from swarmgate.catalogue.backend import Backend, ListingHooks
from swarmgate.catalogue.entries import CatalogueEntries, CatalogueEntry, resource_entry, under_uri
from swarmgate.catalogue.maskers import Maskers
from swarmgate.catalogue.private_uris import decrypted
from swarmgate.catalogue.views import View
from swarmgate.clock import Clock
from swarmgate.config.connectors import ChildConfig, ConnectorConfig
from swarmgate.config.models import Config
from swarmgate.config.settings import Settings
from swarmgate.connectors.base import CONNECTION_LOST, Connector, ConnectorError, ConnectorNotification
from swarmgate.connectors.personal.connector import PersonalConnector
from swarmgate.errors import SwarmgateError
from swarmgate.protocol import eras, uris
from swarmgate.protocol.refusal import Refusal
from swarmgate.protocol.tool_names import SEPARATOR

KINDS = ("tools", "prompts", "resources", "templates")
_BRIEF_WAIT = 0.25  # A listing waits this many seconds for a connector that is being read again.


class Catalogue:
    def __init__(self, settings: Settings, clock: Clock, maskers: Maskers, hooks: ListingHooks) -> None:
        self.backends: dict[str, Backend] = {}
        self.retired: set[Backend] = set()  # These were replaced or removed, and are finishing their calls.
        self.entries = CatalogueEntries()  # This table has every connector's, whichever project or person it is for.
        self.projects: dict[str, list[Path]] = {}  # These connectors are offered only in these folders.
        self.particular: set[str] = set()  # What these connectors offer depends on the agent's folder or login.
        self.late: set[str] = set()  # A client has been given its instructions while these were still starting.
        self._tables: dict[tuple[View, ...], CatalogueEntries] = {}  # Each is made of the views in its key.
        self.checker = ArgumentChecker(settings.limits)
        self.on_notification: list[Callable[[ConnectorNotification], None]] = []
        self.on_change: list[Callable[[], None]] = []  # Each runs whenever the table has been rebuilt.
        self._settings = settings
        self.clock = clock
        self.limits = settings.limits
        self._maskers = maskers
        self._hooks = hooks
        self._started: float | None = None
        self._has_served = False
        # The old entries are kept while a change is announced, so that a token that lost a tool hears of it.
        self._earlier: dict[str, CatalogueEntries] = {}
        self._announced: dict[str, set[str]] = {}  # These list changes are passed on after the connector's next read.
        settings.subscribe(self._configure)

    def _configure(self, config: Config) -> None:
        for backend in self.backends.values():
            if backend not in self.retired:
                backend.connector.context.config = config

    def notify(self, notification: ConnectorNotification) -> None:
        """Pass a notification on to the agents that may hear it."""
        for subscriber in self.on_notification:
            subscriber(notification)

    def add(self, connector: Connector) -> None:
        """Serve a connector. The table is replaced and never changed, as a listing may be walking it."""
        connector.context.config = self._settings.current
        backend = Backend(connector, self._maskers, self._hooks, self._was_read, self._person_was_listed)
        self.backends = self.backends | {connector.name: backend}
        self._note_projects(connector)

    def _note_projects(self, connector: Connector) -> None:
        if (folders := self._settings.current.projects_of(connector.config)) is None:
            self.projects.pop(connector.name, None)
        else:
            self.projects[connector.name] = folders
        self.particular = {*self.projects, *(name for name, each in self.backends.items() if each.personal)}

    def offers(self, connector: str, scopes: Scopes) -> bool:
        """Whether a connector's `projects` let this agent have it."""
        return connector not in self.projects or scopes.works_in(self.projects[connector])

    def entries_for(self, scopes: Scopes, token_id: str | None) -> CatalogueEntries:
        """The table without other projects' connectors and other people's listings, which could hide a name.

        An operator gives no token's id, and gets what anyone is listed.
        """
        if not self.particular:
            return self.entries
        offered = [each for each in self.backends.values() if self.offers(each.name, scopes)]
        if token_id is None:
            return self._table({each.name: each.entries for each in offered})
        views = {each.name: each.view_for(token_id) for each in offered}
        if (key := tuple(views.values())) not in self._tables:
            self._tables[key] = self._table({name: view.entries for name, view in views.items()})
        return self._tables[key]

    async def retry_for(self, scopes: Scopes) -> None:
        """Read the failing connectors that may work in a new workspace, and wait a while for any that has no list."""
        failing = [each for each in self.backends.values() if each.connector.follows_caller and each.health.failures]
        failing = [each for each in failing if self.offers(each.name, scopes)]
        unlisted = [each for each in failing if each.listing is None and not each.reading]
        for backend in failing:
            backend.health.succeeded()
            backend.refresh()
        with suppress(TimeoutError):
            async with self.clock.timeout(self.limits.list_wait / 2):
                for backend in unlisted:
                    await backend.first_read()

    def leave(self, workspace: Workspace) -> None:
        for backend in (*self.backends.values(), *self.retired):
            backend.connector.leave(workspace)

    def release(self, share: str) -> None:
        """Let every connector drop what it holds for a token or an agent that will not call again."""
        for backend in self.backends.values():
            backend.connector.release(share)

    def token_source(self, connector: str) -> TokenSource:
        """Where a connector's OAuth tokens come from. Raises `SwarmgateError` if it has none."""
        try:
            source = backend.connector.token_source() if (backend := self.backends.get(connector)) else None
        except ConnectorError as error:
            raise SwarmgateError(f"The connector {connector} {error}.") from None
        if source is None:
            raise SwarmgateError(f"There is no connector named {connector!r} with an oauth setting.")
        return source

    def remove(self, name: str) -> None:
        self.backends = {each: backend for each, backend in self.backends.items() if each != name}

    def retire(self, backend: Backend) -> None:
        """Let a connector finish its calls under the configuration that it has. It is no longer heard."""
        backend.connector.context.announce = lambda notice: None
        self.retired.add(backend)

    def rearrange(self, configs: Mapping[str, ConnectorConfig], fresh: dict[str, Connector]) -> None:
        """Serve exactly these connectors. Listings wait for the fresh ones as they do at the start."""
        self._has_served, old = self.ready, self.backends
        moved = [name for name in configs.keys() & old if _reach(configs[name]) != _reach(old[name].connector.config)]
        for connector in fresh.values():
            self.add(connector)
        self.backends = {name: self.backends[name] for name in configs}
        for name, backend in self.backends.items():
            backend.connector.config = configs[name]
            self._note_projects(backend.connector)
        if fresh:
            self._started = self.clock.now()
        self.refresh_due()
        self.relist(old)
        for name in moved:
            self.notify(ConnectorNotification(name, "", eras.LIST_CHANGES["toolsListChanged"], {}))

    def start(self) -> None:
        if self._started is None:
            self._started = self.clock.now()
        self.refresh_due()

    def refresh_due(self) -> None:
        for backend in self.backends.values() if self._started is not None else ():
            backend.refresh_if_due()

    async def probe(self) -> None:
        """Start a probe of each connector that is not halted."""
        for backend in self.backends.values():
            if not self._hooks.refusal("", backend.name):
                backend.start_probe()

    def _grace_left(self) -> float:
        """How much longer listings wait for connectors that have neither answered nor failed."""
        if all(each.listing or each.health.failures for each in self.backends.values()):
            return 0
        return max(0, (self._started or self.clock.now()) + self.limits.list_wait - self.clock.now())

    @property
    def ready(self) -> bool:
        return self._has_served or not self._grace_left()

    async def settle(self, fully: bool = False) -> None:
        """Give connectors that are being read a moment to finish or, with `fully`, all the time that they need."""
        self.start()
        backends = self.backends
        if reading := [each.reading for each in self.backends.values() if each.reading]:
            with suppress(TimeoutError):
                wait = self.limits.stdio_start * 2 if fully else max(self._grace_left(), _BRIEF_WAIT)
                async with self.clock.timeout(wait):
                    await asyncio.wait(reading)
        if self.backends is not backends:  # A reload has replaced what was waited for.
            await self.settle(fully)

    async def await_instructions(self) -> None:
        """Wait for starting connectors for half as long as a listing does, as clients give up on a slow handshake."""
        self.start()
        with suppress(TimeoutError):
            async with self.clock.timeout(max(0, self._grace_left() - self.limits.list_wait / 2)):
                for backend in self.backends.values():
                    if not backend.health.failures:
                        await backend.first_read()
        self.late |= {name for name, each in self.backends.items() if not (each.listing or each.health.failures)}

    async def await_owner(self, name: str) -> Backend | None:
        """Wait for the connector that may hold an unknown name. Returns it if it is still unread."""
        backend = self.backends.get(name.partition(SEPARATOR)[0])
        if backend is None or not backend.connector.config.prefix:
            await self.settle()
            return None
        backend.refresh_if_due()
        if backend.reading:
            await asyncio.wait([backend.reading], timeout=_BRIEF_WAIT * 4 if backend.listing else None)
        if self.backends.get(backend.name) is not backend:
            return await self.await_owner(name)
        if backend.listing is None and (refusal := backend.refusal):
            raise refusal.copy()  # A copy is raised, or the tracebacks would pile up.
        return None if backend.listing else backend

    async def once_read(self, connector: str) -> Backend | None:
        """The connector of this name, after any first read that is under way. A reload may replace it meanwhile."""
        while backend := self.backends.get(connector):
            await backend.first_read()
            if self.backends.get(connector) is backend:
                break
        return backend

    def hear(self, notice: ConnectorNotification) -> None:
        backend = self.backends[notice.connector]
        if notice.method == CONNECTION_LOST:
            backend.stale = True
            if isinstance(backend.connector.config, ChildConfig):
                backend.health.note_error("had a child that died")
        elif notice.method in eras.LIST_CHANGES.values() and not notice.share:
            self._announced.setdefault(backend.name, set()).add(notice.method)
            backend.refresh()
        else:
            self.notify(notice)

    def _was_read(self, backend: Backend, changed: bool) -> None:
        if backend in self.retired:
            return
        methods = self._announced.pop(backend.name, set())
        for method in sorted(methods | self._merge() if changed else methods):
            self.notify(ConnectorNotification(backend.name, "", method, {}))

    def _person_was_listed(self, backend: Backend, token_id: str, before: View | None) -> None:
        """A person's own listing has come, changed or gone. Only they are told, and a login announces itself."""
        if backend in self.retired:
            return
        self._merge()
        if before and (now := backend.own_views.get(token_id)):
            for method in sorted(_differences(before.entries, now.entries)):
                self.notify(ConnectorNotification(backend.name, token_id, method, {}))

    def relist(self, listed: dict[str, Backend] | None = None) -> None:
        """List again under the present rules, and announce what differs from the entries of `listed`."""
        earlier = {name: backend.entries for name, backend in (listed or self.backends).items()}
        for backend in self.backends.values():
            backend.relist()
        self._merge()
        self._earlier = earlier
        try:
            for name, before in earlier.items():
                for method in sorted(_differences(before, self._entries_of(name))):
                    self.notify(ConnectorNotification(name, "", method, {}))
        finally:
            self._earlier = {}

    def _entries_of(self, connector: str) -> CatalogueEntries:
        return self.backends[connector].entries if connector in self.backends else CatalogueEntries()

    def view(self, connector: str, token_id: str) -> View:
        return self.backends[connector].view_for(token_id) if connector in self.backends else View()

    def _merge(self) -> set[str]:
        """Rebuild the table. Returns the notifications that describe what changed."""
        before, self._tables = self.entries, {}
        self.entries = self._table({name: each.entries for name, each in self.backends.items()})
        self._hooks.tools_changed()
        for subscriber in self.on_change:
            subscriber()
        return _differences(before, self.entries)

    def _table(self, parts: Mapping[str, CatalogueEntries]) -> CatalogueEntries:
        entries = CatalogueEntries()
        for connector, part in parts.items():
            entries.withheld |= part.withheld
            for kind in KINDS:
                table: dict[str, CatalogueEntry] = getattr(entries, kind)
                for name, entry in getattr(part, kind).items():
                    if kind in ("resources", "templates") and _is_taken(entries, kind, entry):
                        moved = under_uri(uris.qualified(connector, name), entry)
                        table[moved.name] = moved
                    elif (first := table.setdefault(name, entry)) is not entry:
                        entries.problems.append(f"{name} of {connector} is hidden by {first.connector}'s")
        return entries

    def are_apart(self, one: str, other: str) -> bool:
        """Whether no agent is offered both connectors, so that their names cannot clash."""
        if one not in self.projects or other not in self.projects:
            return False
        pairs = product(self.projects[one], self.projects[other])
        return not any(a.is_relative_to(b) or b.is_relative_to(a) for a, b in pairs)

    def split_uri(self, uri: str) -> tuple[str | None, str]:
        """The connector that a URI names, if it is qualified, and that connector's own URI, decrypted if need be."""
        connector, own_uri = uris.split(uri)
        backend = self.backends.get(connector or "")
        return connector, decrypted(backend.connector, own_uri) if backend else own_uri

    def withheld(self, kind: str, name: str, scopes: Scopes, token_id: str) -> CatalogueEntry | None:
        """The withheld entry that this name stands for, unless a listed entry has the name."""
        entries = self.entries_for(scopes, token_id)
        connector, own_uri = self.split_uri(name) if kind == "resources" else (None, name)
        if connector and self.offers(connector, scopes):
            entries, name = self.view(connector, token_id).entries, own_uri
        withheld = entries.withheld
        if name in getattr(entries, kind):
            return None
        if kind != "resources" or (kind, name) in withheld:
            return withheld.get((kind, name))
        templates = (entry for (table, _), entry in withheld.items() if table == "templates")
        barred = next((each for each in templates if each.name == name or each.matches_uri(name)), None)
        if barred and not any(each.matches_uri(name) for each in entries.templates.values()):
            return replace(resource_entry(barred.connector, name), withheld=True)
        return None

    def refusal(self, token_id: str, connector: str) -> Refusal | None:
        """Why a token may have nothing from a connector right now, such as a halt."""
        return self._hooks.refusal(token_id, connector)

    def personal(self, scopes: Scopes) -> dict[str, PersonalConnector]:
        """The connectors with a login for each person that a token may use, even if they list nothing yet."""
        return {
            name: backend.personal
            for name, backend in self.backends.items()
            if backend.personal
            and self.offers(name, scopes)
            and (self.concerns(name, scopes) or _may_match(scopes, backend))
        }

    def exposed_by(self, expose: str, scopes: Scopes) -> list[str]:
        """The connectors with this `expose` that a token may use."""
        return [
            name
            for name, backend in self.backends.items()
            if backend.connector.config.expose == expose
            and self.offers(name, scopes)
            and self._may_use(scopes, backend)
        ]

    def _may_use(self, scopes: Scopes, backend: Backend) -> bool:
        prefix = backend.name + SEPARATOR
        if scopes.allows(prefix):
            return True
        if backend.personal:  # Its tools depend on the login, which may be yet to come.
            return backend.name in self.personal(scopes)
        if backend.listing is None:  # Its tools are not known yet, which is no reason to call it forbidden.
            return any(glob.startswith(prefix) for glob in scopes.allow)
        return any(scopes.permits(tool.scope_name, tool.verb) for tool in backend.entries.tools.values())

    def awaits_login(self, name: str, token_id: str) -> bool:
        """Whether a name may belong to a connector whose tools this person can know only after a login."""
        return any(
            name.startswith(backend.name + SEPARATOR) or not backend.connector.config.prefix
            for backend in self.backends.values()
            if backend.personal and token_id not in backend.own_views
        )

    async def list_for(self, token_id: str, scopes: Scopes) -> None:
        """Read what a person's own logins are offered, where that is due. A failure is left for their calls to meet."""

        async def read(backend: Backend) -> None:
            with suppress(ConnectorError, Refusal, TimeoutError):
                async with self.clock.timeout(self.limits.list_wait):
                    await backend.list_for(token_id)

        if due := [name for name in self.personal(scopes) if not self._hooks.refusal(token_id, name)]:
            await asyncio.gather(*(read(self.backends[name]) for name in due))

    def permitted(self, kind: str, scopes: Scopes, token_id: str | None = None) -> list[CatalogueEntry]:
        """What the scopes permit. Give `token_id` for an agent, who must not see what only others are offered."""
        table: dict[str, CatalogueEntry] = getattr(self.entries_for(scopes, token_id), kind)
        return [entry for entry in table.values() if scopes.permits(entry.scope_name, entry.verb)]

    def concerns(self, connector: str, scopes: Scopes, token_id: str = "") -> bool:
        """Whether a token may use anything of this connector's. Without its id, no person's own listing counts."""
        known = (self.view(connector, token_id).entries, self._earlier.get(connector) or CatalogueEntries())
        tables = (getattr(entries, table) for entries in known for table in (*KINDS, "withheld"))
        return scopes.allows(connector + SEPARATOR) or any(
            scopes.allows(entry.scope_name) for table in tables for entry in table.values()
        )

    def instructions(self, scopes: Scopes) -> dict[str, str]:
        """Each connector's instructions for a token. A specialist's are left out, as they come with its handoff."""
        return {
            name: text
            for name, backend in self.backends.items()
            if backend.connector.config.expose != "handoff"
            and (text := self.instructions_of(backend))
            and self.offers(name, scopes)
            and self.concerns(name, scopes)
        }

    def instructions_of(self, backend: Backend) -> str | None:
        text = backend.view.listing.instructions if backend.view.listing else None
        return text and self._maskers.get(backend.name).definition({"text": text}, {})["text"]

    async def close(self) -> None:
        await asyncio.gather(*(backend.close() for backend in (*self.backends.values(), *self.retired)))
        await self.checker.close()


def _may_match(scopes: Scopes, backend: Backend) -> bool:
    """Whether one of a token's globs could match a tool that the connector has yet to list."""
    if not backend.connector.config.prefix:
        return True
    prefix = backend.name + SEPARATOR
    return any(glob.startswith((prefix, "*")) for glob in scopes.allow) and prefix + "*" not in scopes.deny


def _is_taken(table: CatalogueEntries, kind: str, entry: CatalogueEntry) -> bool:
    """Whether a read of this resource or template would go to a connector that is already in the table."""
    if entry.name in getattr(table, kind) or uris.split(entry.name)[0]:
        return True
    earlier = table.templates.values() if kind == "templates" else ()
    return any(each.connector != entry.connector and each.matches_uri(entry.name) for each in earlier)


def _reach(config: ConnectorConfig) -> object:
    """The settings that change who is shown a connector's tools, though the tools stay the same."""
    return config.expose, config.projects


def _differences(before: CatalogueEntries, after: CatalogueEntries) -> set[str]:
    """The notifications that announce the differences between two tables."""
    return {
        eras.LIST_CHANGES[f"{kind.replace('templates', 'resources')}ListChanged"]
        for kind in KINDS
        if _listed(getattr(before, kind).values()) != _listed(getattr(after, kind).values())
    }


def _listed(entries: Iterable[CatalogueEntry]) -> list[object]:
    return [(entry.listed, entry.by_search) for entry in entries]
