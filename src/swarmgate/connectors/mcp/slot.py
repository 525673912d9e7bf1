"""The life of one link: opening, in use, retired (it takes no new calls), closed."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from swarmgate.clock import Clock
from swarmgate.connectors.base import IN_WORKSPACE, Agent, NotSent
from swarmgate.connectors.mcp.link import McpLink
from swarmgate.connectors.mcp.subscriptions import Subscriptions
from swarmgate.connectors.resource_pool import ResourcePool
from swarmgate.protocol.jsonrpc import Json
from swarmgate.tasks import Tasks


class Slot:
    """Holds one link in a `ResourcePool`. A user adds one to `users`, and calls `leave` when it is done."""

    def __init__(
        self,
        connector: str,
        share: str | None,
        clock: Clock,
        pool: ResourcePool,
        on_retired: Callable[["Slot", bool], None],
        tasks: Tasks,
    ) -> None:
        self.connector = connector
        self.share = share
        self.agents: set[Agent] = set()  # These have used the link, so it may hold state of theirs.
        self.ending: str | None = None  # Once the slot is retired, this clause says what became of the session.
        self.is_probed = False  # The child has yet to answer a ping.
        self.is_silent = False  # It missed the latest probe of its health while it had nothing else to do.
        self.declares: Json | None = None  # The link declares these capabilities, or all if this is None.
        self.link: McpLink | None = None  # This is set once the link is ready for calls.
        self.watches: Subscriptions | None = None
        self.watched = False
        self.last_used = clock.now()
        self._clock = clock
        self._pool = pool
        self._on_retired = on_retired
        self._tasks = tasks
        self.users = 0
        self._ended = asyncio.Event()
        self._attached: McpLink | None = None
        self._opening: asyncio.Task[McpLink] | None = None
        self._closing: asyncio.Task[None] | None = None
        pool.admit(self)

    @property
    def busy(self) -> bool:
        return self.users > 0

    @property
    def owner(self) -> tuple[str, str] | None:
        return None if self.is_for_listing else (self.connector, (self.share or "").partition("/")[0])

    @property
    def workspace_id(self) -> str:
        return (self.share or "").partition(IN_WORKSPACE)[2]

    @property
    def is_for_listing(self) -> bool:
        return self.share is None or self.share.startswith(IN_WORKSPACE)

    @property
    def is_leased(self) -> bool:
        return bool(self.workspace_id) and not self.is_for_listing

    @property
    def closed(self) -> bool:
        return self._closing is not None and self._closing.done()

    def open(self, opening: Coroutine[Any, Any, McpLink]) -> None:
        """Open the link in a task of its own, so that a caller who gives up does not fail the others who wait."""
        self._opening = asyncio.create_task(opening)
        self._opening.add_done_callback(self._opened)

    def attach(self, link: McpLink) -> Subscriptions:
        """Take charge of a link that has shaken hands, and return its subscriptions."""
        self._attached, link.share = link, self.share
        link.transport.on_end = lambda: self.retire("was ended by the server", died=True)
        self.watches = Subscriptions(link, self._clock)
        return self.watches

    def _opened(self, opening: asyncio.Task[McpLink]) -> None:
        if opening.cancelled() or opening.exception():
            self.retire()
        else:
            self.link = opening.result()

    async def opened(self) -> McpLink:
        """Wait until the link is ready for calls."""
        assert self._opening
        await asyncio.wait([self._opening])
        if self._opening.cancelled():
            raise NotSent("was closed while it was starting")
        return self._opening.result()

    def assign(self, share: str | None) -> None:
        self.share = share
        if self._attached:
            self._attached.share = share

    def leave(self) -> None:
        self.users -= 1
        self.last_used = self._clock.now()
        if self.ending and not self.users:
            self._start_closing()

    def retire(self, ending: str = "was replaced by a new one", died: bool = False) -> None:
        """Take no new calls, and close once the running ones have finished."""
        if not self.ending:
            self.ending = ending
            self._pool.leave(self)
            self._on_retired(self, died)
        if not self.users:
            self._start_closing()

    def evict(self) -> None:
        self.retire("was closed while it was idle")

    async def ended(self) -> None:
        """Wait until the link has closed, and so until its child is dead."""
        await self._ended.wait()

    def _start_closing(self) -> asyncio.Task[None]:
        self._closing = self._closing or self._tasks.spawn(self._close())
        return self._closing

    async def _close(self) -> None:
        try:
            if self._opening and self._opening.cancel():
                await asyncio.wait([self._opening])
            if self._attached:
                await self._attached.close()
        finally:
            self._ended.set()

    async def close(self) -> None:
        self.retire()
        await self._start_closing()
