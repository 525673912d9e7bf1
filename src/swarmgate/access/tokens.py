"""Tokens: random, shown once and stored hashed."""

import hashlib
import secrets
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, insert, select, update

from swarmgate.clock import Clock
from swarmgate.errors import SwarmgateError
from swarmgate.policy.scopes import Scopes
from swarmgate.stores.records import Records
from swarmgate.stores.records.tables import tokens

PREFIX = "sg_"
ERASED = "(erased)"  # stands for the owner of a token whose names were erased
SIGNED_IN = "oidc:"  # begins a signed-in caller's name, which they may choose, and must not pass for another token's


@dataclass(eq=False)
class Token:
    id: str
    name: str
    owner: str
    scopes: Scopes
    created: float = 0.0
    expires: float | None = None
    revoked: float | None = None

    def fault(self, now: float) -> str | None:
        """Why the token is no longer good: "revoked" or "expired"."""
        if self.revoked is not None:
            return "revoked"
        return "expired" if self.expired(now) else None

    def expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires


ANONYMOUS = Token("anonymous", "anonymous", "anonymous", Scopes())
OPERATOR = Token("cli", "cli", "cli", Scopes(admin=True))  # whoever holds the master key
BUILT_IN = (ANONYMOUS.id, OPERATOR.id)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()  # 256 random bits need no slow hash


class Tokens:
    """All tokens are held in memory, so that identifying a caller does no I/O."""

    def __init__(self, records: Records, clock: Clock, cli_token: str) -> None:
        self._records = records
        self._clock = clock
        self._by_digest = {_digest(cli_token): OPERATOR}

    async def load(self) -> None:
        for row in await self._records.read(lambda connection: connection.execute(select(tokens)).all()):
            stored = {name: tuple(value) if isinstance(value, list) else value for name, value in row.scopes.items()}
            scopes = Scopes(**stored)  # type: ignore[arg-type]
            token = Token(row.id, row.name, row.owner, scopes, row.created, row.expires, row.revoked)
            self._by_digest[row.digest] = token

    def identify(self, secret: str) -> Token | None:
        return self._by_digest.get(_digest(secret))

    @property
    def count(self) -> int:
        return len(self._by_digest) - 1  # the operator's is not stored

    def signed_in(self, id: str) -> Token | None:
        return self._by_digest.get(SIGNED_IN + id)  # no secret has such a digest

    async def enrol(self, caller: Token, scopes: Scopes) -> None:
        """Store a signed-in caller, with the scopes of their latest JWT."""
        digest = SIGNED_IN + caller.id
        change = update(tokens).where(tokens.c.id == caller.id).values(scopes=asdict(scopes))
        statement = change if digest in self._by_digest else insert(tokens).values(**asdict(caller), digest=digest)
        caller.scopes = scopes
        await self._records.write(lambda connection: connection.execute(statement))
        self._by_digest[digest] = caller

    def all(self) -> list[Token]:
        issued = (token for token in self._by_digest.values() if token is not OPERATOR)
        return sorted(issued, key=lambda token: token.created)

    def find(self, name_or_id: str) -> Token:
        """A name means the newest token of that name."""
        named = [token for token in self.all() if token.name == name_or_id]
        if len(named) > 1 and name_or_id.startswith(SIGNED_IN):
            ids = ", ".join(token.id for token in named)
            raise SwarmgateError(f"Several signed-in callers are named {name_or_id!r}. Give one's id: {ids}")
        if found := [token for token in self.all() if token.id == name_or_id] or named:
            return found[-1]
        raise SwarmgateError(f"There is no token named {name_or_id!r}. See: swarmgate token list")

    async def create(self, name: str, owner: str, scopes: Scopes, lifetime: float | None) -> tuple[Token, str]:
        now = self._clock.now()
        if name in BUILT_IN or name.startswith(SIGNED_IN):
            raise SwarmgateError(f"The token name {name!r} is reserved. Choose another.")
        if any(token.name == name and not token.fault(now) for token in self.all()):
            raise SwarmgateError(f"A token named {name!r} exists. Choose another name, or revoke that one first.")
        secret = PREFIX + secrets.token_urlsafe(32)
        token = Token("t_" + secrets.token_hex(6), name, owner, scopes, now, now + lifetime if lifetime else None)
        digest = _digest(secret)
        self._by_digest[digest] = token  # takes the name before the write yields
        try:
            row = insert(tokens).values(**asdict(token), digest=digest)
            await self._records.write(lambda connection: connection.execute(row))
        except SwarmgateError:
            del self._by_digest[digest]
            raise
        return token, secret

    async def revoke(self, token: Token) -> None:
        token.revoked = token.revoked or self._clock.now()  # in force even if the write fails
        change = update(tokens).where(tokens.c.id == token.id).values(revoked=token.revoked)
        await self._records.write(lambda connection: connection.execute(change))

    async def forget_names(self, erased: list[Token]) -> None:
        """Each then goes by its id, and works as before."""
        names = {token.id: SIGNED_IN * token.name.startswith(SIGNED_IN) + token.id for token in erased}

        def rename(connection: Connection) -> None:
            for id, name in names.items():
                connection.execute(update(tokens).where(tokens.c.id == id).values(name=name, owner=ERASED))

        await self._records.write(rename)
        for token in erased:
            token.name, token.owner = names[token.id], ERASED
