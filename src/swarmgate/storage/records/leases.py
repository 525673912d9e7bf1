"""Leases in the database, for work that only one replica at a time may do and that needs the database anyway."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlalchemy import Connection, delete

from swarmgate.storage.records import named_values
from swarmgate.storage.records.database import Records, RecordsError
from swarmgate.storage.records.tables import settings

_POLL_SECONDS = 0.1


class Leases:
    """Named locks across a fleet.

    A holder keeps changing its row. A row that stays the same for a whole lease is free, so no clocks are compared.
    """

    def __init__(self, records: Records, length: float) -> None:
        self._records = records
        self._length = length

    @asynccontextmanager
    async def hold(self, purpose: str) -> AsyncIterator[None]:
        name, holder, time = f"lease:{purpose}", secrets.token_hex(8), asyncio.get_running_loop().time
        seen, since = None, time()
        while found := await self._take(name, holder, seen if time() - since > self._length else None):
            if found != seen:
                seen, since = found, time()
            await asyncio.sleep(_POLL_SECONDS)
        renewing = asyncio.create_task(self._renew(name, holder))
        try:
            yield
        finally:
            renewing.cancel()
            own = delete(settings).where(settings.c.name == name, settings.c.value.startswith(holder))
            with suppress(RecordsError):  # The lease then expires by itself.
                await self._records.write(lambda connection: connection.execute(own))

    async def _renew(self, name: str, holder: str) -> None:
        while True:
            await asyncio.sleep(self._length / 4)
            with suppress(RecordsError):
                await self._take(name, holder, None)

    async def _take(self, name: str, holder: str, expired: str | None) -> str | None:
        """Take or renew the lease and return None, or return the value of the other holder's row."""

        def take(connection: Connection) -> str | None:
            found = named_values.get(connection, name)
            if found and found != expired and not found.startswith(holder):
                return found
            named_values.put(connection, name, holder + secrets.token_hex(8))
            return None

        return await self._records.write(take)
