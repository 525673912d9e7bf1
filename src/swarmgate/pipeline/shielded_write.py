"""A write that goes on when its caller leaves.

Its locks must last until the upstream has finished. A cancelled request is never answered, so cancelling it upstream
would leave no way to know when that is.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any

from swarmgate.clock import Clock
from swarmgate.connectors.base import Answers
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import INVALID_REQUEST, Json, RpcError


class ShieldedWrite:
    def __init__(self, call: Call, clock: Clock, ends: float) -> None:
        self._call = call
        self._clock = clock
        self._ends = ends
        self._asking: set[asyncio.Task[Answers]] = set()

    async def run(self, request: Coroutine[Any, Any, Json]) -> Json:
        """If this is cut short after sending, the request is left in `call.unfinished` until the ceiling."""
        task = asyncio.create_task(request)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if self._call.sent and not task.done():
                self._call.unfinished = task
                ceiling = self._clock.call_later(max(0, self._ends - self._clock.now()), task.cancel)
                task.add_done_callback(lambda _: ceiling.cancel())
                for asking in self._asking:
                    asking.cancel()
            else:
                task.cancel()
            raise

    async def ask(self, requests: dict[str, Json]) -> Answers:
        """Once the caller has left, the upstream is told so and can finish."""
        if self._call.unfinished is None:
            self._asking.add(asking := asyncio.create_task(self._call.client.ask(requests)))
            try:
                await asyncio.wait([asking])
                if not asking.cancelled():
                    return asking.result()
            finally:
                self._asking.discard(asking)
                asking.cancel()
        raise RpcError(INVALID_REQUEST, "The client has left, so it cannot be asked for input.")
