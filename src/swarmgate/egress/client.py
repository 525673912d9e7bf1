"""The client for origins that the operator configured.

Such an origin is trusted wherever it resolves, except link-local addresses, where clouds serve credentials. It
honours the proxy variables. Only redirects within the origin are followed.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable, Mapping
from functools import lru_cache
from os import environ
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from swarmgate import __version__
from swarmgate.config.limits import Limits
from swarmgate.config.models import is_loopback
from swarmgate.egress.addresses import is_link_local
from swarmgate.egress.exchange import Response, Route

_MAX_REDIRECTS = 5
_ROUTES = 4096

SocketFactory = Callable[[aiohttp.AddrInfoType], socket.socket]


class EgressDenied(Exception):
    pass


class TooLarge(Exception):
    pass


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def _refuse_link_local(host: str, address: str) -> None:
    if is_link_local(address):
        raise EgressDenied(f"{host} is a link-local address, which the gateway never calls")


def _redirected(method: str, url: URL, response: Response) -> URL:
    try:
        target = url.join(URL(response.headers["Location"]))
        origin = target.origin()
    except ValueError:
        raise EgressDenied("it redirects to something that is not a URL") from None
    if origin_of(target) != origin_of(url):
        raise EgressDenied(f"it redirects to another origin, {origin}; if you trust that one, make it the url")
    if response.status in (301, 302) and method != "GET":  # these do not promise that nothing ran
        raise EgressDenied(f"it redirects to {target.path} with HTTP {response.status}; put that path in the url")
    return target


class _CheckedResolver(AbstractResolver):
    def __init__(self, resolver: AbstractResolver) -> None:
        self._resolver = resolver

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        answers = await self._resolver.resolve(host, port, family)
        for answer in answers:
            _refuse_link_local(host, answer["host"])
        return answers

    async def close(self) -> None:
        await self._resolver.close()


def _proxy_for(url: URL) -> URL | None:
    host, proxies = url.host or "", getproxies_environment()
    if is_loopback(host) or proxy_bypass_environment(f"{host}:{url.port}", proxies):
        return None
    if not (named := proxies.get(url.scheme) or proxies.get("all")):
        return None
    proxy = URL(named if "://" in named else f"http://{named}")
    if proxy.scheme not in ("http", "https"):
        raise EgressDenied(f"the proxy variables name no HTTP proxy; name one, or add {host} to NO_PROXY")
    return proxy


class Egress:
    def __init__(
        self, limits: Limits, resolver: AbstractResolver | None = None, dialer: SocketFactory | None = None
    ) -> None:
        self._tls: ssl.SSLContext | None = None
        self._route = lru_cache(_ROUTES)(self._new_route)
        self._timeout = aiohttp.ClientTimeout(total=None, connect=limits.connect_timeout)
        self._pool = aiohttp.TCPConnector(
            limit=0,  # `calls_in_flight` and `upstream_sessions` bound it
            resolver=_CheckedResolver(resolver or aiohttp.ThreadedResolver()),
            socket_factory=dialer,
            keepalive_timeout=limits.keep_alive_outbound,
        )

    async def request(self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None) -> Response:
        """Header names are in lower case. The caller releases the response."""
        for _ in range(_MAX_REDIRECTS):
            response = await self._route(method, url).send(self._pool, self._timeout, headers, body)
            if response.status not in (301, 302, 307, 308) or "Location" not in response.headers:
                return response
            response.release()
            url = _redirected(method, url, response)
        raise EgressDenied(f"it redirects more than {_MAX_REDIRECTS} times")

    def _new_route(self, method: str, url: URL) -> Route:
        _refuse_link_local(url.host or "", url.host or "")
        request = aiohttp.ClientRequest(
            method,
            url,
            headers={"user-agent": f"swarmgate/{__version__}"},
            skip_auto_headers=("content-type",),
            loop=asyncio.get_running_loop(),
            proxy=_proxy_for(url),
            ssl=self._trust() if url.scheme == "https" else True,
        )
        return Route(request)

    def _trust(self) -> ssl.SSLContext:
        """The system's authorities, plus any that other tools on this machine were told to trust."""
        if self._tls is None:
            tls = ssl.create_default_context()
            for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"):
                if path := environ.get(name):
                    try:
                        tls.load_verify_locations(path)
                    except OSError as error:
                        raise EgressDenied(f"the certificates that {name} names cannot be read: {error}") from None
            self._tls = tls
        return self._tls

    async def close(self) -> None:
        await self._pool.close()


async def read_capped(response: Response, limit: int) -> bytes:
    """The body, decompressed. Stops reading as soon as it passes `limit`."""
    chunks, size = [], 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if size > limit:
            response.close()
            raise TooLarge
        chunks.append(chunk)
    return b"".join(chunks)
