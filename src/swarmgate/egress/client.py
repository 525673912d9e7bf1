"""The client for origins that the operator configured.

Such an origin is trusted wherever it resolves, except link-local addresses, where clouds serve credentials. It
honours the proxy variables. Only redirects within the origin are followed.
"""

import socket
import ssl
from collections.abc import Callable, Mapping
from os import environ
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from swarmgate import __version__
from swarmgate.config.limits import Limits
from swarmgate.config.models import is_loopback
from swarmgate.egress.addresses import is_link_local

_MAX_REDIRECTS = 5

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


def _redirected(url: URL, response: aiohttp.ClientResponse) -> URL:
    try:
        target = url.join(URL(response.headers["Location"]))
        origin = target.origin()
    except ValueError:
        raise EgressDenied("it redirects to something that is not a URL") from None
    if origin_of(target) != origin_of(url):
        raise EgressDenied(f"it redirects to another origin, {origin}; if you trust that one, make it the url")
    if response.status in (301, 302) and response.method != "GET":  # these do not promise that nothing ran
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


class Egress:
    def __init__(
        self, limits: Limits, resolver: AbstractResolver | None = None, dialer: SocketFactory | None = None
    ) -> None:
        self._proxies: dict[tuple[str, str | None, int | None], str | None] = {}
        self._tls: ssl.SSLContext | None = None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,  # `calls_in_flight` and `upstream_sessions` bound it
                resolver=_CheckedResolver(resolver or aiohttp.ThreadedResolver()),
                socket_factory=dialer,
                keepalive_timeout=limits.keep_alive_outbound,
            ),
            timeout=aiohttp.ClientTimeout(total=None, connect=limits.connect_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),  # a jar would be shared by all callers
            headers={"User-Agent": f"swarmgate/{__version__}"},
        )

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """The response, with its body unread. The caller releases it."""
        proxy = self._admit(url)
        tls = self._trust() if url.scheme == "https" else True
        for _ in range(_MAX_REDIRECTS):
            response = await self._session.request(
                method, url, headers=headers, data=body, allow_redirects=False, proxy=proxy, ssl=tls
            )
            if response.status not in (301, 302, 307, 308) or "Location" not in response.headers:
                return response
            response.release()
            url = _redirected(url, response)
        raise EgressDenied(f"it redirects more than {_MAX_REDIRECTS} times")

    def _admit(self, url: URL) -> str | None:
        """Check an origin on first use, and choose its proxy."""
        origin = origin_of(url)
        if origin not in self._proxies:
            host = url.host or ""
            _refuse_link_local(host, host)
            proxies = getproxies_environment()
            direct = is_loopback(host) or proxy_bypass_environment(f"{host}:{url.port}", proxies)
            proxy = None if direct else proxies.get(url.scheme) or proxies.get("all")
            if proxy and "://" not in proxy:
                proxy = f"http://{proxy}"
            if proxy and not proxy.lower().startswith(("http://", "https://")):
                raise EgressDenied(f"the proxy variables name no HTTP proxy; name one, or add {host} to NO_PROXY")
            self._proxies[origin] = proxy or None
        return self._proxies[origin]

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
        await self._session.close()


async def read_capped(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """The body, decompressed. Stops reading as soon as it passes `limit`."""
    chunks, size = [], 0
    while chunk := await response.content.readany():
        size += len(chunk)
        if size > limit:
            response.close()
            raise TooLarge
        chunks.append(chunk)
    return b"".join(chunks)
