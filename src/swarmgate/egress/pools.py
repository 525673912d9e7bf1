"""Keeping connections open between requests, and pinning those of guarded origins to their checked addresses."""

import math
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing

from yarl import URL

from swarmgate.clock import Clock, Timer
from swarmgate.config.limits import Limits
from swarmgate.egress.connection import ClientConnection, HttpResponse
from swarmgate.egress.dialing import Dialer, NameResolver, look_up
from swarmgate.egress.errors import ConnectFailed
from swarmgate.egress.guard import Permit

_IDLE_PER_ORIGIN = 8  # Together with `limits.pooled_origins`, this bounds the sockets that bursts leave behind.


class ConnectionPool:
    """The connections to one origin. It sets no limit on those in use, as its callers' own limits bound them."""

    def __init__(
        self,
        connect: Callable[[], Awaitable[ClientConnection]],
        clock: Clock,
        keep_alive: float,
        max_idle: float = math.inf,
    ) -> None:
        self.connections: set[ClientConnection] = set()
        self._connect = connect
        self._clock = clock
        self._keep_alive = keep_alive
        self._max_idle = max_idle
        self._idle: dict[ClientConnection, float] = {}  # Each maps to when it became idle, and the oldest is first.
        self._timer: Timer | None = None

    def send(self, request: bytes, bodiless: bool) -> Awaitable[HttpResponse]:
        """Send on the connection that was used last, so that spare ones expire, or else on a new one."""
        while self._idle:
            connection, _ = self._idle.popitem()
            if not connection.transport.is_closing():
                return connection.send(request, bodiless)
        return self._send_on_new(request, bodiless)

    async def _send_on_new(self, request: bytes, bodiless: bool) -> HttpResponse:
        connection = await self._connect()
        self.connections.add(connection)
        connection.on_idle, connection.on_closed = self._keep, self._forget
        return await connection.send(request, bodiless)

    def _keep(self, connection: ClientConnection) -> None:
        if len(self._idle) >= self._max_idle:
            connection.close()
            return
        self._idle[connection] = self._clock.monotonic()
        if self._timer is None:
            self._timer = self._clock.call_later(self._keep_alive, self._expire)

    def _forget(self, connection: ClientConnection) -> None:
        self.connections.discard(connection)
        self._idle.pop(connection, None)

    def _expire(self) -> None:
        self._timer = None
        for connection, since in list(self._idle.items()):
            if (left := since + self._keep_alive - self._clock.monotonic()) > 0:
                self._timer = self._clock.call_later(left, self._expire)
                return
            connection.close()

    def close(self) -> None:
        """Close every connection. One that is still being opened closes after its request."""
        self._max_idle = 0
        if self._timer:
            self._timer.cancel()
        for connection in list(self.connections):
            connection.close()


class _PinnedOrigin:
    """One permit's pool, and the checked addresses to which all of its connections go."""

    def __init__(
        self, permit: Permit, url: URL, resolver: NameResolver, dialer: Dialer, clock: Clock, keep_alive: float
    ) -> None:
        self.addresses: list[str] = []
        self.users = 0
        self.last_used = 0.0
        self.pool = ConnectionPool(self._connect, clock, keep_alive, _IDLE_PER_ORIGIN)
        self._permit = permit
        self._url = url.origin()
        self._resolver = resolver
        self._dialer = dialer

    async def _connect(self) -> ClientConnection:
        try:
            return await self._dialer.connect(self._url, self._checked_addresses)
        except ConnectFailed:
            self.addresses = []  # The host may have moved, so the next request looks it up again.
            raise

    async def _checked_addresses(self, host: str, port: int) -> list[str]:
        if not (self.addresses and self.pool.connections):
            addresses = await look_up(self._resolver, host, port)
            for address in addresses:
                self._permit.check(address)
            self.addresses = addresses
        return self.addresses


class PinnedPools:
    """The pools of all guarded origins, within `limits.pooled_origins` and `limits.dns_entries`."""

    def __init__(self, limits: Limits, resolver: NameResolver, dialer: Dialer, clock: Clock) -> None:
        self._limits = limits
        self._resolver = resolver
        self._dialer = dialer
        self._clock = clock
        self._origins: OrderedDict[Permit, _PinnedOrigin] = OrderedDict()  # The one that is longest idle is first.

    def __len__(self) -> int:
        return len(self._origins)

    @property
    def addresses(self) -> int:
        """How many checked addresses are remembered."""
        return sum(len(origin.addresses) for origin in self._origins.values())

    @asynccontextmanager
    async def send(self, permit: Permit, url: URL, request: bytes, bodiless: bool) -> AsyncIterator[HttpResponse]:
        """Send a request to the permit's origin, which counts as in use until the block ends."""
        if (origin := self._origins.get(permit)) is None:
            keep_alive = self._limits.keep_alive_outbound
            origin = _PinnedOrigin(permit, url, self._resolver, self._dialer, self._clock, keep_alive)
            self._origins[permit] = origin
        origin.users += 1
        try:
            with closing(await origin.pool.send(request, bodiless)) as response:
                yield response
        finally:
            origin.users -= 1
            origin.last_used = self._clock.monotonic()
            if permit in self._origins:
                self._origins.move_to_end(permit)
            self._drop(self._excess() if origin.users or origin.pool.connections else [permit])

    def _excess(self) -> list[Permit]:
        """The longest-idle origins past the limits. One in use is never closed; its callers' limits bound those."""
        origins, addresses, excess = len(self), self.addresses, []
        for permit, origin in self._origins.items():
            if origins <= self._limits.pooled_origins and addresses <= self._limits.dns_entries:
                break
            if not origin.users:
                excess.append(permit)
                origins, addresses = origins - 1, addresses - len(origin.addresses)
        return excess

    def _drop(self, permits: list[Permit]) -> None:
        for permit in permits:
            if origin := self._origins.pop(permit, None):
                origin.pool.close()

    def sweep(self) -> None:
        """Forget the origins that have been idle for too long, or that have no connection left."""
        stale = self._clock.monotonic() - self._limits.keep_alive_outbound
        self._drop(
            [
                permit
                for permit, origin in self._origins.items()
                if not origin.users and (origin.last_used <= stale or not origin.pool.connections)
            ]
        )

    def close(self) -> None:
        self._drop(list(self._origins))
