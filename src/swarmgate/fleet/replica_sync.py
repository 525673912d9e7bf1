"""Keeping what this replica holds in memory in step with the records, which any replica may change."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal

from swarmgate.errors import SwarmgateError
from swarmgate.fleet.reload_broadcast import ReloadBroadcast
from swarmgate.fleet.stop_sync import StopSync
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.secrets import sync_secrets
from swarmgate.storage.records.database import RecordsError

if TYPE_CHECKING:
    from swarmgate.app import Gateway

log = logging.getLogger(__name__)

Part = Literal["tokens", "halts", "secrets", "deployments", "overrides"]

_TOPIC = "changed"
_POLL = 0.5  # seconds


class ReplicaSync:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self._peers = gateway.peers
        self.stopping, self.orders = StopSync(gateway), ReloadBroadcast(gateway)
        self._parts: dict[str, Callable[[], Awaitable[None]]] = {
            "tokens": gateway.tokens.load,
            "halts": gateway.halts.load,
            "breakers": gateway.budgets.load,
            "secrets": lambda: sync_secrets(gateway),
            "orders": self.orders.sync,
            "deployments": gateway.deployments.sync,
            "overrides": gateway.overrides.sync,
        }
        self._stale: set[str] = set()
        self._failing: set[str] = set()  # so that each is logged once
        self._peers.on(_TOPIC, self._changed)
        self._peers.on_missed.append(self._doubt_all)
        gateway.tokens.on_enrol = lambda id: self._peers.tell(_TOPIC, {"part": "tokens", "subject": id})

    async def begin(self) -> None:
        """Join the others. Whatever changed since it was loaded is read again."""
        gateway = self._gateway
        if self._peers.name:
            await self.orders.load()
            await self._peers.join()
            await self.stopping.sync()
            await sync_secrets(gateway)
            self._stale |= {"deployments", "overrides"}
            gateway.tasks.spawn(self._poll_stops())
            gateway.tasks.spawn(self._poll_the_rest())

    async def spread(self, part: Part, subject: str | None = None) -> list[str]:
        """Have the others take on a change that is stored. Returns what the operator must know."""
        patience = 2 * self._gateway.limits.stdio_start if part == "deployments" else None
        return (await self._peers.ask(_TOPIC, {"part": part, "subject": subject}, patience)).warnings()

    async def _changed(self, body: Json) -> None:
        part, subject = body["part"], body["subject"]
        try:
            if part == "tokens":
                await self._gateway.tokens.load(subject)
            elif part == "secrets":
                await sync_secrets(self._gateway, subject)
            else:
                await self._parts[part]()
        except SwarmgateError:
            self._stale.add(part)
            raise

    async def _doubt_all(self) -> None:
        self._stale |= self._parts.keys()
        self._gateway.listeners.tell_of_own_tools()  # a handoff may have opened or ended

    async def sweep(self) -> None:
        """A replica can die between storing a change and telling of it."""
        if self._peers.name:
            self._stale |= self._parts.keys() - {"tokens", "halts", "breakers"}
        else:
            await self._attempt("stops", self.stopping.keep_up)

    async def _poll_stops(self) -> None:
        """Always, since it may be only the sender that cannot reach Redis."""
        while True:
            await asyncio.sleep(_POLL)
            await self._attempt("stops", self.stopping.keep_up)

    async def _poll_the_rest(self) -> None:
        while True:
            await asyncio.sleep(_POLL)
            if self._peers.away:
                await self.sweep()
            due, self._stale = self._stale, set()
            for part, sync in self._parts.items():
                if part in due and isinstance(await self._attempt(part, sync), RecordsError):
                    self._stale.add(part)  # any other failure waits for the next sweep

    async def _attempt(self, part: str, sync: Callable[[], Awaitable[None]]) -> Exception | None:
        try:
            await sync()
        except Exception as error:
            if part not in self._failing:
                log.error("The stored %s cannot be followed for now. %s", part, error)
            self._failing.add(part)
            return error
        self._failing.discard(part)
        return None
