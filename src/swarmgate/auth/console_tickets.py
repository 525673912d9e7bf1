"""The console's one-time links and sessions. Their hashes are in the database, so every replica accepts them."""

import hashlib
import secrets
from typing import Literal

from sqlalchemy import Connection, delete, insert, select

from swarmgate.auth.tokens import Token
from swarmgate.clock import Clock
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import console_passes

Kind = Literal["link", "session"]
LINK_LIFETIME, SESSION_LIFETIME = 600, 12 * 3600  # These are in seconds.
_column = console_passes.c


def _digest(kind: Kind, secret: str) -> str:
    return hashlib.sha256(f"{kind}:{secret}".encode(errors="replace")).hexdigest()


class ConsoleTickets:
    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock

    async def issue(self, kind: Kind, holder: Token) -> str:
        secret, now = secrets.token_urlsafe(32), self._clock.now()
        expires = now + (LINK_LIFETIME if kind == "link" else SESSION_LIFETIME)

        def store(connection: Connection) -> None:
            connection.execute(delete(console_passes).where(_column.expires <= now))
            connection.execute(
                insert(console_passes), {"digest": _digest(kind, secret), "token": holder.id, "expires": expires}
            )

        await self._records.write(store)
        return secret

    async def holder(self, kind: Kind, secret: str) -> str | None:
        """Return the id of the token that a ticket stands for, or None if the ticket is unknown or expired."""
        query = select(_column.token).where(
            _column.digest == _digest(kind, secret), _column.expires > self._clock.now()
        )
        token: str | None = await self._records.read(lambda connection: connection.scalar(query))
        return token

    async def take(self, kind: Kind, secret: str) -> str | None:
        """Use up a ticket and return its token's id. If two callers bring the same secret, one gets None."""
        # Reading first keeps wrong guesses from occupying the database's writer.
        if await self.holder(kind, secret) is None:
            return None
        end = delete(console_passes).where(_column.digest == _digest(kind, secret)).returning(_column.token)
        token: str | None = await self._records.write(lambda connection: connection.scalar(end))
        return token
