"""Signs browsers in to the console.

A session is a cookie that stands for an admin token. A POST must also carry a CSRF token, which only the console's own
pages know.
"""

import hashlib
import hmac
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from swarmgate.admin import Admin
from swarmgate.auth.console_tickets import SESSION_LIFETIME, ConsoleTickets
from swarmgate.auth.tokens import OPERATOR, Token
from swarmgate.errors import SwarmgateError
from swarmgate.gateway import Gateway


@dataclass(frozen=True)
class ConsoleSession:
    admin: Admin
    secret: str

    @property
    def csrf(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf", hashlib.sha256).hexdigest()


def _cookie_name(request: Request) -> str:
    """Name the cookie after the port, because browsers share cookies between all ports of one host."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"swarmgate_{port}" if port.isascii() and port.isdigit() else "swarmgate"


class ConsoleSessions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._tickets = ConsoleTickets(gateway.installation.records, gateway.clock)

    def _token(self, id: str | None) -> Token | None:
        try:
            return None if id is None else OPERATOR if id == OPERATOR.id else self._gateway.tokens.find(id)
        except SwarmgateError:
            return None

    def _admin(self, token: Token | None) -> Admin | None:
        """Return the token's admin, or None if the token is no admin token, has ended or is halted."""
        gateway = self._gateway
        is_valid = token and token.scopes.admin and not token.invalid_reason(gateway.clock.now())
        if (
            token is None
            or not is_valid
            or (token is not OPERATOR and f"token:{token.id}" in gateway.installation.halts.in_force)
        ):
            return None
        return Admin(gateway, token)

    async def of(self, request: Request) -> ConsoleSession:
        """Return the request's session. Raise 401 if it has none, and 403 for a POST without the CSRF token."""
        secret = request.cookies.get(_cookie_name(request), "")
        if not secret or (admin := self._admin(self._token(await self._tickets.holder("session", secret)))) is None:
            raise HTTPException(401, "You are not signed in. For a link, run: swarmgate console")
        session = ConsoleSession(admin, secret)
        sent = request.headers.get("x-csrf-token", "").encode()
        if request.method == "POST" and not hmac.compare_digest(sent, session.csrf.encode()):
            raise HTTPException(403, "This request did not come from a page of the console. Reload the page.")
        return session

    async def begin(self, request: Request, credential: str, response: Response) -> None:
        """Start a session and set its cookie. `credential` is an admin token, or the code of a one-time link."""
        token = self._gateway.tokens.identify(credential) or self._token(await self._tickets.take("link", credential))
        if (admin := self._admin(token)) is None:
            raise HTTPException(401, "That is neither an admin token in force nor a link that is still unused.")
        await admin.record("console.sign_in")
        secret = await self._tickets.issue("session", admin.actor)
        secure = (self._gateway.config.public_url or "").startswith("https:")
        # With no path the browser takes this page's folder, whatever prefix a proxy has added.
        response.set_cookie(
            _cookie_name(request), secret, SESSION_LIFETIME, path=None, secure=secure, httponly=True, samesite="strict"
        )

    async def end(self, session: ConsoleSession) -> None:
        await self._tickets.take("session", session.secret)
