"""Turns a JWT into a `Token`, whose id stays the same for one issuer and subject."""

import asyncio
import hashlib
import hmac
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field

from joserfc.jwk import KeySet
from yarl import URL

from swarmgate.auth.oauth.provider import Provider
from swarmgate.auth.oidc import BadToken, ExpiredToken, UnknownKey
from swarmgate.auth.oidc.claims import Claims, client_id_in, identity_in, scopes_for, values_of, verified
from swarmgate.auth.oidc.keys import ProviderKeys
from swarmgate.auth.scopes import Scopes
from swarmgate.auth.tokens import PERSON_ID, SIGNED_IN, Token, Tokens
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.signin import Oidc
from swarmgate.egress import Egress
from swarmgate.errors import SwarmgateError

_LONGEST_NAME = 120


@dataclass(eq=False)
class _SignedIn(Token):
    """The token for one JWT. Its name and owner are its id, so that a person's name reaches no log or agent."""

    caller: Token = field(kw_only=True, repr=False)  # This is the stored token, which can be revoked.
    claims: Claims = field(kw_only=True, repr=False)
    subject: str = field(kw_only=True, repr=False)  # This is the value of `auth.oidc.subject_claim`.

    def __post_init__(self) -> None:
        self.client_id = client_id_in(self.claims)

    def owner_name(self) -> str:
        return self.caller.owner

    def person(self) -> dict[str, str]:
        return {"iss": self.claims["iss"], "sub": self.subject}

    def identity(self) -> tuple[str, dict[str, object]]:
        return self.caller.name, dict(self.claims)

    def invalid_reason(self, now: float) -> str | None:
        """Ignore the JWT's expiry. It may last only minutes, and a call that arrived in time may finish after that."""
        return self.caller.invalid_reason(now)


class Callers:
    def __init__(
        self,
        config: Oidc,
        tokens: Tokens,
        id_key: bytes,
        record: Callable[..., Awaitable[None]],
        egress: Egress,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self._config, self._tokens, self._id_key, self._record = config, tokens, id_key, record
        self._clock, self._limits = clock, limits
        provider = Provider(egress, clock, limits, config.egress, "auth.oidc", (URL(config.issuer),))
        self._keys = ProviderKeys(provider, config.issuer)
        self._enrolling = asyncio.Lock()
        self.checked: OrderedDict[bytes, tuple[KeySet, Token]] = OrderedDict()  # The least recently used comes first.

    async def identify(self, text: str) -> Token:
        """Return the token for a JWT.

        Raises `BadToken` or `NotGranted` to reject it, and `SwarmgateError` if the gateway cannot check or record it.
        """
        keys, digest = await self._keys.current(), hashlib.sha256(text.encode()).digest()
        signed_by, token = self.checked.pop(digest, (None, None))
        if token is None or signed_by is not keys:  # A key may have been withdrawn.
            try:
                claims = self._verified(text, keys)
            except UnknownKey:
                claims = self._verified(text, keys := await self._keys.latest())
            token = await self._token(claims)
        now = self._clock.now()
        if reason := token.invalid_reason(now) or (token.expired(now) and "expired"):
            raise (ExpiredToken if token.expired(now) else BadToken)(f"is {reason}")
        self.checked[digest] = (keys, token)
        self._forget_old(now)
        return token

    def _forget_old(self, now: float) -> None:
        """Clients get a new JWT every few minutes, so the expired ones would otherwise fill the whole limit."""
        checked = self.checked
        while len(checked) > self._limits.checked_jwts or next(iter(checked.values()))[1].expired(now):
            checked.popitem(last=False)

    def _verified(self, text: str, keys: KeySet) -> Claims:
        return verified(text, keys, self._config, self._clock.now(), self._limits.clock_skew)

    async def _token(self, claims: Claims) -> Token:
        scopes = scopes_for(claims, self._config)
        # The hash is keyed, since a subject is often an address, which a reader of the record could otherwise guess.
        who = json.dumps(identity := identity_in(claims, self._config)).encode()
        caller = await self._enrolled(PERSON_ID + hmac.digest(self._id_key, who, "sha256").hex()[:24], claims, scopes)
        expires = claims["exp"] + self._limits.clock_skew
        return _SignedIn(
            caller.id,
            caller.id,
            caller.id,
            scopes,
            caller.created,
            expires,
            caller=caller,
            claims=claims,
            subject=identity[-1],
        )

    def _name(self, claims: Claims) -> str:
        named = (each for each in values_of(claims, self._config.name_claim) if each and isinstance(each, str))
        return SIGNED_IN + "".join(filter(str.isprintable, next(named, claims["sub"])[:_LONGEST_NAME]))

    async def _enrolled(self, id: str, claims: Claims, scopes: Scopes) -> Token:
        async with self._enrolling:
            known = self._tokens.signed_in(id)
            if known and (known.scopes == scopes or known.revoked):
                return known
            if not known and self._tokens.count >= self._limits.signed_in_callers:
                raise SwarmgateError("the gateway knows as many callers as it may (limits.signed_in_callers)")
            name = self._name(claims)
            caller = known or Token(id, name, name, scopes, self._clock.now())
            await self._record("token.sign_in", caller, subject=id, scopes=asdict(scopes))
            # A cancellation here could leave the row stored without its token in memory.
            return await asyncio.shield(self._tokens.enrol(caller, scopes))
