"""Writes the reply to one HTTP request: plain JSON if the answer comes first, and otherwise an event stream."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import Struct
from starlette.types import Receive, Send

from swarmgate.config.limits import Limits
from swarmgate.protocol import sse
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.server.inbound import send_json

_WATCH_AFTER = 0.05  # A call that ends within this many seconds is spared a task that watches its connection.
_KEEP_ALIVE = 15.0  # A comment is sent after this many seconds, because proxies end a connection that stays silent.
_ACCEPTED = (202, None)
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class DisconnectWatcher:
    """Starts to watch a reply's connection once the reply has been open for a while. One timer serves all replies."""

    def __init__(self) -> None:
        self.replies: set[HttpReply] = set()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, reply: "HttpReply") -> None:
        self.replies.add(reply)
        if not self._timer:
            self._check(set())

    def _check(self, seen_before: set["HttpReply"]) -> None:
        loop = asyncio.get_running_loop()
        for reply in seen_before & self.replies:
            reply.start_watching(loop)
        self.replies -= seen_before
        self._timer = loop.call_later(_WATCH_AFTER / 2, self._check, set(self.replies)) if self.replies else None


class HttpReply(Struct, eq=False):
    """The reply to one request. A handler may `push` messages, then `end` it, and awaits `deliver` to write it.

    Inside `with reply`, the request's own task is free to run a call. If anything must be written meanwhile, a second
    task is started for it. The usual call writes nothing until it ends, and so needs none.
    """

    _receive: Receive
    _send: Send
    can_stream: bool
    _limits: Limits
    _watcher: DisconnectWatcher
    on_disconnect: Callable[[], None] | None = None
    ended: bool = False
    _queue: list[bytes] = []
    _queued_bytes: int = 0
    _last: tuple[int, object] = _ACCEPTED  # These are the status and the answer that the reply ends with.
    _waiter: asyncio.Future[None] | None = None
    _in_background: bool = False
    _writer: asyncio.Task[None] | None = None
    _watching: asyncio.Task[None] | None = None
    _keep_alive_timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        self._in_background = True
        self._watcher.add(self)

    def __exit__(self, *exc_info: object) -> None:
        self._in_background = False

    def push(self, message: Json, must_arrive: bool = False) -> None:
        """Send a message ahead of the answer. A client that is not reading loses notifications, and nothing else."""
        if must_arrive or (
            len(self._queue) < self._limits.stream_backlog and self._queued_bytes < self._limits.response_size
        ):
            self._enqueue(sse.frame(encode(message)))

    def lead_with(self, message: Json) -> None:
        """Put a message ahead of all that were pushed. This works only before `deliver`."""
        self._queue.insert(0, sse.frame(encode(message)))

    def begin_stream(self) -> None:
        """Turn the reply into an event stream, by sending a comment."""
        self._enqueue(sse.KEEP_ALIVE)

    def _enqueue(self, data: bytes) -> None:
        if self.can_stream and not self.ended:
            self._queue.append(data)
            self._queued_bytes += len(data)
            self._wake()

    def end(self, answer: object = None, status: int = 200) -> None:
        """Set the reply's last message. Without one, a reply that has not become a stream is an empty 202."""
        if not self.ended:
            self.ended = True
            self._last = (202 if answer is None else status, answer)
            self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
        elif self._in_background and not self._writer:
            self._writer = asyncio.create_task(self._write())

    def deliver(self) -> Awaitable[None]:
        """Write until the reply has ended or the client has gone."""
        if self._writer:
            return self._writer
        if self.ended and not self._queue:
            return self._write_json()
        return self._write()

    def _write_json(self) -> Awaitable[None]:
        self._stop_watching()
        status, answer = self._last
        self._last = _ACCEPTED  # A call that is waiting for input keeps this reply, and should not keep its answer too.
        return send_json(self._send, status, answer)

    async def _write(self) -> None:
        if not self._watching:
            self._watcher.add(self)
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
                data, self._queue, self._queued_bytes = b"".join(self._queue), [], 0
                await self._send({"type": "http.response.body", "body": data, "more_body": True})
        finally:
            self._stop_watching()
        if not streaming:
            return await self._write_json()
        answer, self._last = self._last[1], _ACCEPTED
        answers = answer if isinstance(answer, list) else [answer] if answer else []
        await self._send({"type": "http.response.body", "body": b"".join(sse.frame(encode(each)) for each in answers)})
        return None

    def start_watching(self, loop: asyncio.AbstractEventLoop) -> None:
        self._watching = loop.create_task(self._watch())
        self._keep_alive_timer = loop.call_later(_KEEP_ALIVE, self._keep_alive)

    def _stop_watching(self) -> None:
        self._watcher.replies.discard(self)
        if self._watching and self._keep_alive_timer:
            self._keep_alive_timer.cancel()
            self._watching.cancel()
            self._watching = None  # Its traceback leads back here, and the cycle would keep the reply in memory.

    def _keep_alive(self) -> None:
        if not self.ended:
            if not self._queue:
                self.begin_stream()
            self._keep_alive_timer = asyncio.get_running_loop().call_later(_KEEP_ALIVE, self._keep_alive)

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        if not self.ended:
            self.end()
            if self.on_disconnect:
                self.on_disconnect()
