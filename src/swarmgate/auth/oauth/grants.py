"""A client, its tokens, and the request that gets them (RFC 6749, section 3.2)."""

import re
from base64 import b64encode
from urllib.parse import quote

import msgspec

from swarmgate.auth.oauth.discovery import DiscoveredProvider
from swarmgate.auth.oauth.provider import Provider, ProviderError, parsed, quoted
from swarmgate.egress import Reply

BASIC, POST = "client_secret_basic", "client_secret_post"
_FITS_A_HEADER = re.compile(r"[\x21-\x7e]{1,16384}")
_EARLY = 60.0  # seconds before its end at which a token is renewed, or half of its life if that is less


class OAuthClient(msgspec.Struct, frozen=True):
    id: str
    token_url: str
    resource: str | None
    method: str  # how a secret is sent, if there is one
    secret: str | None = None  # only one that came from registering; a configured one is read when it is sent

    @classmethod
    def configured(cls, client_id: str, found: DiscoveredProvider) -> "OAuthClient":
        methods = found.metadata.token_endpoint_auth_methods_supported or [BASIC]
        return cls(client_id, found.token_url, found.resource, BASIC if BASIC in methods else POST)


class OAuthTokens(msgspec.Struct, frozen=True):
    """It is stored as JSON, so a new field needs a default."""

    bound_to: str  # a digest of the settings that it was got for
    client: OAuthClient
    access_token: str
    refresh_token: str | None
    renew_at: float | None
    expires: float | None


class _Issued(msgspec.Struct):
    access_token: str
    token_type: str = "bearer"
    expires_in: float | None = None
    refresh_token: str | None = None


class _Error(msgspec.Struct):
    error: str | None = None
    error_description: str | None = None


class GrantEnded(ProviderError):
    """The provider no longer honours the code, the refresh token or the client."""


def check_reply(reply: Reply, what: str) -> None:
    """Raise the provider's error, which some send with HTTP 200."""
    try:
        said = parsed(reply, _Error)
    except ProviderError:
        said = _Error()
    if said.error:
        why = f" ({quoted(said.error_description)})" if said.error_description else ""
        kind = GrantEnded if said.error in ("invalid_grant", "invalid_client") else ProviderError
        raise kind(f"{reply.url.origin()} refused {what} with {quoted(said.error)}{why}")
    if reply.status not in (200, 201):
        raise ProviderError(f"{reply.url.origin()} answered {what} with HTTP {reply.status}")


async def request_pass(
    provider: Provider, bound_to: str, client: OAuthClient, secret: str | None, grant_type: str, **fields: str | None
) -> OAuthTokens:
    from oauthlib.oauth2.rfc6749.parameters import prepare_token_request

    headers = {"content-type": "application/x-www-form-urlencoded"}
    if secret and client.method == BASIC:
        pair = f"{quote(client.id, safe='')}:{quote(secret, safe='')}"
        headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    else:
        fields |= {"client_id": client.id, "client_secret": secret}
    body = prepare_token_request(grant_type, "", True, resource=client.resource, **fields)
    asked = provider.clock.now()
    reply = await provider.post(client.token_url, headers, body.encode())
    check_reply(reply, "the request for a token")
    issued = parsed(reply, _Issued)
    if issued.token_type.lower() != "bearer" or not _FITS_A_HEADER.fullmatch(issued.access_token):
        raise ProviderError(f"{reply.url.origin()} issued something other than a bearer token")
    life = issued.expires_in if issued.expires_in and issued.expires_in > 0 else None
    return OAuthTokens(
        bound_to,
        client,
        issued.access_token,
        issued.refresh_token or fields.get("refresh_token"),  # one that is not rotated stays good
        renew_at=life and asked + life - min(_EARLY, life / 2),
        expires=life and asked + life,
    )
