"""Orders to read the configuration or the lockfile again. Each replica reads its own files.

The latest order of each kind is stored. So a replica that missed one obeys it later, and none reads a file unasked.
"""

import asyncio
import json
import logging
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from sqlalchemy import select

from swarmgate.auth.tokens import OPERATOR
from swarmgate.config.load import load_config
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.fleet.peers import Peers
from swarmgate.installation import Installation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.reloader import ReloadChanges, Reloader
from swarmgate.storage.records import named_values
from swarmgate.storage.records.database import RecordsError
from swarmgate.storage.records.tables import settings

log = logging.getLogger(__name__)

RELOAD, LOCK = "order:reload", "order:lock"
_TOPIC, _CHECK = "order", "order.check"
_DIFFERS = "Another replica found different files, so the replicas may differ. Give all the same files, and reload."
_reader = ThreadPoolExecutor(1, "configuration")  # With one thread, a reading never overtakes an earlier one.


async def read_again(file: Path) -> Config:
    """Read the configuration in a thread. A large file takes seconds, in which calls must still be answered."""
    return await asyncio.get_running_loop().run_in_executor(_reader, load_config, file)


class ReloadBroadcast:
    def __init__(
        self, installation: Installation, peers: Peers, reloader: Reloader, scrub: Callable[[str], str]
    ) -> None:
        self._installation = installation
        self._records = installation.records
        self._peers = peers
        self._reloader = reloader
        self._scrub = scrub
        self._obeyed: dict[str, str] = {}  # It holds the latest order of each kind.
        self._outcomes: dict[str, Json] = {}
        self._obeying = asyncio.Lock()
        peers.on(_TOPIC, self._heard)
        peers.on(_CHECK, self._check)

    async def check_others(self, kind: str) -> None:
        """Raise if another replica would refuse its files, since it would then go on with rules that the rest drop."""
        reach = await self._peers.ask(_CHECK, {"kind": kind}, self._installation.limits.stdio_start)
        if refused := next((each["refused"] for each in reach.answers if each), None):
            raise SwarmgateError(f"Another replica cannot use its files. {refused}")

    async def _check(self, body: Json) -> Json:
        try:
            if body["kind"] == LOCK:
                self._reloader.check_lock()
            else:
                await self._reloader.check(await read_again(self._installation.config.file))
        except RecordsError:  # This says nothing about the files.
            raise
        except SwarmgateError as error:
            return {} if self._reloader.is_shutting_down else {"refused": self._scrub(str(error))}
        return {}

    async def _stored(self) -> dict[str, str]:
        query = select(settings).where(settings.c.name.in_((RELOAD, LOCK)))
        return await self._records.read(lambda connection: {row.name: row.value for row in connection.execute(query)})

    async def load(self) -> None:
        """A replica that starts has just read its files."""
        self._obeyed = await self._stored()

    async def send(self, kind: str, outcome: Json, restart: tuple[str, ...] = ()) -> list[str]:
        """Have the others do what this replica has done, with that `outcome`. Returns what the operator must know."""
        if not self._peers.name:
            return []
        order = json.dumps({"id": secrets.token_hex(8), "restart": restart})

        async with self._obeying:
            try:
                await self._records.write(lambda connection: named_values.put(connection, kind, order))
            except SwarmgateError as error:
                return [f"Only this replica has done it. Do it again when the database is back. {error}"]
            self._obeyed[kind] = order
        reach = await self._peers.ask(_TOPIC, {"kind": kind}, 2 * self._installation.limits.stdio_start)
        return reach.warnings() + ([_DIFFERS] if any(each and each != outcome for each in reach.answers) else [])

    async def _heard(self, body: Json) -> Json:
        await self.sync()
        if refused := (outcome := self._outcomes.get(body["kind"], {})).get("refused"):
            raise SwarmgateError(f"{refused}\nIt goes on as it was.")
        return outcome

    async def sync(self) -> None:
        async with self._obeying:
            for kind, order in (await self._stored()).items():
                if self._obeyed.get(kind) != order:
                    self._outcomes[kind] = await self._obey(kind, json.loads(order)["restart"])
                    # A refused order is not tried again, as the file may have changed by then.
                    self._obeyed[kind] = order

    async def _obey(self, kind: str, restart: list[str]) -> Json:
        async def record_reload(changes: ReloadChanges) -> None:
            await self._installation.record("config.reload", OPERATOR, followed=True, **asdict(changes))

        async def record_lock(**digests: object) -> None:
            await self._installation.record("lock.load", OPERATOR, followed=True, **digests)

        try:
            if kind == LOCK:
                return {"lock": await self._reloader.load_lock(record_lock)}
            return asdict(
                await self._reloader.apply(await read_again(self._installation.config.file), record_reload, restart)
            )
        except RecordsError:
            raise
        except SwarmgateError as error:
            log.error("The other replicas have read their files again, but this one goes on as it was. %s", error)
            return {"refused": self._scrub(str(error))}
