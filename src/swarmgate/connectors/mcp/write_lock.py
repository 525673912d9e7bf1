"""Sending writes to a child one at a time, because many stdio servers lose writes that overlap.

A write that gets no answer may still be running, so the lock outlasts it. After a timeout the lock is kept until the
child has been ended. After a cancellation it is kept until the child answers a ping, and so has heard of it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from msgspec import structs

from swarmgate.capacity.calls import Waiting
from swarmgate.clock import Timer
from swarmgate.connectors.base import Answers, ConnectionLost, ConnectorContext, Request
from swarmgate.connectors.fair_lock import FairLock
from swarmgate.connectors.mcp.slot import Slot
from swarmgate.connectors.mcp.watchdog import Watchdog
from swarmgate.protocol.jsonrpc import Json

_EARLY = 0.05  # A timer may fire this many seconds before the clock shows its time.


class WriteLock:
    """One write's hold on the connector's lock.

    It stands in for the write's `Caller`, so that it can release the lock while a person is asked. That person may
    never answer.
    """

    def __init__(self, lock: FairLock, request: Request, watchdog: Watchdog, context: ConnectorContext) -> None:
        self._lock = lock
        self._request = request
        self._watchdog = watchdog
        self._context = context
        self._held = False
        self._ended = False
        self._acquiring = asyncio.Lock()  # A server may ask several questions at once.
        self._timer: Timer | None = None
        self._is_overdue = False
        self._settling: asyncio.Task[None] | None = None  # It ends when an unanswered write is no longer running.
        self.notify, self.sending = request.caller.notify, request.caller.sending
        self.mask_error, self.waiting = request.caller.mask_error, request.caller.waiting
        self.make_room, self.time_left = request.caller.make_room, request.caller.time_left

    async def run(self, send: Callable[[Request], Awaitable[Json]]) -> Json:
        try:
            await self._acquire(self.waiting)
            try:
                async with asyncio.timeout(None) as deadline:
                    self._watch(deadline)
                    return await send(structs.replace(self._request, caller=self))
            except TimeoutError:
                if not deadline.expired():
                    raise
                if self._settling:
                    await asyncio.wait([self._settling])
                lost = ConnectionLost("did not answer a write in time, and was restarted")
                if self._settling and self._held:  # It has waited for the child's end, so the write is not in doubt.
                    lost.child_stopped = asyncio.Event()
                    lost.child_stopped.set()
                raise lost from None
        finally:
            self._ended = True
            if self._timer:
                self._timer.cancel()
            if self._settling:
                self._settling.add_done_callback(lambda _: self._release())
            else:
                self._release()

    def _watch(self, deadline: asyncio.Timeout) -> None:
        """Give up a write that runs on after its timeout, as a guarded one does. It gets a grace if nobody waits."""
        left, grace = self.time_left(), self._context.limits.child_grace
        if self._is_overdue and left <= _EARLY and (self._lock.is_wanted or left <= -grace):
            deadline.reschedule(0)
            return
        # The first look after the timeout does nothing, which leaves a write that is not guarded to its caller.
        self._is_overdue = left <= _EARLY
        delay = _EARLY if self._is_overdue else min(left, grace)
        self._timer = self._context.clock.call_later(delay, lambda: self._watch(deadline))

    def given_up(self, slot: Slot) -> None:
        """Note that the write was sent to this slot's child, and will get no answer."""
        if self._held and self.time_left() <= _EARLY:
            self._settling = self._watchdog.restart(slot, "did not answer a write in time")
        else:
            self._settling = self._watchdog.probe(slot, self)

    async def ask(self, requests: dict[str, Json]) -> Answers:
        self._release()
        try:
            return await self._request.caller.ask(requests)
        finally:
            if (task := asyncio.current_task()) and not task.cancelling():
                await self._acquire(nullcontext)  # The write is under way, so it must not be refused a place in line.

    async def _acquire(self, waiting: Waiting) -> None:
        async with self._acquiring:
            if not self._held:
                await self._lock.acquire(self._request.agent.token_id, waiting)
                self._held = True
                if self._ended:
                    self._release()

    def _release(self) -> None:
        if self._held:
            self._held = False
            self._lock.release()
