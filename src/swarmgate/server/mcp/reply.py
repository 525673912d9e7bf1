"""The reply to one HTTP request: plain JSON if the answer comes first, else an event stream."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.types import Receive, Send

from swarmgate.config.limits import Limits
from swarmgate.protocol import sse
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.server.inbound import send_json

_WATCH_AFTER = 0.05  # seconds; most calls end sooner, and are spared a task that watches the connection
_KEEP_ALIVE = 15.0  # seconds; proxies end a connection that stays silent
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class DisconnectWatcher:
    """Starts watching the connections of replies that take a while. One timer serves them all."""

    def __init__(self) -> None:
        self.replies: set[HttpReply] = set()
        self._older: set[HttpReply] = set()
        self._armed = False

    def add(self, reply: "HttpReply") -> None:
        self.replies.add(reply)
        if not self._armed:
            self._arm()

    def _arm(self) -> None:
        self._armed, self._older = True, set(self.replies)
        asyncio.get_running_loop().call_later(_WATCH_AFTER / 2, self._look)

    def _look(self) -> None:
        for reply in self._older & self.replies:
            self.replies.remove(reply)
            reply.start_watching()
        self._armed, self._older = False, set()
        if self.replies:
            self._arm()


class HttpReply:
    """Inside `with reply`, the request's own task is free to run a call. Only a push then starts another, to write."""

    def __init__(
        self, receive: Receive, send: Send, can_stream: bool, limits: Limits, lingering: DisconnectWatcher
    ) -> None:
        self.can_stream = can_stream
        self.on_disconnect: Callable[[], None] | None = None
        self.ended = False
        self._receive = receive
        self._send = send
        self._limits = limits
        self._lingering = lingering
        self._queue: list[bytes] = []
        self._queued = 0
        self._last: tuple[int, object] = (202, None)
        self._waiter: asyncio.Future[None] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._unattended = False
        self._writer: asyncio.Task[None] | None = None

    def __enter__(self) -> None:
        self._unattended = True
        self._lingering.add(self)

    def __exit__(self, *exc_info: object) -> None:
        self._unattended = False

    def push(self, message: Json, must_arrive: bool = False) -> None:
        """Send a message ahead of the answer. A client that is not reading loses notifications, and nothing else."""
        if must_arrive or (
            len(self._queue) < self._limits.stream_backlog and self._queued < self._limits.response_size
        ):
            self._enqueue(sse.frame(encode(message)))

    def lead_with(self, message: Json) -> None:
        """Put a message ahead of all that were pushed. For use before `deliver`."""
        self._queue.insert(0, sse.frame(encode(message)))

    def begin_stream(self) -> None:
        self._enqueue(sse.KEEP_ALIVE)

    def _enqueue(self, data: bytes) -> None:
        if self.can_stream and not self.ended:
            self._queue.append(data)
            self._queued += len(data)
            self._wake()

    def end(self, answer: object = None, status: int = 200) -> None:
        if not self.ended:
            self.ended, self._last = True, (202 if answer is None else status, answer)
            self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
        elif self._unattended and not self._writer:
            self._writer = asyncio.create_task(self._write())

    def deliver(self) -> Awaitable[None]:
        """Write until the reply has ended or the client has gone."""
        return self._writer or self._write()

    async def _write(self) -> None:
        if not self._watcher:
            self._lingering.add(self)
        streaming = False
        try:
            while self._queue or not self.ended:
                if not self._queue:
                    self._waiter = asyncio.Future()
                    await self._waiter
                    continue
                if not streaming:
                    await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                    streaming = True
                data, self._queue, self._queued = b"".join(self._queue), [], 0
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
        finally:
            self._stop_watching()
        (status, answer), self._last = self._last, (202, None)
        if not streaming:
            return await send_json(self._send, status, answer)
        answers = answer if isinstance(answer, list) else [answer] if answer else []
        await self._send({"type": "http.response.body", "body": b"".join(sse.frame(encode(each)) for each in answers)})
        return None

    def start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    def _stop_watching(self) -> None:
        self._lingering.replies.discard(self)
        if self._watcher:
            self._watcher.cancel()
            self._watcher = None  # its traceback leads back here, and the cycle would keep the answer in memory

    async def _watch(self) -> None:
        while True:
            try:
                async with asyncio.timeout(_KEEP_ALIVE):
                    if (await self._receive())["type"] == "http.disconnect":
                        break
            except TimeoutError:
                if not self._queue:
                    self.begin_stream()
        if not self.ended:
            self.end()
            if self.on_disconnect:
                self.on_disconnect()
