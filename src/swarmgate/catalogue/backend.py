"""A connector, with what the gateway last learned of it."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from swarmgate.auth.tokens import OPERATOR
from swarmgate.catalogue.entries import CatalogueEntries, entries_of, withheld_entries
from swarmgate.catalogue.health import Health
from swarmgate.catalogue.maskers import Maskers
from swarmgate.catalogue.views import View, overview
from swarmgate.config.connectors import ChildConfig
from swarmgate.connectors.base import Connector, ConnectorError, ConnectorListing, NeedsLogin, Request
from swarmgate.connectors.personal.connector import PersonalConnector
from swarmgate.protocol import apps
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Refusal
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_BETWEEN_READS = 0.1  # This pause, in seconds, stops a server that announces changes without end from hogging the loop.


@dataclass(frozen=True)
class Review:
    """What the guards let through of a connector's listing."""

    listing: ConnectorListing
    withheld: dict[str, list[str]] = field(default_factory=dict)  # These are the connector's own names, by table.
    whole: bool = False  # Nothing of the connector may be used.
    problems: list[str] = field(default_factory=list)  # They tell the operator why.
    notes: dict[type, Any] = field(default_factory=dict)  # A guard keeps its notes here, under a class of its own.

    def then(self, later: "Review") -> "Review":
        """This review, followed by another guard's review of what it let through."""
        tables = self.withheld | later.withheld
        withheld = {table: self.withheld.get(table, []) + later.withheld.get(table, []) for table in tables}
        problems, notes = self.problems + later.problems, self.notes | later.notes
        return Review(later.listing, withheld, self.whole or later.whole, problems, notes)


class ListingHooks(Protocol):
    """The guards' part in building the catalogue. `Guard` describes the first three."""

    def review_listing(self, connector: Connector, listing: ConnectorListing) -> Review: ...

    def prepare_tools(self, connector: Connector, entries: CatalogueEntries) -> None: ...

    def refusal(self, token_id: str, connector: str | None = None) -> Refusal | None: ...

    def tools_changed(self) -> None: ...


