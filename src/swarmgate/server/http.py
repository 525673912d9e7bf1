"""An HTTP/1.1 server for ASGI applications, built on httptools' parser.

The gateway has a server of its own because it must bound what a slow or hostile client can hold, and uvicorn's
settings offer no deadline for a request to arrive or for a response to be read. The server speaks neither HTTP/2
nor WebSocket, and sends no lifespan events.

`HttpServer` accepts connections and runs the application. Each `HttpConnection` parses its requests into a queue, and
has them answered one at a time. A `RequestCycle` is one request's `receive` and `send`.
"""

import asyncio
import logging
import re
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache, partial
from http import HTTPStatus
from typing import cast
from urllib.parse import unquote

import httptools
from msgspec import Struct
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from swarmgate.protocol import jsonrpc
from swarmgate.server.tls import TlsListener

log = logging.getLogger(__name__)

BACKLOG = 2048
_MAX_HEAD = 64 * 1024  # The longest resource URI still fits in this many bytes when it is encoded as a header.
_MAX_BUFFERED = 64 * 1024  # Reading pauses while the application has not taken this many bytes of a body.
_MAX_PIPELINED = 128  # One read can hold thousands of tiny requests, and each takes far more memory than its bytes.
_MAX_IDLE_TASKS = 128
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_CLOSE = b"connection: close\r\n\r\n"
_BODILESS_STATUSES = frozenset({204, 304})
# ASGI requires a response's header names to be in lower case. Only the server may choose a transfer encoding.
_are_header_lines = re.compile(rb"(?:(?!transfer-encoding:)[!#$%&'*+.^_`|~0-9a-z-]+: [\t -~\x80-\xff]*\r\n)*").fullmatch


class _PipelineFull(Exception):
    """Stops the parser when too many requests wait on one connection."""


@lru_cache(16)
def _first_lines(status: int, second: float) -> bytes:
    """Return the status line and the Date header, which are formatted once a second."""
    date = formatdate(second, usegmt=True).encode()
    return b"HTTP/1.1 %d %b\r\ndate: %b\r\n" % (status, _PHRASES.get(status, b""), date)


@lru_cache(16)
def _read_path(target: bytes) -> tuple[bytes, str]:
    """Return a request's path as it was sent and decoded. RFC 9112 also allows the target to be a whole URL."""
    raw_path = target if target.startswith((b"/", b"*")) else httptools.parse_url(target).path or b"/"
    return raw_path, unquote(raw_path.decode("ascii"))


