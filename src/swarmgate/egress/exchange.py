"""One HTTP request on aiohttp's connection pool and response parser.

`ClientSession` is left out: its cookies, redirects, tracing and payload types are unwanted here, and they cost a fifth
of the CPU of a whole call.
"""

import asyncio
import socket
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage

from swarmgate.egress.errors import TooLarge

Dialer = Callable[[aiohttp.AddrInfoType], socket.socket]

_HEADER_SIZE = 32 * 1024  # content security policies outgrow the parser's own 8KB


class _Handler(ResponseHandler):
    """Takes one reply to each request. The library would queue any more without bound, for the next caller to read."""

    _asked = True
    _held_back = False  # at any time during this reply
    _chunked = False

    def expect(self, bodiless: bool) -> None:
        """The parser is kept from one reply to the next, unless a pause or a trailer may linger in it."""
        self._asked = True
        if self._parser is None or self._held_back or self._chunked or bodiless != self._skip_payload:
            self._held_back = False
            self.set_response_params(skip_payload=bodiless, read_until_eof=True, max_field_size=_HEADER_SIZE)

    def pause_reading(self) -> None:
        self._held_back = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._held_back:  # the library asks after every read, and runs its parser for nothing
            super().resume_reading(resume_parser)

    def feed_data(self, data: tuple[RawResponseMessage, aiohttp.StreamReader], size: int = 0) -> None:
        if self._asked:
            self._asked, self._chunked = 100 <= data[0].code < 200, data[0].chunked
            super().feed_data(data, size)
        elif self.transport:
            self.transport.close()

    def set_exception(self, exc: BaseException, *cause: Any) -> None:
        """The library tells a body's reader nothing when a chunk is malformed, and it would wait for ever."""
        if (body := self._payload) is not None and not body.is_eof() and body.exception() is None:
            body.set_exception(aiohttp.ClientPayloadError("the reply broke off"))
        super().set_exception(exc, *cause)


class ConnectionPool(aiohttp.TCPConnector):
    """It sets no limit on connections, as its callers' own limits bound them."""

    def __init__(self, resolver: AbstractResolver, dialer: Dialer | None, idle: float, cache_dns: bool) -> None:
        super().__init__(
            limit=0, resolver=resolver, socket_factory=dialer, keepalive_timeout=idle, use_dns_cache=cache_dns
        )
        handler: Callable[..., ResponseHandler] = _Handler
        self._factory = partial(handler, loop=self._loop)

    @property
    def idle(self) -> int:
        return sum(protocol.is_connected() for each in self._conns.values() for protocol, _ in each)


def _drop_unsent(connection: Connection) -> None:
    """A plain close waits to send the rest of the request, for ever if the server does not read."""
    if (transport := connection.transport) and not transport.is_closing() and transport.get_write_buffer_size():
        transport.abort()


class HttpResponse:
    """Its body is unread. Leaving `async with` keeps the connection only if the body was read to its end."""

    def __init__(self, connection: Connection, message: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self._connection = connection
        self.status = message.code
        self.headers = message.headers
        self.compressed = message.compression is not None
        self.content = content

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def transport(self) -> asyncio.Transport | None:
        return self._connection.transport

    def release(self) -> None:
        _drop_unsent(self._connection)
        self._connection.release()

    def close(self) -> None:
        _drop_unsent(self._connection)
        self._connection.close()

    async def __aenter__(self) -> "HttpResponse":
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.release()


class Route:
    """A method and a URL, with what is the same in every request to them."""

    def __init__(self, request: aiohttp.ClientRequest) -> None:
        self._request = request
        self._defaults: dict[str, str] | None = None
        url = request.url.with_user(None).with_fragment(None)
        self._line = f"{request.method} {url if request.proxy and not request.is_ssl() else url.raw_path_qs} HTTP/1.1"

    def _head(self, headers: Mapping[str, str], body: bytes | None) -> bytes:
        if self._defaults is None:  # only now, as connecting adds a proxy's credentials
            self._defaults = {name.lower(): value for name, value in self._request.headers.items()}
        sent = {**self._defaults, **headers}
        if body is not None:
            sent["content-length"] = str(len(body))
        head = "\r\n".join([self._line, *map(": ".join, sent.items()), "\r\n"])
        if not head.count("\n") == head.count("\r") == len(sent) + 2 or "\0" in head:
            raise ValueError("a header holds a line break")
        return head.encode(errors="surrogateescape")

    async def send(
        self,
        pool: ConnectionPool,
        timeout: aiohttp.ClientTimeout,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> HttpResponse:
        """Header names are in lower case. Raises aiohttp's errors, or ValueError before anything is sent."""
        try:
            connection = await pool.connect(self._request, [], timeout)
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None
        try:
            protocol, transport = connection.protocol, connection.transport
            if not isinstance(protocol, _Handler) or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            protocol.expect(bodiless=self._request.method == "HEAD")
            transport.write(self._head(headers, body) + (body or b""))
            while True:
                message, content = await protocol.read()
                if message.code == 101:  # no request asks for it, and no final reply would follow
                    raise aiohttp.ClientPayloadError("the reply switches to another protocol")
                if not 100 <= message.code < 200:
                    if transport.get_write_buffer_size():  # answered early, so the rest would run into the next request
                        protocol.force_close()
                    return HttpResponse(connection, message, content)
        except BaseException as error:
            _drop_unsent(connection)
            connection.close()
            if isinstance(error, HttpProcessingError):
                raise aiohttp.ClientPayloadError("the reply is not HTTP") from None
            raise


async def read_capped(response: HttpResponse, limit: int) -> bytes:
    """The body, decompressed. Stops reading as soon as it passes `limit`."""
    chunks, size, content = [], 0, response.content
    if content.is_eof() and content.total_bytes <= limit:
        return content.read_nowait()
    while chunk := await content.readany():
        size += len(chunk)
        if size > limit:
            response.close()
            raise TooLarge
        chunks.append(chunk)
    return b"".join(chunks)
