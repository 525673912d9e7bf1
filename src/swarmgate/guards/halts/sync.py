"""Spreads halts and revocations, the two kinds of *stop*, which must take hold whichever store is down.

A stop is in force from the moment that it is made. It travels whole, so it needs no database to spread, and every
replica that has heard of it keeps trying to store it. Without Redis, the others find it by polling the database.
"""

from collections.abc import Awaitable, Callable
from dataclasses import asdict

from swarmgate.auth.tokens import Tokens
from swarmgate.errors import SwarmgateError
from swarmgate.fleet.peers import Peers
from swarmgate.guards.halts.store import Halt, Halts
from swarmgate.protocol.jsonrpc import Json

_UNSAVED, _STORED, _RESUMED = "stops.unsaved", "stops.stored", "stops.resumed"


class HaltSync:
    def __init__(self, peers: Peers, tokens: Tokens, halts: Halts) -> None:
        self.on_change: list[Callable[[], Awaitable[None]]] = []
        self._peers, self._tokens, self._halts = peers, tokens, halts
        self._peers.on(_UNSAVED, self._adopt)
        self._peers.on(_STORED, lambda _: self.sync())
        self._peers.on(_RESUMED, self._resumed)

    def _unsaved(self) -> Json:
        halts = [asdict(each) for each in self._halts.unsaved.values()]
        return {"halts": halts, "revoked": dict(self._tokens.unsaved)}

    async def _adopt(self, unsaved: Json) -> None:
        for halt in unsaved["halts"]:
            self._halts.adopt(Halt(**halt))
        for token_id, time in unsaved["revoked"].items():
            self._tokens.revoke(token_id, time)
        await self.enforce()

    async def enforce(self) -> None:
        """Have the subscribers end the running calls and streams that the stops now cover."""
        for subscriber in self.on_change:
            await subscriber()

    async def spread_and_store(self) -> list[str]:
        """Spread and store what was just put in force here. Returns what the operator must know."""
        self._peers.tell(_UNSAVED, self._unsaved())
        try:
            await self._save()
        except SwarmgateError as error:
            reach = await self._peers.ask(_UNSAVED, self._unsaved())
            where = "on this replica only" if not reach.sent else "now"
            warning = f"It is in force {where}, but not yet stored, so a restart could undo it. {error}"
            return [warning, *reach.warnings("as soon as Redis or the database is back")]
        return (await self._peers.ask(_STORED, {})).warnings()

    async def _save(self) -> None:
        await self._halts.save()
        await self._tokens.save()

    async def sync(self) -> None:
        await self._halts.load()
        await self._tokens.sync()
        await self.enforce()

    async def keep_up(self) -> None:
        """Read and store the stops. Those that cannot be stored are sent again, as a replica may have missed them."""
        try:
            await self.sync()
            await self._save()
        except SwarmgateError:
            if self._halts.unsaved or self._tokens.unsaved:
                self._peers.tell(_UNSAVED, self._unsaved())
            raise

    async def resume(self, halt: Halt) -> list[str]:
        await self._halts.resume(halt)
        return (await self._peers.ask(_RESUMED, asdict(halt))).warnings()

    async def _resumed(self, halt: Json) -> None:
        await self._halts.forget(Halt(**halt))
        await self.sync()
