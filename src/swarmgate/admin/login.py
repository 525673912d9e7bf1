"""Logging a connector in, and listing and ending people's logins.

The command line, where the browser is, carries an encrypted ticket between the two steps of a login.
"""

from base64 import b64decode, b64encode
from dataclasses import asdict

import msgspec

from swarmgate.admin.context import Admin
from swarmgate.auth.oauth import login
from swarmgate.auth.oauth.provider import ProviderError
from swarmgate.auth.oauth.source import TokenSource, entry_name
from swarmgate.auth.tokens import OPERATOR, SIGNED_IN
from swarmgate.auth.vault import decrypt, encrypt
from swarmgate.config.connectors import UrlConfig
from swarmgate.config.signin import OAuth
from swarmgate.connectors.base import ConnectorError
from swarmgate.connectors.mcp.endpoint import Endpoint
from swarmgate.errors import SwarmgateError
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.secrets import apply_secret


def _source(admin: Admin, name: str, use_defaults: bool) -> TokenSource:
    connector = admin.backend(name).connector
    try:
        if use_defaults and isinstance(config := connector.config, UrlConfig) and not config.oauth:
            source = Endpoint(name, config.model_copy(update={"oauth": OAuth()}), admin.gateway.context).oauth
        else:
            source = connector.token_source()
    except ConnectorError as error:
        raise SwarmgateError(f"The connector {name} {error}.") from None
    if source is None:
        if "oauth" not in type(connector.config).model_fields:
            raise SwarmgateError(f"The connector {name} cannot log in: only one with url, a2a or openapi can.")
        raise SwarmgateError(f"The connector {name} has no oauth setting. If the file has one, run: swarmgate reload")
    if source.config.grant != "login":
        raise SwarmgateError(f"The connector {name} uses client credentials, and needs no login.")
    return source


def _person(admin: Admin, name: str | None) -> str:
    if name is None:
        return OPERATOR.id
    token = admin.gateway.tokens.find(name)
    if token.name.startswith(SIGNED_IN):  # Otherwise their calls could run under the admin's account.
        raise SwarmgateError(f"{token.name} is a signed-in caller, who logs in for themselves in the console.")
    if reason := token.invalid_reason(admin.gateway.clock.now()):
        raise SwarmgateError(f"The token {token.name} is {reason}.")
    return token.id


def _key(admin: Admin) -> bytes:
    return admin.gateway.installation.master.derive("login")


def _failed(admin: Admin, connector: str, error: ProviderError) -> SwarmgateError:
    return SwarmgateError(admin.gateway.maskers.scrub(f"Cannot log in to {connector}: {error}"))


@operation("login/begin", role="admin")
async def begin_login(
    admin: Admin, connector: str, redirect_uri: str, use_defaults: bool = False, token: str | None = None
) -> Json:
    """The `url` to open in a browser, its `state`, and a `ticket` for `login/finish`.

    With `use_defaults`, an MCP server without `oauth` is logged in to as if it had `oauth: login`. With
    `per: person`, the login is for `token`, which is a name or an id, or else for the command line itself.
    """
    source = _source(admin, connector, use_defaults)
    if source.config.per == "person":
        source = source.of_person(_person(admin, token))
    elif token:
        raise SwarmgateError(f"Everyone shares the login of {connector}. For one each, give its oauth `per: person`.")
    try:
        url, begun = await login.begin(source, redirect_uri, admin.gateway.config.public_url)
    except ProviderError as error:
        raise _failed(admin, connector, error) from None
    ticket = b64encode(encrypt(_key(admin), msgspec.json.encode(begun), connector)).decode()
    return {"url": url, "state": begun.state, "ticket": ticket, "wait": admin.gateway.limits.login_wait}


@operation("login/finish", role="admin")
async def finish_login(admin: Admin, connector: str, ticket: str, answer: dict[str, str]) -> Json:
    """`answer` is the query that the browser came back with. Says whether the login `renews`, and when it `expires`."""
    source = _source(admin, connector, use_defaults=True)  # The ticket is bound to the settings that it was made for.
    try:
        begun = msgspec.json.decode(decrypt(_key(admin), b64decode(ticket), connector), type=login.PendingLogin)
    except (SwarmgateError, ValueError):
        raise SwarmgateError(f"The ticket is not one that login/begin gave for {connector}.") from None
    try:
        if begun.token_id:
            own = await admin.gateway.logins.finish(begun, answer)
            await admin.record("connector.login", subject=connector, person=begun.token_id)
            return {"connector": connector, "renews": own.renews, "expires": own.expires}
        new = await login.finish(source, begun, answer)
    except ProviderError as error:
        raise _failed(admin, connector, error) from None
    apply_secret(admin.gateway.catalogue, entry_name(connector))
    await admin.spread("secrets", entry_name(connector))
    await admin.record("connector.login", subject=connector)
    return {"connector": connector, "renews": bool(new.refresh_token), "expires": new.expires}


def login_rows(admin: Admin, token_id: str | None = None) -> list[Json]:
    """Return one person's logins, or everyone's, each with the person's name."""
    names = admin.token_names()
    rows = [
        asdict(each) | {"name": names.get(each.token_id, each.token_id)} for each in admin.gateway.logins.all(token_id)
    ]
    return sorted(rows, key=lambda row: (row["name"].casefold(), row["connector"]))


@operation("reports/logins", role="viewer")
async def logins(admin: Admin) -> Json:
    """The `connectors` to which each person logs in, and everyone's `logins` to them."""
    gateway = admin.gateway
    return {"now": gateway.clock.now(), "connectors": gateway.logins.connectors(), "logins": login_rows(admin)}


@operation("logins/end", role="admin")
async def end_login(admin: Admin, connector: str, token: str) -> Json:
    """End the login of a `token`, which is a name or an id. Its owner can log in again."""
    token_id = token if token == OPERATOR.id else admin.gateway.tokens.find(token).id
    if not await log_out(admin, connector, token_id):
        raise SwarmgateError(f"{token} has no login to {connector!r}.")
    return {"connector": connector, "token": token_id}


async def log_out(admin: Admin, connector: str, token_id: str) -> bool:
    """End a login and record who ended it. Return whether there was one."""
    if existed := await admin.gateway.logins.end(connector, token_id):
        await admin.record("connector.logout", subject=connector, person=token_id)
    return existed
