"""What every request goes through before any door: where it comes from, whose it is, and how large."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.types import Receive, Scope, Send

from swarmgate.access.tokens import ANONYMOUS, Token
from swarmgate.config.models import Config, is_loopback
from swarmgate.config.units import show_size
from swarmgate.gateway.gateway import Gateway
from swarmgate.protocol.jsonrpc import encode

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
    headers: Headers = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1").strip(" \t")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _host_name(authority: str) -> str:
    if authority.startswith("["):
        return authority[1:].partition("]")[0].lower()
    return authority.partition(":")[0].lower()


class Origins:
    """Keeps web pages away from a gateway that they can reach but were not meant to (DNS rebinding)."""

    def __init__(self, config: Config) -> None:
        public = [config.public_url] if config.public_url else []
        self._allowed = {"://".join(urlsplit(url)[:2]) for url in (*public, *config.allowed_origins)}
        # On another address the gateway may have any name, and every request needs a token.
        self._checks_host = is_loopback(config.listen.host)
        self._hosts = {"127.0.0.1", "localhost", config.listen.host, *(urlsplit(url).hostname for url in public)}

    def check(self, headers: Headers) -> None:
        host = headers.get("host", "")
        if self._checks_host and (name := _host_name(host)) not in self._hosts and not is_loopback(name):
            raise HttpError(403, "The Host header does not name this gateway. Behind a proxy, set public_url.")
        origin = headers.get("origin")
        if origin is None or origin.lower() in self._allowed:
            return
        authority = origin.partition("://")[2]
        if not (self._checks_host and is_loopback(_host_name(authority)) and authority.count("/") == 0):
            raise HttpError(403, "Requests from this Origin are not allowed. To allow it, list it in allowed_origins.")


def authenticate(gateway: Gateway, headers: Headers) -> Token:
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if not scheme and gateway.config.auth.anonymous:
        return ANONYMOUS
    if scheme.lower() != "bearer":
        message = "Send a token as 'Authorization: Bearer TOKEN'. To make one: swarmgate token create NAME"
        raise HttpError(401, message, {"www-authenticate": "Bearer"})
    token = gateway.tokens.identify(secret.strip())
    fault = token.fault(gateway.clock.now()) if token else "not known to this gateway"
    if token is None or fault:
        challenge = 'Bearer error="invalid_token"'
        raise HttpError(401, f"The token is {fault}. Ask for a new one.", {"www-authenticate": challenge})
    return token


async def read_body(receive: Receive, headers: Headers, limit: int) -> bytes:
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "Send the body as 'Content-Type: application/json'.")
    chunks, size = [], 0
    declared = int(headers.get("content-length", 0))
    while max(size, declared) <= limit:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise ClientLeft
        chunks.append(event["body"])
        size += len(event["body"])
        if not event.get("more_body") and size <= limit:
            return b"".join(chunks)
    raise HttpError(413, f"The request is larger than {show_size(limit)} (limits.request_size).")


async def send_json(send: Send, status: int, body: object, headers: Mapping[str, str] | None = None) -> None:
    data = b"" if body is None else encode(body)
    raw = [(b"content-length", b"%d" % len(data))]
    if data:
        raw.append((b"content-type", b"application/json"))
    if headers:
        raw += [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": raw})
    await send({"type": "http.response.body", "body": data})
