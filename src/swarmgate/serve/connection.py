"""One inbound connection. uvicorn alone would wait for ever for a request or a reader, and take endless headers."""

import asyncio
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from swarmgate.protocol import jsonrpc

_MAX_HEAD = 64 * 1024  # bytes; the longest resource URI still fits, encoded as a header


class _WholeReplies:
    """Sends a reply's head with its body. Apart, they cost two system calls and wake the client twice."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self._started = False
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._started and b"\r\ncontent-length: " in data:  # its body follows without a wait
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""
        self._started = True


class Connection(HttpToolsProtocol):
    """A request that arrives in one piece, as nearly all do, costs no timer."""

    _receiving = False
    _head_size: int | None = None  # while the headers are arriving
    _patience: asyncio.TimerHandle | None = None
    _unread: asyncio.TimerHandle | None = None  # while a reply waits for the client to take it

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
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
        self._receiving, self._head_size = True, 0
        self._stop_waiting()

    def on_headers_complete(self) -> None:
        self._head_size = None
        super().on_headers_complete()
        if self.cycle and self.cycle.scope is self.scope and self.scope["method"] == "POST":
            self.cycle.transport = _WholeReplies(self.transport)  # type: ignore[assignment]

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._receiving = False
        self._stop_waiting()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_reader()

    def resume_writing(self) -> None:
        super().resume_writing()
        if not self.transport.is_closing():
            self._stop_watching()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.transport.is_closing():
            self._watch_reader()

    def timeout_keep_alive_handler(self) -> None:
        super().timeout_keep_alive_handler()
        self._watch_reader()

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
        self._patience = self._patience or self.loop.call_later(self.timeout_keep_alive, self._give_up)

    def _stop_waiting(self) -> None:
        if self._patience:
            self._patience.cancel()
            self._patience = None

    def _refuse_head(self) -> None:
        self._refuse(HTTPStatus(431), f"The request's headers are larger than {_MAX_HEAD // 1024}KB.")

    def _give_up(self) -> None:
        if self._receiving and (self._head_size is not None or not self.cycle.response_started):
            message = f"The request did not arrive whole within {self.timeout_keep_alive}s (limits.keep_alive)."
            self._refuse(HTTPStatus(408), message)
        self.transport.close()

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        if self.transport.is_closing():
            return
        body = jsonrpc.encode(jsonrpc.response(None, jsonrpc.RpcError(jsonrpc.INVALID_REQUEST, message)))
        head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\nconnection: close\r\n"
        self.transport.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        self.transport.close()
