"""A connector, with what the gateway last learned of it."""

import asyncio
import logging
from collections.abc import Callable

from swarmgate.catalogue.entries import CatalogueEntries, entries_of, withheld_entries
from swarmgate.catalogue.health import Health
from swarmgate.catalogue.maskers import Maskers
from swarmgate.connectors.base import Connector, ConnectorError, ConnectorListing, Request
from swarmgate.guards.lockfile.contracts import ContractChange
from swarmgate.guards.lockfile.guard import LockfileGuard
from swarmgate.guards.shared_state.tool_keys import attach_keys
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Refusal
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_BETWEEN_READS = 0.1  # seconds; a server that announces changes without end cannot keep the gateway busy
_SUBJECTS = {"connector": "all of it is", "instructions": "its instructions are"}


class Backend:
    """A connector that dies keeps its last listing: the list depends on configuration and credential alone."""

    def __init__(
        self, connector: Connector, maskers: Maskers, lock: LockfileGuard, on_read: Callable[["Backend", bool], None]
    ) -> None:
        self.name = connector.name
        self.connector = connector
        self.health = Health(connector.host.clock, connector.host.config.limits)
        self.slow: dict[str | None, Health] = {}  # timeouts by listed name: one slow tool pauses no other
        self.offered: ConnectorListing | None = None  # by the connector, and never for an agent's eyes
        self.surface: ConnectorListing | None = None  # what the lockfile lets through
        self.drift: list[ContractChange] = []
        self.withheld = False  # all of it
        self.entries = CatalogueEntries()
        self.stale = True
        self.refusal: Refusal | None = None  # if it was the gateway itself that stopped the last read
        self.reading: asyncio.Task[None] | None = None
        self.requests = 0  # under way; a guarded write outlasts its call
        self._maskers = maskers
        self._lock = lock
        self._on_read = on_read
        self._again = False
        self._read_at = 0.0
        self._tasks = Tasks()

    async def request(self, request: Request) -> Json:
        self.requests += 1
        try:
            return await self.connector.request(request)
        finally:
            self.requests -= 1

    def refresh(self) -> None:
        """Read the surface in the background, once more if a read is under way."""
        self._again = True
        self.reading = self.reading or self._tasks.spawn(self._read_until_current())

    async def read_once(self) -> None:
        """Wait for a first surface, or for the attempt to fail."""
        if self.surface is None:
            self.refresh()
            await self.first_read()

    async def first_read(self) -> None:
        """The same, for the read that is under way. One that announces changes without end is not waited for."""
        while self.reading and not self.reading.done() and self.surface is None:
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
        self.offered, self.surface, self.entries, self.stale = None, ConnectorListing([]), CatalogueEntries(), False
        self._on_read(self, True)

    def refresh_if_due(self) -> None:
        host = self.connector.host
        if self.offered and self.offered.changes_unseen:
            self.stale |= host.clock.now() >= self._read_at + host.config.limits.list_age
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
        ticket, self._read_at = self.health.failures, self.connector.host.clock.now()
        try:
            surface = await self.connector.listing()
        except (ConnectorError, Refusal) as error:
            reason = self._maskers.scrub(str(error), self.name)
            if reason != self.health.last_error or not self.health.failures:
                log.warning("Connector %s: %s", self.name, reason)
            self.health.failed(ticket, reason)
            self.stale, self.refusal = True, error if isinstance(error, Refusal) else None
            return
        if self.surface is None:
            self.health.succeeded()
        changed, self.offered, self.stale = surface != self.offered, surface, False
        if changed:
            self.relist()
            for problem in self.entries.problems:
                log.warning("Connector %s: %s", self.name, problem)
        self._on_read(self, changed)

    def relist(self) -> None:
        if self.offered:
            self.surface, self.entries = (
                ConnectorListing(),
                CatalogueEntries(),
            )  # so that a failure below leaves nothing unchecked
            screened = self._lock.screen(self.connector, self.offered)
            self.surface, self.drift, self.withheld = screened.surface, screened.drift, screened.whole
            masker = self._maskers.get(self.name)
            self.entries = entries_of(
                self.name, self.connector.config, self.surface, masker, self._maskers.rules(self.name)
            )
            attach_keys(self.entries, self.connector.config, self.connector.host.config)
            self.entries.withheld = withheld_entries(self.name, self.connector.config, screened.withheld)
            self.entries.problems += self._drift_notes()
            self.entries.problems = [self._maskers.scrub(problem) for problem in self.entries.problems]

    def _drift_notes(self) -> list[str]:
        notes = (
            f"{_SUBJECTS.get(each.part) or f'the {each.part} {each.name} is'} withheld, "
            f"for a difference from {self._lock.path.name}; review it with: swarmgate lock --check"
            for each in self.drift
            if each.withheld
        )
        return list(dict.fromkeys(notes))

    def offers(self, capability: str) -> bool:
        return self.surface is not None and self.surface.capabilities.get(capability) is not None

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.connector.close()
