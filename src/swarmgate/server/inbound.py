"""What every request goes through before any door: whose it is, and how large."""

import logging
from codecs import BOM_UTF8
from collections.abc import Awaitable, Mapping
from itertools import chain
from math import ceil
from typing import TYPE_CHECKING

from starlette.types import Receive, Scope, Send

from swarmgate.app import Gateway
from swarmgate.auth.oauth.provider import ProviderError
from swarmgate.auth.oidc.errors import BadToken, NotGranted
from swarmgate.auth.tokens import ANONYMOUS, Token
from swarmgate.config.units import show_size
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import encode
from swarmgate.server.signin import challenge

if TYPE_CHECKING:
    from swarmgate.auth.oidc.callers import Callers

log = logging.getLogger(__name__)

Headers = dict[str, str]


class HttpError(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})


class ClientLeft(Exception):
    pass


def headers_of(scope: Scope) -> Headers:
    """A repeated header is joined, as RFC 9110 says, and so matches nothing that expects one value."""
    fields = b"\0".join(chain.from_iterable(scope["headers"])).decode("latin-1").split("\0")  # HTTP has no NUL
    names, values = fields[:-1:2], fields[1::2]
    if len(headers := dict(zip(names, values, strict=True))) < len(names):
        headers = {}
        for name, value in zip(names, values, strict=True):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


async def authenticate(gateway: Gateway, headers: Headers) -> Token:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if not scheme and gateway.config.auth.anonymous:
        return ANONYMOUS
    if scheme.lower() != "bearer":
        message = "Send a token as 'Authorization: Bearer TOKEN'. To make one: swarmgate token create NAME"
        raise HttpError(401, message, challenge(gateway.config, headers))
    if gateway.callers and secret.count(".") == 2:
        return await _signed_in(gateway, gateway.callers, headers, secret.strip())
    token = gateway.tokens.identify(secret.strip())
    fault = token.fault(gateway.clock.now()) if token else "not known to this gateway"
    if token is None or fault:
        message = f"The token is {fault}. Ask for a new one."
        raise HttpError(401, message, challenge(gateway.config, headers, "invalid_token"))
    return token


async def _signed_in(gateway: Gateway, callers: "Callers", headers: Headers, jwt: str) -> Token:
    try:
        return await callers.identify(jwt)
    except BadToken as fault:
        raise HttpError(401, f"The token {fault}.", challenge(gateway.config, headers, "invalid_token")) from None
    except NotGranted:
        message = "You are signed in, but your claims match none of auth.oidc.grants."
        raise HttpError(403, message, challenge(gateway.config, headers, "insufficient_scope")) from None
    except SwarmgateError as error:  # not 401, at which a client would throw away a token that may be good
        if not isinstance(error, ProviderError):  # that one was logged when the provider was asked
            log.warning("A caller cannot sign in: %s", error)
        message = "The gateway cannot check a sign-in now, and its log says why. Try again later."
        raise HttpError(503, message, {"retry-after": str(ceil(gateway.limits.provider_retry))}) from None


async def read_body(receive: Receive, headers: Headers, limit: int) -> bytes:
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "Send the body as 'Content-Type: application/json'.")
    if "upgrade" in headers and "upgrade" in headers.get("connection", "").lower():  # the parser skips such a body
        message = "The gateway speaks HTTP/1.1 only. Set the client to that version, so that it asks for no Upgrade."
        raise HttpError(400, message, {"connection": "close"})
    chunks, size = [], 0
    declared = int(headers.get("content-length", "").lstrip("0") or 0)
    while max(size, declared) <= limit:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise ClientLeft
        chunks.append(event["body"])
        size += len(event["body"])
        if not event.get("more_body") and size <= limit:
            return b"".join(chunks).removeprefix(BOM_UTF8)
    raise HttpError(413, f"The request is larger than {show_size(limit)} (limits.request_size).")


def send_json(send: Send, status: int, body: object, headers: Mapping[str, str] | None = None) -> Awaitable[None]:
    """In one message, which `Connection` adds to ASGI."""
    data = b"" if body is None else encode(body)
    raw = [(b"content-length", b"%d" % len(data))]
    if data:
        raw.append((b"content-type", b"application/json"))
    if headers:
        raw += [(name.encode(), value.encode()) for name, value in headers.items()]
    return send({"type": "http.response.start", "status": status, "headers": raw, "body": data})
