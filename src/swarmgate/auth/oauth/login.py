"""The two steps of a login, by the authorization code grant with PKCE (RFC 7636)."""

import secrets
from collections.abc import Mapping

import msgspec

from swarmgate.auth.oauth.discovery import DiscoveredProvider
from swarmgate.auth.oauth.grants import BASIC, OAuthClient, OAuthTokens, check_reply
from swarmgate.auth.oauth.provider import ProviderError, parsed, quoted
from swarmgate.auth.oauth.source import TokenSource

_OFFLINE = "offline_access"  # OpenID providers give a refresh token only for this scope.


class PendingLogin(msgspec.Struct):
    """What `finish` needs to know from `begin`."""

    bound_to: str
    client: OAuthClient
    redirect_uri: str
    state: str
    verifier: str
    issuer: str
    promises_issuer: bool
    ends: float


class _Registered(msgspec.Struct):
    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


async def _register(source: TokenSource, found: DiscoveredProvider, redirect_uri: str) -> OAuthClient:
    """Register a client dynamically (RFC 7591)."""
    if not (url := found.metadata.registration_endpoint):
        raise ProviderError(
            f"its provider registers no clients by itself; register one there with the redirect URI {redirect_uri}, "
            f"set {source.provider.setting}.client_id, and give that URI's port with --port"
        )
    wanted = {
        "client_name": "Swarmgate",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }
    reply = await source.provider.post(url, {"content-type": "application/json"}, msgspec.json.encode(wanted))
    check_reply(reply, "the registration of a client")
    given = parsed(reply, _Registered)
    method = given.token_endpoint_auth_method or BASIC
    secret = None if method == "none" else given.client_secret
    return OAuthClient(given.client_id, found.token_url, found.resource, method, secret)


async def begin(source: TokenSource, redirect_uri: str) -> tuple[str, PendingLogin]:
    """Return the address for the person's browser, and the state that `finish` will need."""
    from oauthlib.oauth2 import WebApplicationClient

    provider, client_id, found = source.provider, source.config.client_id, await source.discover()
    metadata = found.metadata
    if not metadata.authorization_endpoint or "S256" not in (metadata.code_challenge_methods_supported or ()):
        raise ProviderError(f"its provider {quoted(metadata.issuer)} does not offer a login with PKCE (S256)")
    page = provider.secure(metadata.authorization_endpoint)
    client = OAuthClient.configured(client_id, found) if client_id else await _register(source, found, redirect_uri)
    pkce = WebApplicationClient(client.id)
    verifier, state = pkce.create_code_verifier(64), secrets.token_urlsafe(24)
    offline = [_OFFLINE] if found.scopes and _OFFLINE in (metadata.scopes_supported or ()) else []
    asked = {
        "response_type": "code",
        "client_id": client.id,
        "redirect_uri": redirect_uri,
        "state": state,
        "code_challenge": pkce.create_code_challenge(verifier, "S256"),
        "code_challenge_method": "S256",
        "scope": " ".join(dict.fromkeys([*found.scopes, *offline])),
        "resource": client.resource,
    }
    promises = bool(metadata.authorization_response_iss_parameter_supported)
    ends = provider.clock.now() + provider.limits.login_wait
    pending = PendingLogin(source.bound_to, client, redirect_uri, state, verifier, metadata.issuer, promises, ends)
    return str(page.update_query({name: value for name, value in asked.items() if value})), pending


async def finish(source: TokenSource, pending: PendingLogin, answer: Mapping[str, str]) -> OAuthTokens:
    """Exchange the code for tokens, and store them. `answer` is the query with which the browser came back."""
    if pending.bound_to != source.bound_to or answer.get("state") != pending.state:
        raise ProviderError("the answer belongs to another login")
    if source.provider.clock.now() > pending.ends:
        raise ProviderError("it took too long (limits.login_wait)")
    # RFC 9207: a code from one provider must not be handed to another.
    if pending.issuer and answer.get("iss", None if pending.promises_issuer else pending.issuer) != pending.issuer:
        raise ProviderError(f"the answer does not name the issuer that was asked, {quoted(pending.issuer)}")
    if "error" in answer or not answer.get("code"):
        said = [quoted(answer[name]) for name in ("error", "error_description") if name in answer]
        raise ProviderError(f"the provider answered {': '.join(said) or 'without a code'}")
    fields = {"code": answer["code"], "redirect_uri": pending.redirect_uri, "code_verifier": pending.verifier}
    new = await source.request(pending.client, "authorization_code", **fields)
    await source.save(new)
    return new
