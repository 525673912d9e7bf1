"""The room for large replies, which take several times their size while they are parsed, masked and paged.

Whoever reads a reply makes a `Claim`, and tells it how far the reply has grown. Once it is large, the reader waits for
room before it reads on, which holds the upstream back and loses nothing. A claim takes at once all the room that its
reply may need, so two readers never wait for each other. The pipeline then `holds` room until it is done.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from swarmgate.capacity.shares import Holder, fair_limit, has_place
from swarmgate.clock import Clock, Timer
from swarmgate.config.limits import Limits

LARGE = 256 * 1024  # A reply of up to this many bytes needs no room.
_MOST_WAITING = 200  # Each waiting reply has its first bytes in memory.
_LEASE = 20  # After this many seconds a reader gives its room back and asks again, since its upstream may have stalled.


class NoRoom(Exception):
    """Too many large replies are waiting for room already."""


class ReplyRoom:
    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._held: dict[object, tuple[Holder, int]] = {}
        self._waiting: dict[asyncio.Future[None], tuple[Holder, int]] = {}  # The oldest is first.

    def claim(self, holder: Holder, may_refuse: bool = True) -> "Claim":
        return Claim(self, self._clock, holder, self._limits.response_size, may_refuse)

    @contextmanager
    def holds(self, holder: Holder, size: int) -> Iterator[None]:
        """Count a reply that is in memory already, whether or not there is room for it."""
        self._held[ticket := object()] = holder, size
        try:
            yield
        finally:
            self.release(ticket)

    async def acquire(self, holder: Holder, size: int, may_refuse: bool) -> object:
        """Wait for room, and return the ticket with which to `release` it."""
        if may_refuse and not has_place([each for each, _ in self._waiting.values()], _MOST_WAITING, holder):
            raise NoRoom
        self._waiting[ticket := asyncio.get_running_loop().create_future()] = holder, size
        self._admit()
        try:
            await ticket
        except asyncio.CancelledError:
            self._waiting.pop(ticket, None)
            self.release(ticket)
            raise
        return ticket

    def release(self, ticket: object) -> None:
        self._held.pop(ticket, None)
        if self._waiting:  # A result that has just been read reaches the pipeline first, and is counted again.
            asyncio.get_running_loop().call_soon(self._admit)

    def _admit(self) -> None:
        """Give room to the waiting replies that fit, first to those of tokens that hold none."""
        waiting = [(waiter, *holder, size) for waiter, (holder, size) in self._waiting.items()]
        tokens_with_room = {token for (token, _), _ in self._held.values()}
        for waiter, token, connector, size in sorted(waiting, key=lambda each: each[1] in tokens_with_room):
            held = self._held.values()
            used = sum(taken for _, taken in held)
            of_token = sum(taken for (other, _), taken in held if other == token)
            of_connector = sum(taken for (_, other), taken in held if other == connector)
            # A token's first reply may pass the limit, or one that is larger than the kept fifth would never fit.
            needed = used + size if of_token else used + 1
            if needed <= fair_limit(self._limits.bytes_in_flight, of_token, of_connector) and not waiter.done():
                self._held[waiter] = self._waiting.pop(waiter)
                waiter.set_result(None)


class Claim:
    """One reader's claim on room. Once it is released, it can serve the reader's next reply."""

    def __init__(self, room: ReplyRoom, clock: Clock, holder: Holder, most: int, may_refuse: bool) -> None:
        self.holder = holder
        self._room = room
        self._clock = clock
        self._most = most
        self._may_refuse = may_refuse
        self._taken: tuple[object, Timer] | None = None

    async def grown_to(self, size: int, whole: int | None = None) -> None:
        """Wait until a reply of `size` bytes so far may be read on. `whole` is its final size, if that is known."""
        if max(size, whole or 0) > LARGE and self._taken is None:
            ticket = await self._room.acquire(self.holder, min(whole or self._most, self._most), self._may_refuse)
            self._taken = ticket, self._clock.call_later(_LEASE, self.release)

    def release(self) -> None:
        if self._taken:
            (ticket, lease), self._taken = self._taken, None
            lease.cancel()
            self._room.release(ticket)
