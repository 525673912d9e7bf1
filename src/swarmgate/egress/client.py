"""The HTTP client that every part of the gateway uses, and its rules for redirects."""

import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from functools import lru_cache, partial
from typing import Any, Literal, Required, TypedDict, Unpack
from weakref import WeakValueDictionary

from yarl import URL

from swarmgate.clock import Clock
from swarmgate.config.egress import EgressRules
from swarmgate.config.limits import Limits
from swarmgate.egress.connection import HttpResponse, MakeRoom
from swarmgate.egress.cookies import CookieStore
from swarmgate.egress.dialing import Dialer, NameResolver, SocketFactory, SystemResolver, TrustedNames, proxy_for
from swarmgate.egress.errors import ConnectFailed, EgressDenied, Unanswered
from swarmgate.egress.guard import permit_for, refuse_link_local, refuse_unlisted
from swarmgate.egress.outgoing import Headers, Outgoing, RequestTemplate, origin_of, read_url
from swarmgate.egress.pools import Call, ConnectionPool, PinnedPools
from swarmgate.egress.relays import Relays
from swarmgate.egress.replies import Reply, ReplyStream

Redirect = Literal["follow", "manual", "error"]

_FETCH_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_FETCH_REDIRECTS = 20  # The Fetch standard sets this number.
_SAME_ORIGIN_REDIRECTS = frozenset({301, 302, 307, 308})
_MAX_SAME_ORIGIN_REDIRECTS = 5
_CACHED_ROUTES = 4096


class FetchOptions(TypedDict, total=False):
    """Where a fetch may go, and how it is made."""

    rules: Required[EgressRules]  # These say which origins other than the trusted one may be called.
    trusted: str | URL | None  # The origin of this URL is trusted, so it must be something that the operator typed.
    redirect: Redirect  # Redirects are followed by default.
    max_size: float  # This counts decompressed bytes, and is `limits.response_size` by default.
    cookies: CookieStore[Any] | None
    # This is the call for which the request is sent. It chooses the jar in `cookies`, and says whether the request may
    # be sent twice. Without it, the HTTP method decides that.
    call: Call | None