class Backend:
    """A connector with its health and its latest listing.

    One that dies keeps its listing, so that what an agent is listed depends on configuration and credential alone.
    An agent is served from `view_for`. The fields `offered`, `listing`, `withheld` and `entries` sum up all its views,
    and are for operators and for its health.
    """

    def __init__(
        self,
        connector: Connector,
        maskers: Maskers,
        hooks: ListingHooks,
        on_read: Callable[["Backend", bool], None],
        on_person: Callable[["Backend", str, View | None], None],
    ) -> None:
        self.name = connector.name
        self.connector = connector
        self.health = Health(connector.context.clock, connector.context.limits)
        self.slow: dict[str | None, Health] = {}  # Timeouts count by listed name, so one slow tool pauses no other.
        self.view = View()  # This is for everyone who has no listing of their own.
        self.own_views: dict[str, View] = {}  # These are by token id. People whose listings are equal share one.
        self.personal = connector if isinstance(connector, PersonalConnector) else None
        if self.personal:
            self.personal.on_listing = self._take_own
        self.offered: ConnectorListing | None = None
        self.listing: ConnectorListing | None = None
        self.withheld = False
        self.entries = CatalogueEntries()
        self.has_apps = False
        self._login_advice: list[str] = []  # This is said while nothing is listed for want of a login.
        self.stale = True
        self.refusal: Refusal | None = None  # It is set if the gateway itself stopped the last read.
        self.reading: asyncio.Task[None] | None = None
        self.requests = 0  # It counts probes, and guarded writes, which can outlast their calls.
        self._maskers = maskers
        self._hooks = hooks
        self._on_read, self._on_person = on_read, on_person
        self.probing: asyncio.Task[None] | None = None
        self._again = False
        self._read_at = 0.0
        self._tasks = Tasks()

    @property
    def state(self) -> str:
        """Its health in one word: `starting`, `up`, `failing` or `down`."""
        health, context = self.health, self.connector.context
        if self.listing is None:
            return "down" if health.failures else "starting"
        if health.is_unreachable or health.pause_left():
            return "down"
        # A server may answer probes while its tools hang, so a timeout counts for a while whatever they find.
        since = context.clock.now() - context.limits.pause_max
        has_timed_out = any((each.last_error_time or 0) > since for each in self.slow.values())
        return "failing" if health.is_failing or has_timed_out else "up"

    @property
    def last_error(self) -> tuple[float | None, str | None]:
        """The time and the text of its latest failure, which may be one tool's timeout."""
        errors = [(self.health.last_error_time, self.health.last_error)]
        errors += [
            (each.last_error_time, f"{tool or 'a request'} {each.last_error}") for tool, each in self.slow.items()
        ]
        return max(errors, key=lambda error: error[0] or 0)

    def start_probe(self) -> None:
        """Ask in the background whether it still answers. One that has no list yet is being read again anyway."""
        if (
            (self.offered or (self.listing and self.personal))
            and not self.withheld
            and (self.probing is None or self.probing.done())
        ):
            self.probing = self._tasks.spawn(self._probe())

    async def _probe(self) -> None:
        health = self.health
        try:
            has_answered = await self.connector.probe(is_failing=self.state != "up")
        except (ConnectorError, Refusal) as error:
            health.probe_failed(self._maskers.scrub(str(error), self.name))
        except TimeoutError:
            health.probe_failed("did not answer a probe within limits.connect_timeout")
        else:
            if has_answered:
                if health.is_unreachable:  # It is back, so its callers need not sit out their pauses.
                    health.succeeded()
                    self.slow.clear()
                health.answered()
            elif isinstance(self.connector.config, ChildConfig):
                health.is_unreachable = False  # The child that hung has ended, or has work that will show its state.
                self.stale |= health.is_failing  # One that could not start is tried again, as one that died is.

    async def request(self, request: Request) -> Json:
        """Send a request that no running call stands for, and keep the connector open until it ends."""
        self.requests += 1
        try:
            return await self.connector.request(request)
        finally:
            self.requests -= 1

    def refresh(self) -> None:
        """Read the listing in the background, once more if a read is under way."""
        self._again = True
        self.reading = self.reading or self._tasks.spawn(self._read_until_current())

    async def read_once(self) -> None:
        """Wait for a first listing, or for the attempt to fail."""
        if self.listing is None:
            self.refresh()
            await self.first_read()

    async def first_read(self) -> None:
        """Wait for the read under way to give a first listing or to fail. Later reads are not waited for."""
        while self.reading and not self.reading.done() and self.listing is None:
            await asyncio.wait([self.reading], timeout=_BETWEEN_READS)

    async def settled(self) -> None:
        """Returns when no read is under way."""
        while self.reading:
            await asyncio.wait([self.reading])

    async def renew(self) -> None:
        """The connector has new code, which is not to blame for the failures of the old."""
        self.health.succeeded()
        self.slow.clear()
        self.refresh()
        await self.settled()

    def withdraw(self) -> None:
        """List nothing from now on."""
        self.view, self.stale = View(listing=ConnectorListing(), has_apps=self.view.has_apps), False
        self._sum_up()
        self._on_read(self, True)

    def refresh_if_due(self) -> None:
        context = self.connector.context
        if self.offered and self.offered.changes_unseen:
            self.stale |= context.clock.now() >= self._read_at + context.config.limits.list_age
        if self.stale and not self.reading and not self.health.pause_left():
            self.refresh()

    async def _read_until_current(self) -> None:
        try:
            while True:
                self._again = False
                await self._read()
                if not self._again:
                    return
                await asyncio.sleep(_BETWEEN_READS)
        finally:
            self.reading = None

    async def _read(self) -> None:
        ticket, self._read_at = self.health.failures, self.connector.context.clock.now()
        try:
            listing = await self.connector.listing()
        except NeedsLogin as error:  # It is no failure, and there is nothing to review or to lock.
            self.health.succeeded()
            self._login_advice = [str(error)]
            self.withdraw()
            if not self.own_views:
                self.health.last_error = str(error)
            return
        except (ConnectorError, Refusal) as error:
            reason = self._maskers.scrub(str(error), self.name)
            if reason != self.health.last_error or not self.health.failures:
                log.warning("Connector %s: %s", self.name, reason)
            self.health.failed(ticket, reason)
            self.stale, self.refusal = True, error if isinstance(error, Refusal) else None
            return
        self._take(listing)

    async def list_for(self, token_id: str) -> None:
        """Take in what a connector with a login for each person offers to this one. Raises `ConnectorError`."""
        if self.personal:
            await self.personal.list_for(token_id)

    def view_for(self, token_id: str) -> View:
        return self.own_views.get(token_id, self.view)

    @property
    def views(self) -> list[View]:
        """Each of its views once. The command line's comes first, as that is what `check` and `lock` are about."""
        return list(dict.fromkeys((self.view_for(OPERATOR.id), self.view, *self.own_views.values())))

    def _take_own(self, token_id: str, listing: ConnectorListing | None) -> None:
        """Serve a person this listing from now on. A view is freed when the last person who has it leaves it."""
        before = self.own_views.get(token_id)
        if listing == (before.offered if before else None):
            return
        if listing is None:
            del self.own_views[token_id]
        elif same := next((each for each in set(self.own_views.values()) if each.offered == listing), None):
            self.own_views[token_id] = same
        else:
            if self.listing is None:
                self.health.succeeded()
            view = self.own_views[token_id] = View(listing, has_apps=bool(before and before.has_apps))
            known = self.entries.problems
            self._rebuild([view])
            for problem in view.entries.problems:
                if problem not in known:
                    log.warning("Connector %s: %s", self.name, problem)
        self._sum_up()
        self._on_person(self, token_id, before)

    def _take(self, listing: ConnectorListing) -> None:
        if self.listing is None:
            self.health.succeeded()
        elif self.stale:
            self.health.answered()
        changed, self.view.offered, self.stale = listing != self.view.offered, listing, False
        if changed:
            self._rebuild([self.view])
            for problem in self.view.entries.problems:
                log.warning("Connector %s: %s", self.name, problem)
        self._on_read(self, changed)

    def relist(self) -> None:
        """Build the entries again from what the connector last offered."""
        if self.offered:
            self._rebuild(self.views)

    def _rebuild(self, views: list[View]) -> None:
        """Nothing is listed meanwhile, so that a failure leaves nothing unchecked."""
        for view in views:
            view.listing, view.entries = ConnectorListing(), CatalogueEntries()
        try:
            for view in views:
                self._build(view)
        finally:
            self._sum_up()

    def _build(self, view: View) -> None:
        if not view.offered:
            return
        config, maskers = self.connector.config, self._maskers
        review = self._hooks.review_listing(self.connector, view.offered)
        entries = entries_of(self.name, config, review.listing, maskers.get(self.name), maskers.rules(self.name))
        self._hooks.prepare_tools(self.connector, entries)
        entries.withheld = withheld_entries(self.name, config, review.withheld)
        entries.problems = [maskers.scrub(problem) for problem in (*entries.problems, *review.problems)]
        view.listing, view.withheld, view.entries, view.notes = review.listing, review.whole, entries, review.notes
        view.pages = {uri for each in entries.tools.values() for uri in apps.pages_of(each.listed)}
        view.has_apps = view.has_apps or bool(view.pages) or any(map(apps.pages_of, view.offered.tools))

    def _sum_up(self) -> None:
        views = self.views
        total = overview(views) if self.own_views else self.view
        self.offered, self.listing, self.withheld = total.offered, total.listing, total.withheld
        self.entries = total.entries if total.offered else CatalogueEntries(problems=list(self._login_advice))
        self.has_apps = any(each.has_apps for each in views)

    def offers(self, capability: str) -> bool:
        return self.listing is not None and self.listing.capabilities.get(capability) is not None

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.connector.close()