def _error_response(status: int, message: str) -> bytes:
    """Return a whole response that ends the connection. Its body is a JSON-RPC error, like the application's own."""
    code = jsonrpc.INTERNAL_ERROR if status == 500 else jsonrpc.INVALID_REQUEST
    body = jsonrpc.encode(jsonrpc.response(None, jsonrpc.RpcError(code, message)))
    headers = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(body)
    return _first_lines(status, time.time() // 1) + headers + body


class HttpServer:
    """Serves `app` on one socket. A client has `timeout` seconds to begin a request, to finish it, or to read more."""

    def __init__(self, app: ASGIApp, timeout: float) -> None:
        self.app = app
        self.timeout = timeout
        self.scheme = "http"
        self.connections: set[HttpConnection] = set()
        self._tasks: set[asyncio.Task[None]] = set()  # A request's task may outlive its connection.
        self._idle: list[asyncio.Future[RequestCycle]] = []  # Each is a task that waits for another request.

    async def start(self, listener: socket.socket, tls: Callable[[], ssl.SSLContext] | None = None) -> None:
        """Begin to accept. With `tls`, which is asked for each connection's context, only HTTPS is served."""
        self._loop = asyncio.get_running_loop()
        self.scheme = "https" if tls else "http"
        self._listening: TlsListener | asyncio.Server
        connection = partial(HttpConnection, self)
        if tls:
            refusal = partial(_error_response, 400, "This port serves HTTPS. Use https:// in the URL.")
            self._listening = TlsListener(listener, tls, connection, refusal, self.timeout)
        else:
            self._listening = await self._loop.create_server(connection, sock=listener, backlog=BACKLOG)

    def answer(self, cycle: "RequestCycle") -> None:
        """Run the application for a request. Waking an idle task costs much less than making one."""
        if self._idle:
            self._idle.pop().set_result(cycle)
        else:
            self._tasks.add(task := self._loop.create_task(self._answer_each([cycle])))
            task.add_done_callback(self._tasks.discard)

    async def _answer_each(self, first: list["RequestCycle"]) -> None:
        """Answer one request after another. A task that has been cancelled ends, so that no other request sees that."""
        task, cycle = asyncio.current_task(), first.pop()
        assert task
        while True:
            try:
                if not cycle.ended:
                    await self.app(cycle.scope, cycle.receive, cycle.send)
            except Exception:
                log.exception("A request failed inside the gateway")
            finally:
                if not cycle.ended:
                    cycle.fail()
            if task.cancelling() or len(self._idle) >= _MAX_IDLE_TASKS:
                return
            del cycle
            self._idle.append(waiter := self._loop.create_future())
            cycle = await waiter

    async def wind_down(self, grace: float) -> None:
        """Stop accepting, and move the clients off their connections without failing a request.

        Closing an idle connection races with its client's next request. So for `grace` seconds each response tells its
        client to connect anew, and only the connections that stay silent are closed.
        """
        app = self.app

        async def closing_app(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_closing(message: Message) -> None:
                if message["type"] == "http.response.start":
                    message = {**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]}
                await send(message)

            await app(scope, receive, send_closing)

        self.app = closing_app
        self._listening.close()
        await asyncio.sleep(grace)
        for connection in list(self.connections):
            connection.close_when_idle()
        await asyncio.sleep(grace / 5)  # A request that has just arrived gets time to become a call.

    async def stop(self, grace: float) -> None:
        """Stop listening, give the responses under way `grace` seconds to reach their clients, and cut off the rest."""
        self._listening.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self.connections or len(self._tasks) > len(self._idle):
                    for connection in list(self.connections):
                        connection.close_when_idle()
                    await asyncio.sleep(0.005)
        for connection in list(self.connections):
            connection.transport.abort()
        self._idle.clear()
        tasks = self._tasks | (self._listening.handshakes if isinstance(self._listening, TlsListener) else set())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class HttpConnection(asyncio.Protocol):
    """One client's connection. The methods whose names begin with `on_` are the parser's callbacks."""

    def __init__(self, server: HttpServer) -> None:
        self.server = server
        self.drained: asyncio.Event | None = None  # This is present while the transport's buffer is full.
        self.loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._queue: deque[RequestCycle] = deque()  # The first is being answered, and the rest were pipelined.
        self._receiving = False  # A request has begun to arrive, and has not ended.
        self._incoming: RequestCycle | None = None  # This is the request whose body is arriving.
        self._target = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._unparsed = 0  # This many bytes have come since the parser last gave out a head or a piece of body.
        self._reading_paused = False
        self._closing = False  # Further input is thrown away.
        self._last_response = b""  # This error response is sent once the requests ahead of it have been answered.
        self._deadline: float | None = None  # This is present while the connection waits for the client to send.
        self._deadline_timer: asyncio.TimerHandle | None = None
        self._reader_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        client, server = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        self._common_scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "scheme": self.server.scheme,
            "root_path": "",
            "client": client and client[:2],
            "server": server and server[:2],
        }
        self.server.connections.add(self)
        self.update_flow_control()

    def connection_lost(self, exc: Exception | None) -> None:
        self.server.connections.discard(self)
        self._closing = True
        self._abandon_requests()
        for timer in (self._deadline_timer, self._reader_timer):
            if timer:
                timer.cancel()
        if self.drained:
            self.drained.set()
        del self._parser  # It points back here, and the cycle would wait for the garbage collector.

    # Reading requests.

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        self._unparsed += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserCallbackError as error:
            if isinstance(error.__context__, _PipelineFull):
                self._refuse(429, f"At most {_MAX_PIPELINED} requests may wait on one connection.")
            else:
                self._refuse(400, "The request's target is not a valid URL.")
        except httptools.HttpParserError as error:
            self._refuse(400, f"The request is not valid HTTP/1.1: {error}.")
        if self._receiving or len(self._queue) != 1:
            if self._unparsed > _MAX_HEAD and not self._closing:
                self._refuse(431, f"The request's headers are larger than {_MAX_HEAD // 1024}KB.")
            self.update_flow_control()

    def eof_received(self) -> bool:
        """Close in the next turn of the loop, so that a response that is only waiting to be written still leaves."""
        self.loop.call_soon(self._abandon_requests)
        self.loop.call_soon(self._close)
        return self.transport.can_write_eof()  # A TLS transport cannot stay half open.

    def on_message_begin(self) -> None:
        self._receiving = True
        self._deadline = None
        self._target = b""
        self._headers = []

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip()))  # The parser drops only the spaces before a value.

    def on_headers_complete(self) -> None:
        parser, queue = self._parser, self._queue
        raw_path, _, query = self._target.partition(b"?")
        raw_path, path = _read_path(raw_path)
        version = parser.get_http_version()
        scope = {
            **self._common_scope,
            "http_version": version,
            "method": parser.get_method().decode(),
            "path": path,
            "raw_path": raw_path,
            "query_string": query,
            "headers": self._headers,
        }
        self._headers = []  # Trailers end up here, so they cannot pose as headers.
        self._unparsed = 0
        cycle = RequestCycle(self, scope, version == "1.1" and parser.should_keep_alive())
        if not queue:
            self.server.answer(cycle)
        elif len(queue) >= _MAX_PIPELINED:
            raise _PipelineFull
        queue.append(cycle)
        self._incoming = cycle

    def on_body(self, piece: bytes) -> None:
        self._unparsed = 0
        if (cycle := self._incoming) and not cycle.ended:
            cycle.pieces.append(piece)
            cycle.buffered += len(piece)
            if cycle.waiters:
                cycle.wake()

    def on_message_complete(self) -> None:
        if cycle := self._incoming:
            cycle.more_body = False
            if cycle.waiters:
                cycle.wake()
        self._receiving = False
        self._incoming = self._deadline = None

    def _decline_upgrade(self, rest: bytes) -> None:
        """Answer a request for another protocol in this one, as RFC 9110 allows. Java's client asks for h2c by default.

        The parser has stopped after the head, and would skip the body. So the request, which has not begun to run, is
        withdrawn, and a new parser reads it again without its Upgrade header.
        """
        cycle = self._queue[-1]
        scope = cycle.scope
        if scope["method"] == "CONNECT":  # What follows it is not HTTP.
            cycle.keep_alive, self._closing = False, True
            return
        self._queue.pop().end()
        first = b"%b %b HTTP/%b" % (scope["method"].encode(), self._target, scope["http_version"].encode())
        fields = (b": ".join(field) for field in scope["headers"] if field[0] != b"upgrade")
        self._parser = httptools.HttpRequestParser(self)
        self.data_received(b"\r\n".join([first, *fields, b"", rest]))

    def update_flow_control(self) -> None:
        """Pause or resume reading, and run the client's deadline if it is the client's turn to send."""
        queue, incoming = self._queue, self._incoming
        is_full = len(queue) > 1 or (incoming is not None and incoming.buffered > _MAX_BUFFERED and not incoming.ended)
        if is_full is not self._reading_paused and not self.transport.is_closing():
            self._reading_paused = is_full
            if is_full:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()
        if self._deadline is None and (not queue or queue[0] is incoming):
            self._deadline = self.loop.time() + self.server.timeout
            if not self._deadline_timer:
                self._check_deadline()

    def _check_deadline(self) -> None:
        """Close the connection if its deadline has passed. One timer serves many requests, which only move the time."""
        self._deadline_timer = None
        if self._deadline is None:
            return
        if (left := self._deadline - self.loop.time()) > 0:
            self._deadline_timer = self.loop.call_later(left, self._check_deadline)
            return
        if self._receiving and not self._closing:
            self._refuse(408, f"The request did not arrive whole within {self.server.timeout:g}s (limits.keep_alive).")
        self._close()

    # Writing responses.

    def finish(self, cycle: "RequestCycle", last: Iterable[bytes]) -> None:
        """Write the last part of the response to `cycle`, and go on to the next request."""
        queue = self._queue
        if not queue or self.transport.is_closing():
            return
        self.transport.writelines(last)
        queue.popleft()
        if not cycle.keep_alive:
            self._last_response = b""
            self._hang_up()
        elif queue:
            self.server.answer(queue[0])
            self.update_flow_control()
        elif self._closing:
            self._hang_up()
        else:
            self.update_flow_control()

    def pause_writing(self) -> None:
        self.drained = asyncio.Event()
        self._watch_reader()

    def resume_writing(self) -> None:
        if self.drained:
            self.drained.set()
            self.drained = None

    def _watch_reader(self, unsent_before: int = 0) -> None:
        """Drop a client that takes nothing for a whole timeout. It would otherwise keep its socket and its response."""
        if self._reader_timer:
            self._reader_timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        if unsent and unsent == unsent_before:
            self.transport.abort()
        elif unsent:
            self._reader_timer = self.loop.call_later(self.server.timeout, self._watch_reader, unsent)

    # Closing.

    def close_when_idle(self) -> None:
        if self._queue:
            self._queue[0].keep_alive = False
        else:
            self._close()

    def _refuse(self, status: int, message: str) -> None:
        """Answer the request that is arriving with an error, after those ahead of it, and then end the connection."""
        self._closing = True
        broken = self._incoming
        if not (broken and broken.has_written):
            self._last_response = _error_response(status, message)
        if broken and not broken.ended:
            broken.end()
            self._queue.remove(broken)
        if not self._queue:
            self._hang_up()

    def _hang_up(self) -> None:
        """End the connection after its last response.

        Closing a socket while the client still sends would reset it, and the client might lose that response. So in
        that case only the sending side is closed, and input is thrown away until the client closes or its time is up.
        """
        self._closing = True
        self._abandon_requests()
        if self.transport.is_closing():
            return
        self.transport.write(self._last_response)
        if self._receiving:
            if self.transport.can_write_eof():
                self.transport.write_eof()
            self.update_flow_control()
        else:
            self._close()

    def _close(self) -> None:
        self._closing = True
        if not self.transport.is_closing():
            self.transport.close()
            self._watch_reader()

    def _abandon_requests(self) -> None:
        while self._queue:
            self._queue.pop().end()