class Egress:
    """Sends requests to trusted and to guarded origins, which never share a connection.

    `fetch` and `stream` take any URL and check all that they are given. `request` is the shorter path for the URL of a
    configured MCP server. Tests pass in a resolver and a socket factory, to see every address that is dialled.

    Inside a sandbox, guarded requests go through `sandbox_proxy`, which looks up their hosts and checks the addresses.
    """

    def __init__(
        self,
        limits: Limits,
        resolver: NameResolver | None = None,
        socket_factory: SocketFactory | None = None,
        clock: Clock | None = None,
        sandbox_proxy: URL | None = None,
    ) -> None:
        self._sandbox_proxy = sandbox_proxy
        resolver = resolver or SystemResolver()
        self._limits = limits
        self._clock = clock or Clock()
        self._dialer = Dialer(limits.connect_timeout, socket_factory, sandbox_proxy)
        self._names = TrustedNames(resolver, self._clock)
        # A pool lasts for as long as a cached route or an open connection refers to it.
        self._trusted: WeakValueDictionary[tuple[URL, URL | None], ConnectionPool] = WeakValueDictionary()
        self._cached_route = lru_cache(_CACHED_ROUTES)(self._trusted_route)
        self.pinned = PinnedPools(limits, resolver, self._dialer, self._clock)
        self.relays = Relays(resolver, self._dialer, self._names)

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None = None,
        cookies: CookieStore[Any] | None = None,
        call: Call | None = None,
        redirects: int = 0,
    ) -> HttpResponse:
        """Send a request to a trusted origin, and follow only redirects within that origin.

        Header names are in lower case. The caller reads and closes the response. `redirects` counts those that have
        been followed so far. `call` chooses the jar in `cookies`, and says whether the request may be sent twice.
        Raises `EgressDenied`, `Unsendable` or `Unanswered`.
        """
        template, pool = self._cached_route(method, url)
        response = await pool.send(
            template.encode(cookies.added_to(headers, call, url) if cookies else headers, body), method == "HEAD", call
        )
        if b"set-cookie" in response.headers and cookies is not None:
            cookies.keep(response, call, url)
        if response.status not in _SAME_ORIGIN_REDIRECTS or (location := response.header("location")) is None:
            return response
        response.close()
        try:
            if redirects == _MAX_SAME_ORIGIN_REDIRECTS:
                raise EgressDenied(f"it redirects more than {_MAX_SAME_ORIGIN_REDIRECTS} times")
            target = _same_origin_target(method, url, response.status, location)
            response = await self.request(method, target, headers, body, cookies, call, redirects + 1)
        except (EgressDenied, ConnectFailed) as error:
            error.sent = True
            raise
        response.was_redirected |= target.path.rstrip("/") != url.path.rstrip("/")  # Routers add a slash by themselves.
        return response

    async def fetch(
        self,
        method: str,
        url: str | URL,
        headers: Headers = (),
        body: bytes | None = None,
        make_room: MakeRoom | None = None,
        **options: Unpack[FetchOptions],
    ) -> Reply:
        """Get a whole reply, whatever its status. The caller sets the deadline, and may cancel at any time.

        Raises `EgressDenied`, `Unsendable`, `Unanswered` or `TooLarge`.
        """
        async with self.stream(method, url, headers, body, **options) as stream:
            return await stream.whole(make_room)

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        url: str | URL,
        headers: Headers = (),
        body: bytes | None = None,
        **options: Unpack[FetchOptions],
    ) -> AsyncIterator[ReplyStream]:
        """Like `fetch`, but the body is read inside `async with`. Each redirect is judged as a new request."""
        request = Outgoing.read(method, str(url), headers, body)
        rules, redirect = options["rules"], options.get("redirect", "follow")
        cookies, call = options.get("cookies"), options.get("call")
        trusted = read_url(str(typed)) if (typed := options.get("trusted")) else None
        max_size = options.get("max_size", self._limits.response_size)
        for hop in range(_MAX_FETCH_REDIRECTS + 1):
            url, redirected = request.url, hop > 0
            if trusted and origin_of(url) != origin_of(trusted):
                trusted = None  # Trust never comes back, or a stranger could redirect to any path of that origin.
            async with AsyncExitStack() as stack:
                headers = cookies.added_to(request.headers, call, url) if cookies else request.headers
                with _after_redirect(redirected):
                    response = await self._send(request, headers, None if trusted else rules, call or request, stack)
                if b"set-cookie" in response.headers and cookies is not None:
                    cookies.keep(response, call, url)
                if (location := _next_location(response, url, redirect)) is None:
                    yield ReplyStream.of(response, url, redirected, max_size)
                    return
            with _after_redirect(True):
                request = request.redirected(response.status, location)
        raise Unanswered(f"it was redirected more than {_MAX_FETCH_REDIRECTS} times")

    async def _send(
        self,
        request: Outgoing,
        headers: Mapping[str, str],
        rules: EgressRules | None,
        call: Call,
        stack: AsyncExitStack,
    ) -> HttpResponse:
        """Send one request, whose response closes with `stack`. `rules` is None for a trusted origin."""
        method, url, bodiless = request.method, request.url, request.method == "HEAD"
        if rules is None:
            template, pool = self._trusted_route(method, url)
            response = await pool.send(template.encode(headers, request.body), bodiless, call)
            return stack.enter_context(closing(response))
        if self._sandbox_proxy:
            refuse_unlisted(url, rules)
            data = RequestTemplate(method, url).encode(headers, request.body)
            response = await self._pool(url.origin(), self._sandbox_proxy).send(data, bodiless, call)
            return stack.enter_context(closing(response))
        permit = permit_for(url, rules)
        data = RequestTemplate(method, url).encode(headers, request.body)
        return await stack.enter_async_context(self.pinned.send(permit, url, data, bodiless, call))

    def _trusted_route(self, method: str, url: URL) -> tuple[RequestTemplate, ConnectionPool]:
        refuse_link_local(url.host or "", url.host or "")
        proxy = proxy_for(url)
        return RequestTemplate(method, url, proxy), self._pool(url.origin(), proxy)

    def _pool(self, origin: URL, proxy: URL | None) -> ConnectionPool:
        if (pool := self._trusted.get((origin, proxy))) is None:
            connect = partial(self._dialer.connect, origin, self._names.look_up, proxy)
            pool = self._trusted[origin, proxy] = ConnectionPool(connect, self._clock, self._limits.keep_alive_outbound)
        return pool

    async def knock(self, url: URL) -> None:
        """Connect to a trusted origin and hang up, without a request. Raises `EgressDenied` or `ConnectFailed`."""
        refuse_link_local(url.host or "", url.host or "")
        (await self._dialer.connect(url.origin(), self._names.look_up, proxy_for(url))).close()

    async def addresses(self, host: str, port: int) -> list[str]:
        """The addresses at which a configured host may be dialled, for a protocol other than HTTP."""
        refuse_link_local(host, host)
        return await self._names.look_up(host, port)

    def trust(self) -> ssl.SSLContext:
        """The TLS context with which servers are verified, for a protocol other than HTTP."""
        return self._dialer.tls_context()

    async def sweep(self) -> None:
        """Close idle connections to guarded origins, and forget the addresses that were checked for them."""
        self.pinned.sweep()
        self._cached_route.cache_clear()  # Each session with an old SSE server has a URL of its own, and then ends.

    async def close(self) -> None:
        self.pinned.close()
        for pool in list(self._trusted.values()):
            pool.close()


def _same_origin_target(method: str, url: URL, status: int, location: str) -> URL:
    """Where a redirect of `Egress.request` leads. Raises `EgressDenied` if it must not be followed."""
    try:
        target = url.join(URL(location))
        shown = f"{target.origin()}{target.raw_path}"  # The query is left out, as it may hold a credential.
    except ValueError:
        raise EgressDenied("it redirects to something that is not a URL") from None
    if origin_of(target) != origin_of(url):
        raise EgressDenied(f"it redirects to another origin; if you trust that one, set its url to {shown}")
    if status in (301, 302) and method != "GET":  # These two do not promise that nothing ran.
        raise EgressDenied(f"it redirects with HTTP {status}, which a {method} cannot follow; set its url to {shown}")
    return target


def _next_location(response: HttpResponse, url: URL, redirect: Redirect) -> str | None:
    """Where a fetch goes next, or None if this response is its last."""
    if response.status > 599:
        raise Unanswered(f"{url.raw_host} answered with {response.status}, which is no HTTP status")
    if response.status not in _FETCH_REDIRECTS or redirect == "manual":
        return None
    if redirect != "follow":
        raise Unanswered(f"{url.raw_host} redirects, and the request's redirect mode is error")
    return response.header("location")


@contextmanager
def _after_redirect(redirected: bool) -> Iterator[None]:
    """Mark a failure that follows a redirect as sent, since the first request may have been acted on."""
    try:
        yield
    except EgressDenied as denied:
        if redirected:
            raise EgressDenied(f"it was redirected, and {denied}", denied.setting, denied.entry, sent=True) from None
        raise
    except ConnectFailed as failed:
        failed.sent |= redirected
        raise
