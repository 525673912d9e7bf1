"""The console's one-time links and sessions. They are stored, hashed, so that any replica honours them."""

import hashlib
import secrets
from typing import Literal

from sqlalchemy import Connection, delete, insert, select

from swarmgate.auth.tokens import Token
from swarmgate.clock import Clock
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import console_passes

Kind = Literal["link", "session"]
LINK_LIFETIME, SESSION_LIFETIME = 600, 12 * 3600  # seconds
_c = console_passes.c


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
            connection.execute(delete(console_passes).where(_c.expires <= now))
            connection.execute(
                insert(console_passes), {"digest": _digest(kind, secret), "token": holder.id, "expires": expires}
            )

        await self._records.write(store)
        return secret

    async def holder(self, kind: Kind, secret: str) -> str | None:
        """The id of the token that it stands for."""
        query = select(_c.token).where(_c.digest == _digest(kind, secret), _c.expires > self._clock.now())
        token: str | None = await self._records.read(lambda connection: connection.scalar(query))
        return token

    async def take(self, kind: Kind, secret: str) -> str | None:
        """The same, and it ends. Of two who bring the same secret, one gets None."""
        if await self.holder(kind, secret) is None:  # a stranger's guess is not worth a turn of the writer
            return None
        end = delete(console_passes).where(_c.digest == _digest(kind, secret)).returning(_c.token)
        token: str | None = await self._records.write(lambda connection: connection.scalar(end))
        return token