class RequestCycle(Struct, eq=False):
    """One request and its response."""

    _connection: HttpConnection
    scope: Scope
    keep_alive: bool
    pieces: list[bytes] = []  # These parts of the body have arrived, and the application has not taken them.
    buffered: int = 0  # This is the size of `pieces` in bytes.
    more_body: bool = True
    waiters: tuple[asyncio.Future[None], ...] = ()  # Each is a call of `receive` that waits for the client.
    has_written: bool = False
    ended: bool = False  # The response is complete, or the client has gone.
    _body_taken: bool = False
    _continued: bool = False  # The client has been sent `100 Continue`.
    _head: bytes | None = None  # The response's head waits here, to be written together with the start of its body.
    _length_left: int | None = None  # This is present if the response has a Content-Length.
    _is_chunked: bool = False
    _is_bodiless: bool = False

    def end(self) -> None:
        self.ended = True
        if self.waiters:
            self.wake()

    def wake(self) -> None:
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)
        self.waiters = ()

    def fail(self) -> None:
        """End a response that the application left unfinished, so that the client cannot take it for a whole one."""
        last = b"" if self.has_written else _error_response(500, "The gateway failed.")
        self.has_written, self.keep_alive = True, False
        self.end()
        self._connection.finish(self, (last,))

    async def receive(self) -> Message:
        while not self.ended:
            if self.buffered or not (self.more_body or self._body_taken):
                body, self.pieces, self.buffered = b"".join(self.pieces), [], 0
                if self.more_body:
                    self._connection.update_flow_control()
                else:
                    self._body_taken = True
                return {"type": "http.request", "body": body, "more_body": self.more_body}
            if self.more_body and not self.has_written and self._awaits_continue():
                self._connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                self._continued = True
            self.waiters += (waiter := asyncio.get_running_loop().create_future(),)
            await waiter
        return {"type": "http.disconnect"}

    def _awaits_continue(self) -> bool:
        if self._continued or self.scope["http_version"] != "1.1":
            return False
        return any(name == b"expect" and value.lower() == b"100-continue" for name, value in self.scope["headers"])

    async def send(self, message: Message) -> None:
        """Write a part of the response. This waits while the client is behind, and does nothing once it has gone."""
        if self._head is None:
            self._head = self._build_head(message)
            return
        connection = self._connection
        if connection.drained:
            await connection.drained.wait()
        if self.ended:
            return
        if message["type"] != "http.response.body":
            raise RuntimeError(f"Expected http.response.body, but the application sent {message['type']}.")
        body = message.get("body", b"")
        more_body = message.get("more_body")
        parts: tuple[bytes, ...]
        if self._is_bodiless:
            parts = (self._head,)
        elif self._is_chunked:
            chunk = (b"%x\r\n" % len(body), body, b"\r\n") if body else ()
            parts = (self._head, *chunk, b"" if more_body else b"0\r\n\r\n")
        else:
            if self._length_left is not None:
                self._length_left = left = self._length_left - len(body)
                if left and (left < 0 or not more_body):
                    raise RuntimeError("The response's body does not match its Content-Length.")
            parts = (self._head, body)
        self._head = b""
        self.has_written = True
        if more_body:
            connection.transport.writelines(parts)
        else:  # As in `ClientConnection.send`, the writes of one turn of the loop are made together in the next.
            self.end()
            connection.loop.call_soon(connection.finish, self, parts)

    def _build_head(self, message: Message) -> bytes:
        """Return the response's status line and headers, and decide how its body is framed."""
        if message["type"] != "http.response.start":
            raise RuntimeError(f"Expected http.response.start, but the application sent {message['type']}.")
        status, fields = message["status"], list(message.get("headers", ()))
        lines = b"\r\n".join([*map(b": ".join, fields), b""])
        if not _are_header_lines(lines) or lines.count(b"\n") != len(fields):
            raise RuntimeError("A header of the response holds a character that HTTP or ASGI forbids.")
        headers = dict(fields)
        if b"connection" in headers and b"close" in headers[b"connection"].lower():
            self.keep_alive = False
        if status in _BODILESS_STATUSES or self.scope["method"] == "HEAD":
            self._is_bodiless = True
        elif b"content-length" in headers:
            self._length_left = int(headers[b"content-length"])
        elif self.scope["http_version"] == "1.1":
            self._is_chunked = True
            lines += b"transfer-encoding: chunked\r\n"
        if self.more_body and self._awaits_continue():  # It is unknown whether the client will send its body now.
            self.keep_alive = False
        return _first_lines(status, time.time() // 1) + lines + (b"\r\n" if self.keep_alive else _CLOSE)
