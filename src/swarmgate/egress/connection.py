"""An HTTP/1.1 client connection, and the response that arrives on it.

A connection carries one request at a time and takes exactly one response to it. It is used again only if that response
ended cleanly, the whole request had left, and nothing else arrived. Otherwise one caller could read another's reply.
"""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Iterator
from io import BytesIO
from itertools import chain
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from swarmgate.egress.errors import TooLarge, Unanswered

_HEAD_SIZE = 32 * 1024  # This bounds the headers, and also any other run of bytes that are not body, such as trailers.
_BUFFER_SIZE = 256 * 1024  # Reading from the socket pauses while more than this waits for the caller.
_COMPRESSED_STEP = 16 * 1024
_ZLIB_CODINGS = (b"gzip", b"x-gzip", b"deflate")
_OTHER_CODINGS = (b"br", b"zstd")  # No request asks for these, so a body in one of them is an error.
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS

# This is given a body's size so far, and its whole size if that is known. It returns once more may be read.
MakeRoom = Callable[[int, int | None], Awaitable[None]]


class ClientConnection(asyncio.Protocol):
    """One socket to a server. Its pool sets `on_idle` and `on_closed` to keep track of it."""

    transport: asyncio.Transport

    def __init__(self, host: str) -> None:
        self.host = host
        self.is_opening = True  # No pool has it yet. A proxy's answer to CONNECT must not close it, whatever it says.
        self.loop = asyncio.get_running_loop()
        self.on_idle: Callable[[ClientConnection], None] = lambda connection: None
        self.on_closed: Callable[[ClientConnection], None] = lambda connection: None
        self._response: HttpResponse | None = None

    async def send(self, request: bytes, bodiless: bool) -> "HttpResponse":
        """Send a request, and wait for the head of its response. `bodiless` says that no body will follow the head."""
        response = self._response = HttpResponse(self, bodiless)
        # The writes of one turn of the loop are made together in the next. A write between two calls would push the
        # interpreter out of the processor's caches, which costs more than the write itself.
        self.loop.call_soon(self._write, response, request)
        try:
            await response.changed
        except BaseException:
            response.close()
            raise
        if not response.status:
            raise _invalid_reply(self.host)
        return response

    def _write(self, response: "HttpResponse", request: bytes) -> None:
        if self._response is response and not self.transport.is_closing():
            self.transport.write(request)

    def finish(self, keep_alive: bool) -> None:
        """Offer the connection for another request, now that its response is complete.

        If the server answered before it had read the request, the unsent rest would run into the next request.
        """
        self._response = None
        if keep_alive and not self.transport.get_write_buffer_size():
            self.on_idle(self)
        elif not self.is_opening:
            self.close()

    def close(self) -> None:
        """Hang up at once. A graceful close would wait to send the rest of a request, which may never be read."""
        self.transport.abort()
        self.connection_lost(ConnectionAbortedError())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._response is None:
            self.close()
        else:
            self._response.feed(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.on_closed(self)
        if response := self._response:
            self._response = None
            response.feed_eof(is_clean=exc is None)


class HttpResponse:
    """A response whose body may still be arriving. The caller reads the body, and calls `close` in any case.

    Each response has a parser of its own, which calls the `on_` methods, so no state passes from one to the next.
    """

    status = 0  # It stays 0 until the head of the final response has arrived.
    was_redirected = False  # The request had first gone to another path, and not just one that differs by a last slash.
    is_complete = False  # The whole body has arrived, though the caller may not have read it yet.
    headers: dict[bytes, bytes]  # Names are in lower case. Of a repeated header, this holds the first value.

    _is_broken = False
    _is_paused = False
    _keep_alive = False
    _buffered = 0  # This counts the bytes that have arrived since the caller last read.
    _since_body = 0  # This counts the bytes that have arrived since the last piece of the body.
    _decompressor: "_Decompressor | None" = None

    def __init__(self, connection: ClientConnection, bodiless: bool) -> None:
        self.changed: asyncio.Future[None] = connection.loop.create_future()
        self._connection = connection
        self._bodiless = bodiless
        self._fields: list[tuple[bytes, bytes]] = []
        self._pieces: list[bytes] = []
        self._parser = HttpResponseParser(self)
        # Real servers make these mistakes, and browsers accept them.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def header(self, name: str) -> str | None:
        """The first value of a header, whose name is given in lower case."""
        value = self.headers.get(name.encode())
        return None if value is None else _text(value)

    def all_headers(self) -> list[tuple[str, str]]:
        """Every header in the order received, with names in lower case."""
        return [(_text(name), _text(value)) for name, value in self._fields]

    @property
    def is_compressed(self) -> bool:
        return self._decompressor is not None

    async def read(self, limit: float, make_room: MakeRoom | None = None) -> bytes:
        """The whole body, decompressed. Raises `Unanswered`, or `TooLarge` as soon as the body passes `limit`."""
        if self.is_complete and self._buffered <= limit and self._decompressor is None:
            return b"".join(self._pieces)
        body = BytesIO()  # A list would be far larger than a body that arrives a byte at a time.
        length = self.headers.get(b"content-length", b"").strip()
        whole = int(length) if length.isdigit() and len(length) < 20 and self._decompressor is None else None
        while True:
            if make_room:
                await make_room(body.tell(), whole)
            if not (piece := await self.read_some()):
                return body.getvalue()
            if body.tell() + len(piece) > limit:
                raise TooLarge
            body.write(piece)

    async def read_some(self) -> bytes:
        """The next piece of the body, decompressed, or no bytes at its end. Raises `Unanswered`."""
        decompressor = self._decompressor
        while True:
            if decompressor and (piece := decompressor.read()):
                return piece
            if self._pieces:
                piece = b"".join(self._pieces)
                self._pieces.clear()
                self._buffered = 0
                if decompressor is None:
                    return piece
                decompressor.feed(piece)
            elif self._is_broken or (self.is_complete and decompressor and decompressor.is_unfinished):
                raise _invalid_reply(self._connection.host)
            elif self.is_complete:
                return b""
            else:
                self._resume()
                self.changed = self._connection.loop.create_future()
                await self.changed

    def close(self) -> None:
        """Hang up, unless the whole response has arrived, in which case its connection has already moved on."""
        if not (self.is_complete or self._is_broken):
            self._connection.close()

    def feed(self, data: bytes) -> None:
        """Take bytes from the connection."""
        size = len(data)
        self._buffered += size
        self._since_body += size
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._connection.close()
            return
        if self.is_complete:
            del self._parser  # It refers back to this response, and the cycle would keep the body in memory.
            if self._is_paused:
                self._resume()
            self._connection.finish(self._keep_alive)
        elif self._since_body > _HEAD_SIZE:
            self._connection.close()
            return
        elif not self.status:
            return
        elif self._buffered > _BUFFER_SIZE and not self._is_paused:
            self._is_paused = True
            self._connection.transport.pause_reading()
        if not self.changed.done():
            self.changed.set_result(None)

    def feed_eof(self, is_clean: bool) -> None:
        """Take the end of the connection, which completes only a body that has no length and no chunks."""
        del self._parser
        if self.status and is_clean and b"content-length" not in self.headers:
            codings = b",".join(value for name, value in self._fields if name == b"transfer-encoding")
            self.is_complete = b"chunked" not in codings.lower()
        self._is_broken = not self.is_complete
        if not self.changed.done():
            self.changed.set_result(None)

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._connection.transport.resume_reading()

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second response follows the first")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # A field that follows the body is a trailer, and is dropped.
            self._fields.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        parser, fields = self._parser, self._fields
        status = parser.get_status_code()
        if status < 200:
            if status < 100 or status == 101:
                raise ValueError("no final response can follow this status")
            fields.clear()
            return
        if self._since_body > _HEAD_SIZE and sum(map(len, chain.from_iterable(fields))) > _HEAD_SIZE:
            raise ValueError("the headers are too large")
        self.headers = dict(reversed(fields))
        if b"content-encoding" in self.headers:
            coding = self.headers[b"content-encoding"].strip().lower()
            if coding in _ZLIB_CODINGS or coding in _OTHER_CODINGS:
                self._decompressor = _Decompressor(self._connection.host)
        self.status = status
        self.is_complete = self._bodiless
        self._keep_alive = parser.should_keep_alive()
        self._since_body = 0

    def on_body(self, piece: bytes) -> None:
        if self.is_complete:
            raise ValueError("a body follows a response that has none")
        self._pieces.append(piece)
        self._since_body = 0

    def on_message_complete(self) -> None:
        self.is_complete = self.status != 0  # An informational response leaves the status unset.


class _Decompressor:
    """Unpacks a gzip or deflate body a bounded piece at a time, so that a compression bomb is never held whole."""

    def __init__(self, host: str) -> None:
        self.is_unfinished = False  # The bytes so far end in the middle of a compressed stream.
        self._host = host
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._output: Iterator[bytes] = iter(())

    def feed(self, data: bytes) -> None:
        """Take more of the body. This is called only once `read` has nothing left."""
        self._output = filter(None, self._unpack(data))

    def read(self) -> bytes:
        try:
            return next(self._output, b"")
        except zlib.error:
            raise _invalid_reply(self._host) from None

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        # zlib copies its unread input at every call, so it is given a little at a time.
        for start in range(0, len(data), _COMPRESSED_STEP):
            rest, is_full = data[start : start + _COMPRESSED_STEP], False
            while rest or is_full:
                if self._stream.eof:  # A gzip body may be several streams in a row.
                    self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
                piece = self._stream.decompress(rest, _BUFFER_SIZE)
                self.is_unfinished = not self._stream.eof
                rest = self._stream.unconsumed_tail if self.is_unfinished else self._stream.unused_data
                is_full = self.is_unfinished and len(piece) == _BUFFER_SIZE
                yield piece


def _text(field: bytes) -> str:
    return field.strip(b" \t").decode(errors="surrogateescape")


def _invalid_reply(host: str) -> Unanswered:
    return Unanswered(f"{host} did not send a whole, valid HTTP reply")
