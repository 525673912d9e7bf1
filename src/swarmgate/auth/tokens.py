"""The gateway's own tokens, which are random, shown once, and stored only as hashes."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from sqlalchemy import Connection, func, insert, select, update

from swarmgate.auth.scopes import Scopes, ScopesEverywhere
from swarmgate.clock import Clock
from swarmgate.errors import SwarmgateError
from swarmgate.storage.records import Records, named_values
from swarmgate.storage.records.tables import settings, tokens

PREFIX = "sg_"
ERASED = "(erased)"  # This replaces the owner of a token whose names were erased.
# This begins a signed-in caller's name. Callers may choose their names, which must not pass for another token's.
SIGNED_IN = "oidc:"
PERSON_ID = "u_"  # This begins the id of a caller who signs in with the provider.


@dataclass(eq=False)
class Token:
    id: str
    name: str
    owner: str
    scopes: Scopes
    created: float = 0.0
    expires: float | None = None
    revoked: float | None = None

    client_id = ""  # A JWT names the OAuth client that it was issued to. This is not a field, so it is not stored.

    def invalid_reason(self, now: float) -> str | None:
        """Return why the token is no longer valid, "revoked" or "expired", or None if it is valid."""
        if self.revoked is not None:
            return "revoked"
        return "expired" if self.expires is not None and self.expired(now) else None

    def expired(self, now: float) -> bool:
        return self.expires is not None and now >= self.expires

    def identity(self) -> tuple[str, dict[str, object]]:
        """Return the caller's name and the claims of its JWT, for rules. Neither may reach a log or another agent."""
        return self.name, {}

    def owner_name(self) -> str:
        """Return the owner, for rules. It may be a person's name, so it may reach no log and no other agent."""
        return self.owner

    def person(self) -> dict[str, str] | None:
        """Return the `iss` and `sub` by which a signed-in caller's provider knows them."""
        return None


ANONYMOUS = Token("anonymous", "anonymous", "anonymous", Scopes())
OPERATOR = Token("cli", "cli", "cli", ScopesEverywhere(admin=True))  # This stands for whoever holds the master key.
BUILT_IN = (ANONYMOUS.id, OPERATOR.id)
_RULES_EDITION = "token_rules"  # This setting gets a new random value whenever a token's rules are replaced.
_EDITION = select(settings.c.value).where(settings.c.name == _RULES_EDITION)


