"""The steps that all HTTP handlers share: reading headers and body, identifying the caller, and sending JSON."""

import logging
from codecs import BOM_UTF8
from collections.abc import Mapping
from math import ceil
from typing import TYPE_CHECKING

from starlette.types import Receive, Scope, Send

from swarmgate.auth.failures import too_many
from swarmgate.auth.oauth.provider import ProviderError
from swarmgate.auth.oidc import BadToken, ExpiredToken, NotGranted
from swarmgate.auth.tokens import ANONYMOUS, Token
from swarmgate.auth.workspaces import WorkspaceToken
from swarmgate.config.units import show_size
from swarmgate.connectors.base import Agent
from swarmgate.errors import SwarmgateError
from swarmgate.gateway import Gateway
from swarmgate.protocol import eras
from swarmgate.protocol.headers import decode_value
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError, encode
from swarmgate.server.signin import challenge

if TYPE_CHECKING:
    from swarmgate.auth.oidc.callers import Callers

log = logging.getLogger(__name__)

Headers = dict[str, str]

_JSON = "application/json"
_AGENT_HEADER = "swarmgate-agent"
_MAX_LABEL = 128


class HttpError(Exception):
    """Refuses a request with an HTTP status. The message is shown to the client."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})


class WrongCredential(HttpError):
    """Refuses a credential that was never valid. Whoever answers it passes it through `rate_limited`."""


def rate_limited(gateway: Gateway, scope: Scope, error: HttpError) -> HttpError:
    """Count an error that is a failed sign-in, and return the error to answer with."""
    if isinstance(error, WrongCredential) and (wait := gateway.failed_sign_ins.count(scope.get("client"))):
        return HttpError(429, too_many(wait), error.headers | {"retry-after": str(wait)})
    return error


class ClientDisconnected(Exception):
    """The client closed its connection before its request had arrived."""


class _HeaderNames(dict[bytes, str]):
    """Header names in lower case. Clients repeat a few, so the first ones that are met are remembered."""

    def __missing__(self, sent: bytes) -> str:
        name = sent.decode("latin-1").lower()
        if len(self) < 256 and len(name) < 64:
            self[sent] = name
        return name


_names = _HeaderNames()


def headers_of(scope: Scope) -> Headers:
    """Return a request's headers by lower-case name.

    A repeated header is joined, as RFC 9110 says, and so matches nothing that expects one value.
    """
    fields = [*scope["headers"]]
    headers = {_names[name]: value.decode("latin-1") for name, value in fields}
    if len(headers) != len(fields):
        repeated: dict[str, list[str]] = {}
        for name, value in fields:
            repeated.setdefault(_names[name], []).append(value.decode("latin-1"))
        return {name: ", ".join(values) for name, values in repeated.items()}
    return headers


async def authenticate(gateway: Gateway, headers: Headers) -> Token:
    """Return the caller's token, from a gateway secret or an OIDC access token. Raises `HttpError`."""
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if not scheme and gateway.config.auth.anonymous:
        return ANONYMOUS
    if scheme.lower() != "bearer":
        message = "Send a token as 'Authorization: Bearer TOKEN'. To make one: swarmgate token create NAME"
        raise HttpError(401, message, challenge(gateway.config, headers))
    if gateway.reloader.callers and secret.count(".") == 2:
        return await _identify_by_oidc(gateway, gateway.reloader.callers, headers, secret.strip())
    token = gateway.tokens.identify(secret.strip())
    reason = token.invalid_reason(gateway.clock.now()) if token else "not known to this gateway"
    if token is None or reason:
        message = f"The token is {reason}. Ask for a new one."
        refusal = HttpError if token else WrongCredential
        raise refusal(401, message, challenge(gateway.config, headers, "invalid_token"))
    return token


async def _identify_by_oidc(gateway: Gateway, callers: "Callers", headers: Headers, jwt: str) -> Token:
    try:
        return await callers.identify(jwt)
    except BadToken as fault:
        # A client renews its token only on a 401, so other people's failures must not turn that into a 429.
        refusal = HttpError if isinstance(fault, ExpiredToken) else WrongCredential
        raise refusal(401, f"The token {fault}.", challenge(gateway.config, headers, "invalid_token")) from None
    except NotGranted as reason:
        message = f"You are signed in, but {reason}."
        raise HttpError(403, message, challenge(gateway.config, headers, "insufficient_scope")) from None
    except SwarmgateError as error:  # A 401 would make the client throw away a token that may be good.
        if not isinstance(error, ProviderError):  # A ProviderError was logged when the provider was asked.
            log.warning("A caller cannot sign in: %s", error)
        message = "The gateway cannot check a sign-in now, and its log says why. Try again later."
        raise HttpError(503, message, {"retry-after": str(ceil(gateway.limits.provider_retry))}) from None


def agent_of(token: Token, headers: Headers, meta: Json, default_label: str = "") -> Agent:
    """Return the calling agent. Its label comes from the Swarmgate-Agent header, else from `_meta`."""
    label = (_AGENT_HEADER in headers and decode_value(headers[_AGENT_HEADER])) or meta.get(eras.AGENT)
    if not label:
        label = default_label
    elif not isinstance(label, str) or len(label) > _MAX_LABEL or not label.isprintable():
        raise RpcError(INVALID_PARAMS, f"An agent's label is at most {_MAX_LABEL} printable characters.")
    return Agent(token.id, label, token.workspace) if type(token) is WorkspaceToken else Agent(token.id, label)


async def read_body(receive: Receive, headers: Headers, limit: int) -> bytes:
    """Return a JSON request's body, without a byte-order mark. Raises `HttpError` or `ClientDisconnected`."""
    content_type = headers.get("content-type", "")
    if content_type != _JSON and content_type.partition(";")[0].strip().lower() != _JSON:
        raise HttpError(415, "Send the body as 'Content-Type: application/json'.")
    if int(headers.get("content-length", "").lstrip("0") or 0) <= limit:
        chunks, size = [], 0
        while True:
            event = await receive()
            if event["type"] == "http.disconnect":
                raise ClientDisconnected
            chunks.append(chunk := event.get("body", b""))
            if (size := size + len(chunk)) > limit:
                break
            if not event.get("more_body"):
                return b"".join(chunks).removeprefix(BOM_UTF8)
    raise HttpError(413, f"The request is larger than {show_size(limit)} (limits.request_size).")


async def send_json(send: Send, status: int, body: object, headers: Mapping[str, str] | None = None) -> None:
    """Send a whole response. If `body` is None, the response is empty."""
    if body is None:
        data, fields = b"", [(b"content-length", b"0")]
    else:
        data = encode(body)
        fields = [(b"content-length", b"%d" % len(data)), (b"content-type", b"application/json")]
    if headers:
        fields += [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": data})
