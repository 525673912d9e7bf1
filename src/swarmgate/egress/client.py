"""The one client.

An origin that the operator configured is trusted wherever it resolves, except link-local addresses, where clouds serve
credentials, and it honours the proxy variables. Any other goes through the guard, on connections of its own and never
through a proxy, which would resolve the name again.
"""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache
from os import environ
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from swarmgate import __version__
from swarmgate.clock import Clock
from swarmgate.config.egress import EgressRules
from swarmgate.config.limits import Limits
from swarmgate.config.models import is_loopback
from swarmgate.egress.addresses import is_link_local
from swarmgate.egress.errors import EgressDenied, Unanswered
from swarmgate.egress.exchange import ConnectionPool, Dialer, HttpResponse, Route
from swarmgate.egress.guard import Permit
from swarmgate.egress.outgoing import Headers, Outgoing, origin_of, read_url
from swarmgate.egress.pools import PinnedPools
from swarmgate.egress.redirects import Redirect, follow
from swarmgate.egress.replies import Reply, ReplyStream

_MAX_REDIRECTS = 5
_ROUTES = 4096


def _refuse_link_local(host: str, address: str) -> None:
    if is_link_local(address):
        raise EgressDenied(f"{host} is a link-local address, which the gateway never calls")


def _redirected(method: str, url: URL, response: HttpResponse) -> URL:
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
        self,
        limits: Limits,
        resolver: AbstractResolver | None = None,
        dialer: Dialer | None = None,
        clock: Clock | None = None,
    ) -> None:
        resolver = resolver or aiohttp.ThreadedResolver()
        self.pinned = PinnedPools(limits, resolver, dialer, clock or Clock())
        self._limits = limits
        self._tls: ssl.SSLContext | None = None
        self._route = lru_cache(_ROUTES)(self._new_route)
        self._timeout = aiohttp.ClientTimeout(total=None, connect=limits.connect_timeout)
        self._resolver = _CheckedResolver(resolver)
        self._pool = ConnectionPool(self._resolver, dialer, limits.keep_alive_outbound, cache_dns=True)

    async def request(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> HttpResponse:
        """A streamed reply from a configured origin, following only redirects within it.

        Header names are in lower case. The caller releases the response.
        """
        for _ in range(_MAX_REDIRECTS):
            response = await self._route(method, url).send(self._pool, self._timeout, headers, body)
            if response.status not in (301, 302, 307, 308) or "Location" not in response.headers:
                return response
            response.release()
            url = _redirected(method, url, response)
        raise EgressDenied(f"it redirects more than {_MAX_REDIRECTS} times")

    async def fetch(
        self,
        method: str,
        url: str | URL,
        headers: Headers = (),
        body: bytes | None = None,
        *,
        rules: EgressRules,
        trusted: str | URL | None = None,
        redirect: Redirect = "follow",
        max_size: float | None = None,
    ) -> Reply:
        """A whole reply, whatever its status, from the origin of `trusted` or from any URL that `rules` permit.

        `trusted` must be something that the operator typed. `max_size` counts decompressed bytes, and is
        `limits.response_size` unless given. The caller sets the deadline, and may cancel at any time.
        Raises `EgressDenied`, `Unsendable`, `Unanswered` or `TooLarge`.
        """
        async with self.stream(
            method, url, headers, body, rules=rules, trusted=trusted, redirect=redirect, max_size=max_size
        ) as stream:
            return await stream.whole()

    def stream(
        self,
        method: str,
        url: str | URL,
        headers: Headers = (),
        body: bytes | None = None,
        *,
        rules: EgressRules,
        trusted: str | URL | None = None,
        redirect: Redirect = "follow",
        max_size: float | None = None,
    ) -> AbstractAsyncContextManager[ReplyStream]:
        """As `fetch`, with the body left to be read inside `async with`. `max_size=math.inf` suits an event stream."""
        request = Outgoing.read(method, str(url), headers, body)
        origin = read_url(str(trusted)) if trusted else None
        most = self._limits.response_size if max_size is None else max_size
        return follow(self._send, request, rules, origin, redirect, most)

    @asynccontextmanager
    async def _send(self, request: Outgoing, permit: Permit | None) -> AsyncIterator[HttpResponse]:
        route = self._new_route(request.method, request.url, direct=permit is not None)
        async with (
            self.pinned.send(permit, route, request.headers, request.body)
            if permit
            else await route.send(self._pool, self._timeout, request.headers, request.body)
        ) as response:
            yield response

    def _new_route(self, method: str, url: URL, direct: bool = False) -> Route:
        _refuse_link_local(url.host or "", url.host or "")
        request = aiohttp.ClientRequest(
            method,
            url,
            headers={"user-agent": f"swarmgate/{__version__}"},
            skip_auto_headers=("content-type",),
            loop=asyncio.get_running_loop(),
            proxy=None if direct else _proxy_for(url),
            ssl=self.trust() if url.scheme == "https" else True,
        )
        return Route(request)

    async def addresses(self, host: str, port: int) -> list[str]:
        """Where a configured host may be dialled, for a protocol other than HTTP."""
        _refuse_link_local(host, host)
        try:
            return [answer["host"] for answer in await self._resolver.resolve(host, port, socket.AF_UNSPEC)]
        except (OSError, UnicodeError):
            raise Unanswered(f"the name {host} was not found", sent=False) from None

    def trust(self) -> ssl.SSLContext:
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

    async def sweep(self) -> None:
        """Close idle connections to guarded origins, and forget the addresses that were checked for them."""
        await self.pinned.sweep()

    async def close(self) -> None:
        await self.pinned.close()
        await self._pool.close()