def _digest(secret: str) -> str:
    # A secret of 256 random bits needs no slow hash.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    """The store of tokens. All of them are held in memory, so that identifying a caller does no I/O."""

    def __init__(self, records: Records, clock: Clock, cli_token: str) -> None:
        self._records = records
        self._clock = clock
        self._by_digest = {_digest(cli_token): OPERATOR}
        self._by_id: dict[str, Token] = {}
        self._counts = (0, 0, 0)  # These count the tokens that were stored, revoked and erased at the last full load.
        self._edition: str | None = None  # The rules had this edition before the last full load.
        self.unsaved: dict[str, float] = {}  # These revocations, by token id, are not yet known to be stored.
        self.on_revoke: Callable[[str], None] = lambda id: None
        self.on_enrol: Callable[[str], None] = lambda id: None
        self.on_new_rules: list[Callable[[str], None]] = []

    async def load(self, only: str | None = None) -> None:
        """Read all tokens, or only one.

        A known token is updated in place, since running calls and open streams hold it.
        """
        query = select(tokens).where(tokens.c.id == only) if only else select(tokens)
        edition, rows = await self._records.read(
            lambda connection: (connection.scalar(_EDITION), connection.execute(query).all())
        )
        for id, digest, name, owner, stored, created, expires, revoked in rows:
            scopes = Scopes.from_stored(stored)
            if digest.startswith(SIGNED_IN) and owner != ERASED:
                owner = name  # A signed-in caller is their own owner. A row that 0.1.0 stored names their provider.
            if token := self._by_id.get(id):
                has_new_rules = (token.scopes.deny, token.scopes.ask) != (scopes.deny, scopes.ask)
                token.name, token.owner, token.scopes = name, owner, scopes
                for subscriber in self.on_new_rules if has_new_rules else ():
                    subscriber(id)
            else:
                token = self._add(digest, Token(id, name, owner, scopes, created, expires, revoked))
            if revoked is not None:
                self.unsaved.pop(id, None)
            self._mark_revoked(token, revoked or self.unsaved.get(id))
        if not only:
            erased = sum(row.owner == ERASED for row in rows)
            self._counts = len(rows), sum(row.revoked is not None for row in rows), erased
            self._edition = edition

    async def sync(self) -> None:
        """Load the tokens again if one was added, revoked, erased or given new rules. None is ever deleted."""
        erased = func.count().filter(tokens.c.owner == ERASED)
        query = select(func.count(), func.count(tokens.c.revoked), erased, _EDITION.scalar_subquery()).select_from(
            tokens
        )
        found = await self._records.read(lambda connection: connection.execute(query).one())
        if tuple(found) != (*self._counts, self._edition):
            await self.load()

    def _add(self, digest: str, token: Token) -> Token:
        """Index a token and return it, or return the copy that a concurrent `load` added first."""
        self._by_digest[digest] = kept = self._by_id.setdefault(token.id, token)
        return kept

    def identify(self, secret: str) -> Token | None:
        return self._by_digest.get(_digest(secret))

    @property
    def count(self) -> int:
        return len(self._by_digest) - 1  # The operator's token is not stored.

    def signed_in(self, id: str) -> Token | None:
        return self._by_digest.get(SIGNED_IN + id)  # No secret has such a digest.

    async def enrol(self, caller: Token, scopes: Scopes) -> Token:
        """Store a signed-in caller, with the scopes of their latest JWT. Another replica may have met them first."""
        digest, row = SIGNED_IN + caller.id, asdict(caller)
        change = update(tokens).where(tokens.c.id == caller.id).values(scopes=asdict(scopes))

        def store(connection: Connection) -> None:
            if not connection.execute(change).rowcount:
                connection.execute(insert(tokens).values(**row, digest=digest))

        await self._records.write(store)
        await self.load(caller.id)
        self.on_enrol(caller.id)
        return self._by_id[caller.id]

    def all(self) -> list[Token]:
        issued = (token for token in self._by_digest.values() if token is not OPERATOR)
        return sorted(issued, key=lambda token: token.created)

    def find(self, name_or_id: str) -> Token:
        """Return the token with this id, or else the newest one with this name."""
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
        secret = PREFIX + secrets.token_urlsafe(32)
        token = Token("t_" + secrets.token_hex(6), name, owner, scopes, now, now + lifetime if lifetime else None)
        digest, ended = _digest(secret), list(self.unsaved)
        active = tokens.c.revoked.is_(None) & (tokens.c.expires.is_(None) | (tokens.c.expires > now))

        def store(connection: Connection) -> None:
            if connection.scalar(select(tokens.c.id).where(tokens.c.name == name, active, tokens.c.id.not_in(ended))):
                raise SwarmgateError(f"A token named {name!r} exists. Choose another name, or revoke that one first.")
            connection.execute(insert(tokens).values(**asdict(token), digest=digest))

        await self._records.write(store)
        return self._add(digest, token), secret

    async def replace_rules(self, token: Token, deny: tuple[str, ...], ask: tuple[str, ...]) -> None:
        scopes, edition = asdict(replace(token.scopes, deny=deny, ask=ask)), secrets.token_hex(8)

        def store(connection: Connection) -> None:
            connection.execute(update(tokens).where(tokens.c.id == token.id).values(scopes=scopes))
            named_values.put(connection, _RULES_EDITION, edition)

        await self._records.write(store)
        await self.load(token.id)

    def revoke(self, id: str, time: float) -> None:
        """Revoke a token at once in this process. `save` stores the revocation."""
        token = self._by_id.get(id)
        if token is None or token.revoked is None:
            self.unsaved[id] = time
        if token:
            self._mark_revoked(token, time)

    def _mark_revoked(self, token: Token, time: float | None) -> None:
        if token.revoked is None and time is not None:
            token.revoked = time
            self.on_revoke(token.id)

    async def save(self) -> None:
        def store(connection: Connection) -> None:
            for id, time in saving.items():
                unrevoked = update(tokens).where(tokens.c.id == id, tokens.c.revoked.is_(None))
                connection.execute(unrevoked.values(revoked=time))

        if saving := dict(self.unsaved):
            await self._records.write(store)
            for id in saving:
                self.unsaved.pop(id, None)

    async def forget_names(self, erased: list[Token]) -> None:
        """Erase the tokens' names and owners. Each token is then named by its id, and works as before."""
        names = {token.id: SIGNED_IN * token.name.startswith(SIGNED_IN) + token.id for token in erased}

        def rename(connection: Connection) -> None:
            for id, name in names.items():
                connection.execute(update(tokens).where(tokens.c.id == id).values(name=name, owner=ERASED))

        await self._records.write(rename)
        for token in erased:
            token.name, token.owner = names[token.id], ERASED
