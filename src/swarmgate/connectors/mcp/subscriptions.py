"""Keeping a link subscribed to change notifications, in either era."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from swarmgate.clock import Clock
from swarmgate.connectors.base import ConnectorError
from swarmgate.connectors.mcp.link import McpLink
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Refusal

_RETRY, _MAX_RETRY = 1.0, 30.0
_ACKNOWLEDGED_WITHIN = 2.0


class Subscriptions:
    """A legacy server is sent one request for each resource. A modern one gets a single `subscriptions/listen`."""

    def __init__(self, link: McpLink, clock: Clock) -> None:
        self._link = link
        self._clock = clock
        self._uris: frozenset[str] = frozenset()
        self._listening: asyncio.Task[None] | None = None
        self._changing = asyncio.Lock()

    async def set(self, uris: Collection[str]) -> None:
        """Watch exactly these resources, and the lists. Returns once the server has been told."""
        async with self._changing:
            wanted = frozenset(uris)
            if not self._link.modern:
                await self._subscribe(wanted)
            elif wanted != self._uris or self._listening is None:
                await self._listen_for(wanted)
            self._uris = wanted

    async def _subscribe(self, wanted: frozenset[str]) -> None:
        changes = (("resources/subscribe", wanted - self._uris), ("resources/unsubscribe", self._uris - wanted))
        for method, uris in changes:
            for uri in sorted(uris):
                with suppress(RpcError):  # A server without subscriptions simply never announces a change.
                    await self._link.send(method, {"uri": uri})

    async def _listen_for(self, uris: frozenset[str]) -> None:
        wanted: Json = {}
        for flag in eras.LIST_CHANGES:
            capability = self._link.capabilities.get(flag.removesuffix("ListChanged"))
            if isinstance(capability, dict) and capability.get("listChanged"):
                wanted[flag] = True
        if uris:
            wanted["resourceSubscriptions"] = sorted(uris)
        previous, self._listening = self._listening, None
        if wanted:
            self._link.acknowledged.clear()
            self._listening = self._link.tasks.spawn(self._listen(wanted))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._link.acknowledged.wait(), _ACKNOWLEDGED_WITHIN)
        if previous:
            previous.cancel()  # The old stream ends only now, so that no change falls between the two.

    async def _listen(self, wanted: Json) -> None:
        delay = _RETRY
        while True:
            try:
                await self._link.send("subscriptions/listen", {"notifications": wanted})
            except RpcError:
                self._link.acknowledged.set()
                return
            except (ConnectorError, Refusal):
                pass
            delay = _RETRY if self._link.acknowledged.is_set() else min(delay * 2, _MAX_RETRY)
            self._link.acknowledged.clear()
            await self._clock.sleep(delay)
            self._link.missed_changes = True
