"""One inbound connection. uvicorn alone would wait for ever for a request or a reader, and take endless headers."""

import asyncio
from functools import partial
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from swarmgate.protocol import jsonrpc

_MAX_HEAD = 64 * 1024  # bytes; the longest resource URI still fits, encoded as a header
_PLAIN_REPLY = b"HTTP/1.1 200 OK\r\n%b: %b\r\ncontent-length: %d\r\ncontent-type: application/json\r\n\r\n%b"


async def _send(cycle: RequestResponseCycle, message: Any) -> None:
    """ASGI's `send`, where a reply's start may carry its JSON `body`.

    The usual such reply is written in one piece. In two, it costs two system calls and wakes the client twice.
    """
    if "status" not in message or (body := message.get("body")) is None:
        return await cycle.send(message)
    is_plain = body and message["status"] == 200 and len(message["headers"]) == 2 and cycle.scope["method"] == "POST"
    if is_plain and cycle.keep_alive and cycle.default_headers and not (cycle.disconnected or cycle.flow.write_paused):
        cycle.transport.write(_PLAIN_REPLY % (*cycle.default_headers[0], len(body), body))  # that header is the date
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        return cycle.on_response()
    await cycle.send(message)
    return await cycle.send({"type": "http.response.body", "body": body})


class HttpConnection(HttpToolsProtocol):
    """One timer serves all of its requests: waiting only notes a time, which the timer looks at when it rings."""

    _receiving = False
    _head_size: int | None = None  # while the headers are arriving
    _due: float | None = None  # while the client is awaited
    _patience: asyncio.TimerHandle | None = None
    _unread: asyncio.TimerHandle | None = None  # while a reply waits for the client to take it

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._patience:
            self._patience.cancel()
        self._stop_watching()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > _MAX_HEAD:
                return self._refuse_head()
        if self._receiving or self.cycle is None or self.cycle.response_complete:
            self._start_waiting()
        return None

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._receiving, self._head_size, self._due = True, 0, None

    def on_headers_complete(self) -> None:
        self._head_size = None
        super().on_headers_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        super()._start_asgi_task(cycle, lambda scope, receive, _: app(scope, receive, partial(_send, cycle)))

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._receiving, self._due = False, None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_reader()

    def resume_writing(self) -> None:
        super().resume_writing()
        if not self.transport.is_closing():
            self._stop_watching()

    def on_response_complete(self) -> None:
        if self.transport.is_closing():
            self._watch_reader()
        elif self.pipeline:
            super().on_response_complete()
        else:
            self.flow.resume_reading()
            self._start_waiting()

    def _watch_reader(self, before: int = 0) -> None:
        """Closing waits until all is sent, so a client that reads nothing would keep its socket and its reply."""
        self._stop_watching()
        if (unsent := self.transport.get_write_buffer_size()) and unsent == before:
            self.transport.abort()
        elif unsent:
            self._unread = self.loop.call_later(self.timeout_keep_alive, self._watch_reader, unsent)

    def _stop_watching(self) -> None:
        if self._unread:
            self._unread.cancel()
            self._unread = None

    def _start_waiting(self) -> None:
        self._due = self._due or self.loop.time() + self.timeout_keep_alive
        self._patience = self._patience or self.loop.call_later(self.timeout_keep_alive, self._look)

    def _look(self) -> None:
        self._patience = None
        if self._due and (left := self._due - self.loop.time()) > 0:
            self._patience = self.loop.call_later(left, self._look)
        elif self._due:
            self._give_up()

    def _refuse_head(self) -> None:
        self._refuse(HTTPStatus(431), f"The request's headers are larger than {_MAX_HEAD // 1024}KB.")

    def _give_up(self) -> None:
        if self._receiving and (self._head_size is not None or not self.cycle.response_started):
            message = f"The request did not arrive whole within {self.timeout_keep_alive}s (limits.keep_alive)."
            self._refuse(HTTPStatus(408), message)
        self.transport.close()
        self._watch_reader()

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        if self.transport.is_closing():
            return
        body = jsonrpc.encode(jsonrpc.response(None, jsonrpc.RpcError(jsonrpc.INVALID_REQUEST, message)))
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\nconnection: close\r\n"
        self.transport.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        self.transport.close()
