"""Connections to origins that nobody configured, each origin paired with the addresses that were checked for it."""

import asyncio
import socket
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.egress.exchange import ConnectionPool, Dialer, HttpResponse, Route
from swarmgate.egress.guard import Permit

_IDLE_PER_ORIGIN = 8  # with limits.pooled_origins, this bounds the sockets that bursts leave behind


class _Origin(AbstractResolver):
    """One permit's pool. As the pool's only resolver, it decides every address that is dialled."""

    def __init__(self, permit: Permit, resolver: AbstractResolver, dialer: Dialer | None, idle: float) -> None:
        self._permit = permit
        self._resolver = resolver
        self.transports: set[asyncio.Transport] = set()
        self.answers: list[ResolveResult] = []
        self.users = 0
        self.last_used = 0.0
        self.pool = ConnectionPool(self, dialer, idle, cache_dns=False)

    def connections(self) -> int:
        self.transports = {each for each in self.transports if not each.is_closing()}
        return len(self.transports)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if not (self.answers and self.connections()):
            if not (answers := await self._resolver.resolve(host, port, family)):
                raise OSError("no address")
            for answer in answers:
                self._permit.check(answer["host"])
            self.answers = answers
        return self.answers

    async def close(self) -> None:
        await self.pool.close()


class PinnedPools:
    def __init__(self, limits: Limits, resolver: AbstractResolver, dialer: Dialer | None, clock: Clock) -> None:
        self._limits = limits
        self._resolver = resolver
        self._dialer = dialer
        self._clock = clock
        self._timeout = aiohttp.ClientTimeout(total=None, connect=limits.connect_timeout)
        self._origins: OrderedDict[Permit, _Origin] = OrderedDict()  # the longest idle first

    def __len__(self) -> int:
        return len(self._origins)

    @property
    def addresses(self) -> int:
        return sum(len(origin.answers) for origin in self._origins.values())

    @asynccontextmanager
    async def send(
        self, permit: Permit, route: Route, headers: Mapping[str, str], body: bytes | None
    ) -> AsyncIterator[HttpResponse]:
        if (origin := self._origins.get(permit)) is None:
            origin = _Origin(permit, self._resolver, self._dialer, self._limits.keep_alive_outbound)
            self._origins[permit] = origin
        origin.users += 1
        try:
            async with await route.send(origin.pool, self._timeout, headers, body) as response:
                if transport := response.transport:
                    origin.transports.add(transport)
                yield response
                if origin.pool.idle >= _IDLE_PER_ORIGIN:
                    response.close()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            origin.answers = []  # the host may have moved
            raise
        finally:
            origin.users -= 1
            origin.last_used = self._clock.now()
            if permit in self._origins:
                self._origins.move_to_end(permit)
            await self._drop([permit] if not origin.users and not origin.connections() else self._excess())

    def _excess(self) -> list[Permit]:
        """The longest-idle origins past the bounds. One in use is never closed; its callers' limits bound those."""
        origins, addresses, excess = len(self), self.addresses, []
        for permit, origin in self._origins.items():
            if origins <= self._limits.pooled_origins and addresses <= self._limits.dns_entries:
                break
            if not origin.users:
                excess.append(permit)
                origins, addresses = origins - 1, addresses - len(origin.answers)
        return excess

    async def _drop(self, permits: list[Permit]) -> None:
        if origins := [self._origins.pop(each) for each in permits if each in self._origins]:
            await asyncio.shield(asyncio.gather(*(origin.close() for origin in origins)))

    async def sweep(self) -> None:
        stale = self._clock.now() - self._limits.keep_alive_outbound
        await self._drop(
            [
                permit
                for permit, origin in self._origins.items()
                if not origin.users and (origin.last_used <= stale or not origin.connections())
            ]
        )

    async def close(self) -> None:
        await self._drop(list(self._origins))
