"""What any signed-in person may do, with or without a role: see their logins and calls, connect and disconnect.

These are not admin operations. None takes a person as an argument, so each acts only for whoever is signed in.

Nobody may be tricked into logging in for another. So a login begins only in a session of its own person, and ends only
in that same session, whoever else is given the link or the provider's URL.
"""

import asyncio
import hmac

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from swarmgate.admin.login import log_out, login_rows
from swarmgate.admin.reports.reading import read_report
from swarmgate.auth.console_tickets import ConsoleTickets, Holder
from swarmgate.auth.login_links import browser_url, read_link
from swarmgate.auth.oauth.login import PendingLogin
from swarmgate.auth.oauth.provider import ProviderError
from swarmgate.auth.oauth.registration import CALLBACK_PATH
from swarmgate.console.formats import link
from swarmgate.console.forms import json_body
from swarmgate.console.pages import ACCOUNT, ACCOUNT_PATH, onward, render
from swarmgate.console.sessions import ConsoleSession, ConsoleSessions, session_secret
from swarmgate.errors import SwarmgateError
from swarmgate.gateway import Gateway
from swarmgate.reports.calls import CallFilter, matching

_RECENT_CALLS = 50
_BODY_SIZE = 4096
_AGAIN = "To log in, press Connect on your own page."


class _BegunLogin(msgspec.Struct):
    pending: PendingLogin
    session: str  # This is a keyed hash of the cookie of the session that began it.


class Account:
    def __init__(self, gateway: Gateway, sessions: ConsoleSessions) -> None:
        self._gateway, self._sessions = gateway, sessions
        self._tickets = ConsoleTickets(gateway.installation.records, gateway.clock)

    def _hashed(self, text: str) -> str:
        """The provider and the address bar both see a login's state, so it is not itself the secret of a ticket."""
        return hmac.digest(self._gateway.installation.master.derive("login-state"), text.encode(), "sha256").hex()

    def _offered(self, session: ConsoleSession) -> list[str]:
        """Return the connectors that the person logs in to, without those that their grants do not reach."""
        return list(self._gateway.catalogue.personal(session.admin.actor.scopes))

    async def page(self, request: Request) -> Response:
        session = await self._sessions.person(request)
        admin, query = session.admin, dict(request.query_params)
        own = CallFilter({"token": [admin.actor.id]}, None, False, None, "", None, None)
        report = await read_report(admin, "30d", lambda rollups: {"calls": matching(rollups, own, _RECENT_CALLS, None)})
        logins = {row["connector"]: row for row in login_rows(admin, admin.actor.id)}
        report["logins"] = [(name, logins.get(name)) for name in sorted({*self._offered(session), *logins})]
        values = {"r": report, "page": ACCOUNT, "path": ACCOUNT_PATH, "query": query, "session": session}
        return HTMLResponse(await asyncio.to_thread(render, ACCOUNT.report, **values, may=admin.may))

    async def _begin(self, session: ConsoleSession, connector: str) -> str:
        """Return the provider's URL."""
        person, callback = session.admin.actor.id, browser_url(self._gateway.config) + CALLBACK_PATH
        try:
            url, pending = await self._gateway.logins.begin(connector, person, callback)
        except ProviderError as error:
            raise SwarmgateError(f"Cannot log in to {connector}: {error}") from None
        begun = msgspec.json.encode(_BegunLogin(pending, self._hashed(session.secret))).decode()
        await self._tickets.keep("login", self._hashed(pending.state), Holder(person, begun), pending.ends)
        return url

    async def _named_connector(self, request: Request) -> tuple[ConsoleSession, str]:
        await self._sessions.person(request)
        body = await json_body(request, _BODY_SIZE, self._gateway.limits)
        # The session may have ended while the body was arriving.
        return await self._sessions.person(request), str(body.get("connector"))

    async def connect(self, request: Request) -> Response:
        """Answer with the provider's URL and not a redirect, which the content security policy forbids to a form."""
        session, connector = await self._named_connector(request)
        if connector not in self._offered(session):
            raise HTTPException(404, "You have no such connector to log in to.")
        return JSONResponse({"result": {"url": await self._begin(session, connector)}, "warnings": []})

    async def disconnect(self, request: Request) -> Response:
        session, connector = await self._named_connector(request)
        admin = session.admin
        if any(each.connector == connector for each in self._gateway.logins.all(admin.actor.id)):
            await log_out(admin, connector, admin.actor.id)
        return JSONResponse({"result": {}, "warnings": []})

    async def open_link(self, request: Request) -> Response:
        """Begin the login that a link was made for. Opened by anyone else, the link does nothing and is not spent."""
        code, gateway = request.query_params.get("link", ""), self._gateway
        if not session_secret(request) and request.headers.get("sec-fetch-site") == "cross-site":
            return onward(link("connect", link=code))
        if not self._sessions.admits_people and not session_secret(request):
            raise HTTPException(404, "This link needs you to sign in. Ask an admin to set auth.oidc.console.")
        session = await self._sessions.person(request)
        found = read_link(gateway.installation.master.derive, code, session.admin.actor.id)
        if found is None:
            raise HTTPException(
                403,
                f"You are signed in as {session.name}, and this link was made for someone else or is incomplete. "
                f"Do not log in through a link that another person sent you. {_AGAIN} If your own agent gave you "
                "this link, your provider may give you another subject in each application. Ask an admin to set "
                "auth.oidc.subject_claim.",
            )
        if gateway.clock.now() >= found.expires:
            raise HTTPException(410, f"This link has expired. {_AGAIN}")
        if not await self._tickets.spend(found.code, found.expires):
            raise HTTPException(410, f"This link has already been used. {_AGAIN}")
        return RedirectResponse(await self._begin(session, found.connector), 303)

    async def callback(self, request: Request) -> Response:
        """The browser comes from the provider's site, so it brings its session only to the page after this one."""
        return onward(f"../{link('connected', dict(request.query_params))}", root="../")

    async def finish(self, request: Request) -> Response:
        """End a login. One that arrives in the wrong browser is used up too, so its code is of no use to anybody."""
        ticket = await self._tickets.take("login", self._hashed(request.query_params.get("state", "")))
        if ticket is None or ticket.private is None:
            raise HTTPException(410, f"This login took too long, or it is already over. {_AGAIN}")
        begun = msgspec.json.decode(ticket.private, type=_BegunLogin)
        connector, secret = begun.pending.connector, session_secret(request)
        person = await self._sessions.still_open(secret) if self._hashed(secret) == begun.session else None
        if person is None:
            raise HTTPException(
                403,
                f"Nobody was logged in to {connector}, because this login was begun in another browser, or in a "
                f"session that has ended. Do not log in through a link that another person sent you. {_AGAIN}",
            )
        try:
            await self._gateway.logins.finish(begun.pending, request.query_params)
        except ProviderError as error:
            raise SwarmgateError(f"Cannot log in to {connector}: {error}") from None
        await self._gateway.record("connector.login", person, subject=connector)
        return RedirectResponse(link(ACCOUNT_PATH, connected=connector), 303)
