"""Spreads halts and revocations, the two kinds of *stop*, which must take hold whichever store is down.

A stop is in force from the moment that it is made. It travels whole, so it needs no database to spread, and every
replica that has heard of it keeps it in its data folder and keeps trying to store it. Without Redis, the others find it
by polling the database.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict

from swarmgate.auth.tokens import Tokens
from swarmgate.errors import SwarmgateError
from swarmgate.fleet.peers import Peers
from swarmgate.guards.halts.store import Halt, Halts
from swarmgate.guards.halts.unsaved import Stops, UnsavedStops
from swarmgate.protocol.jsonrpc import Json
from swarmgate.storage.folder import DataFolder

_UNSAVED, _STORED, _RESUMED = "stops.unsaved", "stops.stored", "stops.resumed"


class HaltSync:
    def __init__(self, peers: Peers, tokens: Tokens, halts: Halts, folder: DataFolder | None) -> None:
        self._file = UnsavedStops(folder.path) if folder else None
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
        await self._write_down()

    async def _write_down(self) -> bool:
        """Bring the data folder's copy of the unsaved stops up to date, and return whether that worked."""
        stops = Stops(list(self._halts.unsaved.values()), dict(self._tokens.unsaved))
        return self._file is not None and await self._file.keep(stops)

    async def recover(self) -> None:
        """Put in force and store what an earlier process on this data folder could not store."""
        if self._file is None or (stops := self._file.read()) == Stops():
            return
        for halt in stops.halts:
            if not await self._halts.was_lifted(halt):  # Another replica may have stored it meanwhile.
                self._halts.adopt(halt)
        for token_id, time in stops.revoked.items():
            self._tokens.revoke(token_id, time)
        with suppress(SwarmgateError):  # They are in force, and `keep_up` tries again.
            await self._save()

    async def enforce(self) -> None:
        """Have the subscribers end the running calls and streams that the stops now cover."""
        for subscriber in self.on_change:
            await subscriber()

    async def spread_and_store(self) -> list[str]:
        """Spread and store what was just put in force here. Returns what the operator must know."""
        self._peers.tell(_UNSAVED, self._unsaved())
        is_on_disk = await self._write_down()
        try:
            await self._save()
        except SwarmgateError as error:
            reach = await self._peers.ask(_UNSAVED, self._unsaved())
            where = "on this replica only" if not reach.sent else "now"
            until_then = "It waits in the data folder" if is_on_disk else "A restart could undo it"
            warning = f"It is in force {where}, but not yet stored in the database. {until_then}. {error}"
            return [warning, *reach.warnings("as soon as Redis or the database is back")]
        return (await self._peers.ask(_STORED, {})).warnings()

    async def _save(self) -> None:
        await self._halts.save()
        await self._tokens.save()
        await self._write_down()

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
            await self._write_down()
            raise

    async def resume(self, halt: Halt) -> list[str]:
        await self._halts.resume(halt)
        return (await self._peers.ask(_RESUMED, asdict(halt))).warnings()

    async def _resumed(self, halt: Json) -> None:
        await self._halts.forget(Halt(**halt))
        await self.sync()
