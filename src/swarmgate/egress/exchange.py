"""One HTTP request on aiohttp's connection pool and response parser.

`ClientSession` is left out: its cookies, redirects, tracing and payload types are unwanted here, and they cost a fifth
of the CPU of a whole call.
"""

from collections.abc import Mapping

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage


class Response:
    """Its body is unread. Leaving `async with` keeps the connection only if the body was read to its end."""

    def __init__(self, connection: Connection, message: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self._connection = connection
        self.status = message.code
        self.headers = message.headers
        self.content = content

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def release(self) -> None:
        self._connection.release()

    def close(self) -> None:
        self._connection.close()

    async def __aenter__(self) -> "Response":
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._connection.release()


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
        return head.encode()

    async def send(
        self,
        pool: aiohttp.BaseConnector,
        timeout: aiohttp.ClientTimeout,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> Response:
        """Header names are in lower case. Raises aiohttp's errors, or ValueError before anything is sent."""
        try:
            connection = await pool.connect(self._request, [], timeout)
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            protocol.set_response_params(skip_payload=self._request.method == "HEAD", read_until_eof=True)
            transport.write(self._head(headers, body) + (body or b""))
            while True:
                message, content = await protocol.read()
                if not 100 <= message.code < 200:
                    if transport.get_write_buffer_size():  # answered early, so the rest would run into the next request
                        protocol.force_close()
                    return Response(connection, message, content)
        except BaseException as error:
            connection.close()
            if isinstance(error, HttpProcessingError):
                raise aiohttp.ClientPayloadError("the reply is not HTTP") from None
            raise
