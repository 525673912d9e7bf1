"""Keeps what this replica holds in memory in step with the records, which any replica may change."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection

from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.fleet.peers import Peers
from swarmgate.protocol.jsonrpc import Json
from swarmgate.storage.records.database import RecordsError
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

Sync = Callable[[], Awaitable[None]]

_TOPIC = "changed"
_POLL = 0.5  # The pollers pause for this many seconds.


class ReplicaSync:
    """Reads a *part* of the stored state again when another replica says that it has changed, or may have said so."""

    def __init__(self, peers: Peers, limits: Limits, sync_stops: Sync) -> None:
        self._peers = peers
        self._limits = limits
        self._sync_stops = sync_stops
        self._parts: dict[str, Sync] = {}
        self._by_subject: dict[str, Callable[[str | None], Awaitable[None]]] = {}
        self._swept: set[str] = set()
        self._stale: set[str] = set()
        self._failing: set[str] = set()  # A part's failure is logged only when it begins.
        peers.on(_TOPIC, self._changed)
        peers.on_missed.append(self._doubt_all)

    def follow(
        self,
        part: str,
        sync: Sync,
        by_subject: Callable[[str | None], Awaitable[None]] | None = None,
        every_sweep: bool = True,
    ) -> None:
        """Register a part. `sync` reads all of it again, and `by_subject` the one item that a message names."""
        self._parts[part] = sync
        if by_subject:
            self._by_subject[part] = by_subject
        if every_sweep:
            self._swept.add(part)

    def start(self, tasks: Tasks, stale: Collection[str]) -> None:
        self._stale.update(stale)
        tasks.spawn(self._poll_stops())
        tasks.spawn(self._poll_the_rest())

    def tell(self, part: str, subject: str | None = None) -> None:
        """Tell the others of a change that is stored, without waiting for them."""
        self._peers.tell(_TOPIC, {"part": part, "subject": subject})

    async def spread(self, part: str, subject: str | None = None) -> list[str]:
        """Have the others take on a change that is stored. Returns what the operator must know."""
        timeout = 2 * self._limits.stdio_start if part == "deployments" else None
        return (await self._peers.ask(_TOPIC, {"part": part, "subject": subject}, timeout)).warnings()

    async def _changed(self, body: Json) -> None:
        part = body["part"]
        try:
            await (self._by_subject[part](body["subject"]) if part in self._by_subject else self._parts[part]())
        except SwarmgateError:
            self._stale.add(part)
            raise

    async def _doubt_all(self) -> None:
        self._stale |= self._parts.keys()

    async def sweep(self) -> None:
        """Read the parts again in any case, since a replica can die between storing a change and telling of it."""
        if self._peers.name:
            self._stale |= self._swept
        else:
            await self._attempt("stops", self._sync_stops)

    async def _poll_stops(self) -> None:
        """Halts and revocations are always polled, since it may be only their sender that cannot reach Redis."""
        while True:
            await asyncio.sleep(_POLL)
            await self._attempt("stops", self._sync_stops)

    async def _poll_the_rest(self) -> None:
        while True:
            await asyncio.sleep(_POLL)
            if self._peers.away:
                await self.sweep()
            due, self._stale = self._stale, set()
            for part, sync in self._parts.items():
                if part in due and isinstance(await self._attempt(part, sync), RecordsError):
                    self._stale.add(part)  # Any other failure waits for the next sweep.

    async def _attempt(self, part: str, sync: Sync) -> Exception | None:
        try:
            await sync()
        except Exception as error:
            if part not in self._failing:
                log.error("The stored %s cannot be followed for now. %s", part, error)
            self._failing.add(part)
            return error
        self._failing.discard(part)
        return None
