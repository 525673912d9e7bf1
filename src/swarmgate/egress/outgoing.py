"""Checking a request, changing it for a redirect, and writing it as bytes. This module does no I/O."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from yarl import URL

from swarmgate import __version__
from swarmgate.config.egress import host_of
from swarmgate.egress.errors import EgressDenied, Unsendable
from swarmgate.protocol.headers import TOKEN

Headers = Mapping[str, str] | Iterable[tuple[str, str]]

_HEAD_SIZE = 64 * 1024  # This is more than servers accept.
# The surrogates from \udc80 to \udcff are allowed, since they stand for raw bytes.
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udc7f\udd00-\udfff]")
_AS_WRITTEN = "!$%&'()*+,/:;=?@[\\]^`{|}"  # Escapes are left alone too, as a signed URL must arrive unchanged.
_RESERVED = {  # A caller cannot set these, as they frame the message or steer the connection.
    *("host", "content-length", "transfer-encoding", "accept-encoding", "expect"),
    *("connection", "keep-alive", "te", "trailer", "upgrade", "http2-settings"),
}
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_OF_THE_BODY = {"content-type", "content-encoding", "content-language", "content-location"}
# Only these follow a redirect to another origin. Any other header may be a credential, such as X-Api-Key.
_CROSS_ORIGINS = _OF_THE_BODY | {"accept", "accept-language", "cache-control", "range", "user-agent", "traceparent"}


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def read_url(text: str) -> URL:
    """Parse a URL, drop its fragment, and give its host the one spelling that is both judged and dialled."""
    if len(text) > _HEAD_SIZE:
        raise Unsendable("the URL is longer than 64KB")
    try:
        parts = urlsplit(text.strip())
        if parts.scheme not in ("http", "https"):
            raise EgressDenied("only http:// and https:// URLs can be fetched")
        origin = URL(f"{parts.scheme}://{parts.netloc}")
        host = host_of(origin)
        user, at, _ = origin.raw_authority.rpartition("@")
        port = "" if origin.is_default_port() else f":{origin.port}"
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        target = quote(target, _AS_WRITTEN, errors="surrogateescape")
        return URL(f"{parts.scheme}://{user}{at}{host}{port}{target}", encoded=True)
    except ValueError:
        raise EgressDenied("the URL is not valid") from None


def _read_headers(headers: Headers) -> dict[str, str]:
    read: dict[str, str] = {}
    size = 0
    for name, value in headers.items() if isinstance(headers, Mapping) else headers:
        if (size := size + len(name) + len(value) + 4) > _HEAD_SIZE:
            raise Unsendable("the headers are larger than 64KB")
        if not TOKEN.fullmatch(name):
            raise Unsendable("a header's name holds a character that HTTP does not allow")
        if _CONTROL.search(value):
            raise Unsendable(f"the header {name} holds a line break or another control character")
        name, value = name.lower(), value.strip(" \t")
        read[name] = f"{read[name]}{'; ' if name == 'cookie' else ', '}{value}" if name in read else value
    dropped = _RESERVED | {each.strip() for each in read.get("connection", "").lower().split(",")}
    return {name: value for name, value in read.items() if name not in dropped and not name.startswith("proxy-")}


@dataclass(frozen=True)
class Outgoing:
    """A request that has been checked, so that HTTP can carry it safely."""

    method: str
    url: URL
    headers: dict[str, str]
    body: bytes | None

    @classmethod
    def read(cls, method: str, url: str, headers: Headers, body: bytes | None) -> "Outgoing":
        if not TOKEN.fullmatch(method) or method.upper() in ("CONNECT", "TRACE", "TRACK"):
            raise Unsendable("the method is not one that can be fetched")
        return cls(method.upper(), read_url(url), _read_headers(headers), body or None)

    @property
    def is_query(self) -> bool:
        return self.method in _SAFE_METHODS

    def redirected(self, status: int, location: str) -> "Outgoing":
        """The request that follows a redirect. Its method changes as the Fetch standard says."""
        try:
            url = read_url(urljoin(str(self.url), location))
        except ValueError:
            raise EgressDenied("the URL is not valid") from None
        method, headers, body = self.method, self.headers, self.body
        if (status in (301, 302) and method == "POST") or (status == 303 and method not in ("GET", "HEAD")):
            method, body = "GET", None
            headers = {name: value for name, value in headers.items() if name not in _OF_THE_BODY}
        if origin_of(url) != origin_of(self.url):
            headers = {name: value for name, value in headers.items() if name in _CROSS_ORIGINS}
        return Outgoing(method, url, headers, body)


class RequestTemplate:
    """Writes requests for one method and URL. What they all have in common is worked out once."""

    def __init__(self, method: str, url: URL, proxy: URL | None = None) -> None:
        self._defaults = {
            "host": url.host_port_subcomponent or "",
            "accept": "*/*",
            "accept-encoding": "gzip",
            "user-agent": f"swarmgate/{__version__}",
            **basic_credentials("authorization", url),
        }
        if method not in _SAFE_METHODS:
            self._defaults["content-length"] = "0"
        target = url.raw_path_qs
        if proxy and url.scheme == "http":  # The proxy forwards such a request itself, without a tunnel.
            target = f"http://{url.host_port_subcomponent}{target}"
            self._defaults |= basic_credentials("proxy-authorization", proxy)
        self._line = f"{method} {target} HTTP/1.1"

    def encode(self, headers: Mapping[str, str], body: bytes | None) -> bytes:
        """The request as it goes on the wire. Header names are in lower case. Raises `Unsendable`."""
        fields = {**self._defaults, **headers}
        if body:
            fields["content-length"] = f"{len(body)}"
        head = "\r\n".join([self._line, *map(": ".join, fields.items()), "\r\n"])
        if not head.count("\n") == head.count("\r") == len(fields) + 2 or "\0" in head:
            raise Unsendable("a header holds a line break")
        return head.encode(errors="surrogateescape") + (body or b"")


def tunnel_request(origin: URL, proxy: URL) -> bytes:
    """The CONNECT request that asks a proxy for a tunnel to an origin."""
    authority = f"{origin.host_subcomponent}:{origin.port}"
    fields = {"host": authority, **basic_credentials("proxy-authorization", proxy)}
    return "\r\n".join([f"CONNECT {authority} HTTP/1.1", *map(": ".join, fields.items()), "\r\n"]).encode()


def basic_credentials(header: str, url: URL) -> dict[str, str]:
    """The header that carries a URL's user and password, if it has them."""
    if not (url.raw_user or url.raw_password):
        return {}
    credentials = unquote_to_bytes(f"{url.raw_user or ''}:{url.raw_password or ''}")
    return {header: f"Basic {b64encode(credentials).decode()}"}
