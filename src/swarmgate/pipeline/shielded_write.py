"""A write that goes on when its caller leaves.

Its locks must last until the upstream has finished. A cancelled request is never answered, so cancelling it upstream
would leave no way to know when that is. A write that ends without an answer is *in doubt*: it may still be running.
"""

import asyncio
import re
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from swarmgate.clock import Clock
from swarmgate.connectors.base import Answers, ConnectionLost, NotSent, ReplyTooLarge
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import INVALID_REQUEST, Json, RpcError

_CHILD_STOP = 5  # A child whose pipes have closed is killed within this many seconds.
# A bridge on an official SDK passes on these errors when it stops waiting for the server behind it. Servers use the
# same codes for errors of their own, so the words must match too.
_GAVE_UP = {-32001: ("timed out", "timeout"), 408: ("timed out",), -32000: ("connection closed",)}
# Others report it as the tool's own error: in the SDKs' words, or with the code that a Python connector and another
# gateway give. The text must begin so, because a tool's error may quote any words from its arguments.
_GAVE_UP_IN_A_RESULT = re.compile(
    r'<tool_error code="OUTCOME_UNKNOWN"|(?:(?:mcp )?error[^:\n]*: )*'
    r"(?:(?:upstream |http )?request (?:'[\w/]+' )?timed out|timed out while waiting for response|connection closed)",
    re.IGNORECASE,
)


class ShieldedWrite:
    def __init__(self, call: Call, clock: Clock, ends: float) -> None:
        self._call = call
        self._clock = clock
        self._ends = ends
        self._asking: set[asyncio.Task[Answers]] = set()
        self._request: asyncio.Task[Json] | None = None
        call.state[ShieldedWrite] = self

    async def run(self, request: Coroutine[Any, Any, Json]) -> Json:
        """If this is cut short after sending, the request is left in `call.unfinished` until the ceiling."""
        task = self._request = asyncio.create_task(request)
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

    async def is_in_doubt(self) -> bool:
        """Whether the upstream may still be at work on a request that was sent and has ended."""
        if self._request is None or not self._request.done() or self._request.cancelled():
            return True
        if (error := self._request.exception()) is None:
            return _reports_no_answer(self._request.result())
        if isinstance(error, NotSent):
            return error.was_redirected
        if isinstance(error, ConnectionLost) and error.child_stopped:
            with suppress(TimeoutError):
                async with self._clock.timeout(_CHILD_STOP):
                    await error.child_stopped.wait()
            return not error.child_stopped.is_set()
        if isinstance(error, RpcError):
            return any(words in error.message[:200].lower() for words in _GAVE_UP.get(error.code, ()))
        return not isinstance(error, ReplyTooLarge)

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


def _reports_no_answer(result: Json) -> bool:
    """Whether a result says that the upstream stopped waiting for a server behind it."""
    match result:
        case {"isError": True, "content": [{"text": str(text)}, *_]}:
            return _GAVE_UP_IN_A_RESULT.match(text[:400]) is not None
    return False
