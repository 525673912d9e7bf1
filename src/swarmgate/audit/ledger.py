"""Group commit: entries that arrive while one transaction is being written share the next."""

import asyncio
import logging
from functools import partial

from swarmgate.audit.entry import Entry
from swarmgate.audit.sealer import Sealer, abandoned_intents
from swarmgate.errors import SwarmgateError
from swarmgate.stores.records import Records

log = logging.getLogger(__name__)


class AuditUnavailable(SwarmgateError):
    pass


class Ledger:
    def __init__(self, records: Records, sealer: Sealer) -> None:
        self._records = records
        self._sealer = sealer
        self._waiting: list[tuple[Entry, asyncio.Future[None]]] = []
        self._writing: asyncio.Task[None] | None = None
        self.failure: str | None = None  # why the latest commit failed

    async def recover(self) -> None:
        await asyncio.gather(*map(self.append, await self._records.read(abandoned_intents)))

    def append(self, entry: Entry) -> asyncio.Future[None]:
        """Resolves once the entry is durable, or raises `AuditUnavailable`. Cancelling does not withdraw it."""
        durable = asyncio.get_running_loop().create_future()
        self._waiting.append((entry, durable))
        if self._writing is None:
            self._writing = asyncio.create_task(self._write())
        return durable

    async def _write(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                await self._records.write(partial(self._sealer.seal, entries=[entry for entry, _ in batch]))
                self.failure = None
            except Exception as error:
                if self.failure is None:
                    log.error("The audit record cannot be written, so calls are refused. %s", error)
                self.failure = str(error)
                self._sealer.forget()
            for _, durable in batch:
                if durable.cancelled():
                    continue
                if self.failure is None:
                    durable.set_result(None)
                else:
                    durable.set_exception(AuditUnavailable(f"The audit record cannot be written. {self.failure}"))
        self._writing = None

    async def close(self) -> None:
        if self._writing:
            await self._writing
