"""The Streamable HTTP transport, in both eras."""

import asyncio
from collections.abc import Mapping
from contextlib import closing, suppress

from swarmgate.clock import Clock
from swarmgate.connectors.base import ConnectionLost, ConnectorError, ReplyTooLarge, Request
from swarmgate.connectors.mcp.endpoint import Dropped, Endpoint, is_event_stream, noting_redirect
from swarmgate.connectors.mcp.messages import Unreadable, read_message
from swarmgate.connectors.mcp.transport import HANDSHAKES, Gone, Receiver, Transport
from swarmgate.egress import HttpResponse, TooLarge, Unanswered
from swarmgate.protocol import jsonrpc, sse
from swarmgate.protocol.jsonrpc import Json, RequestId, RpcError, encode
from swarmgate.protocol.refusal import Refusal
from swarmgate.protocol.sse import EVENT_STREAM
from swarmgate.tasks import Tasks

# With these statuses an error is not the server's answer, even if it has the request's id. The call may still run.
_FROM_A_PROXY = (408, 502, 504)
_POST = {"content-type": "application/json", "accept": f"application/json, {EVENT_STREAM}"}
_RETRY = 1.0  # The gateway waits this many seconds before it reconnects, unless the server names its own delay.
_MIN_RETRY, _MAX_RETRY = 0.05, 30.0
_EMPTY_RESUMPTIONS = 3  # A stream is given up after this many resumptions in a row that bring nothing.
_STREAM_TAIL = 64 * 1024  # At most this much is read after a stream's response, to reach the stream's end.
# A server of one era answers a request of the other with HTTP 400 and one of these codes, before it runs anything.
_TO_MODERN = (jsonrpc.UNSUPPORTED_VERSION, jsonrpc.INVALID_REQUEST)
_TO_LEGACY = (*_TO_MODERN, jsonrpc.HEADER_MISMATCH, jsonrpc.INVALID_PARAMS)


class HttpTransport(Transport):
    """Each request is a POST. Its response is the body, or the last message of an event stream."""

    over_http = True

    def __init__(self, endpoint: Endpoint, clock: Clock) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._clock = clock
        self._session: str | None = None
        self.keeps_state = False
        self._session_headers: dict[str, str] = {}
        self._tasks = Tasks()

    async def start(self) -> None:
        """There is nothing to start, since each request takes a connection from the pool."""

    def use_version(self, version: str | None) -> None:
        super().use_version(version)
        self._endpoint.has_session = version is not None
        self._use_session(self._session)

    def _use_session(self, session: str | None) -> None:
        self._session = session
        headers = {"mcp-protocol-version": self.version, "mcp-session-id": session}
        self._session_headers = {name: value for name, value in headers.items() if value}

    def _own_headers(self) -> dict[str, str]:
        """The headers of an HTTP request that carries no JSON-RPC request, and so gets none from the link."""
        return self._session_headers | self._endpoint.delegation_header()

    async def exchange(self, request: Json, headers: Mapping[str, str], related: Receiver, of: Request | None) -> Json:
        endpoint = self._endpoint
        response = await endpoint.open("POST", {**_POST, **self._session_headers, **headers}, encode(request), of)
        try:
            if request["method"] == "initialize":
                self._use_session(response.header("mcp-session-id"))
                self.keeps_state = self._session is not None
            if is_event_stream(response):
                parser = endpoint.parser()
                answer = await self._follow(response, parser, request["id"], related, of)
                return answer or await self._resume(parser, request["id"], related, of)
            message = await read_message(body := await endpoint.body(response, of), endpoint.limits) or {}
        except Unreadable as reply:
            with noting_redirect(response):
                raise reply.error if response.status == 200 else endpoint.failure(response) from None
        finally:
            response.close()
        is_ours = message.get("id") == request["id"] and "method" not in message
        if response.status == 200 and (is_ours or (message.get("id") is None and "error" in message)):
            return message
        with noting_redirect(response):
            return self._error_response(response, body, message, is_ours, request)

    def _error_response(self, response: HttpResponse, body: bytes, message: Json, is_ours: bool, request: Json) -> Json:
        """Return a message that came with a failing status, if it answers the request. Otherwise raise."""
        status = response.status
        error = RpcError.from_json(message["error"]) if isinstance(message.get("error"), dict) else None
        code, detail = (error.code, error.message) if error else (None, "")
        # The specification says 404 for a lost session. Servers on the TypeScript SDK often say 400.
        if self._session and (
            (status == 404 and not (is_ours and code == jsonrpc.METHOD_NOT_FOUND))
            or (status == 400 and not is_ours and "session" in detail.lower())
        ):
            self._use_session(None)
            self.on_end()
            raise Gone("no longer knows the gateway's session")
        if request["method"] in HANDSHAKES:  # The error of a server that is in trouble says nothing about its era.
            is_answer = status == 400 or (is_ours and status < 500)
        else:
            is_answer = is_ours and not (status == 400 and code in (_TO_LEGACY if self.version else _TO_MODERN))
        if error and is_answer and status not in (401, 403, 429, *_FROM_A_PROXY):
            return message
        raise self._endpoint.failure(response, body, detail)

    async def _follow(
        self,
        response: HttpResponse,
        parser: sse.Parser,
        request_id: RequestId | None,
        related: Receiver,
        of: Request | None = None,
    ) -> Json | None:
        """Pass on a stream's messages one by one, up to the response if one is awaited."""
        endpoint = self._endpoint
        while events := await endpoint.next_events(response, parser, of.caller.make_room if of else None, of):
            for event in events:
                try:
                    message = await read_message(event.data, endpoint.limits) if event.name == b"message" else None
                except Unreadable as reply:
                    raise reply.error from None
                if message and "method" in message:
                    related(message)
                elif message and request_id is not None and message.get("id") in (request_id, None):
                    if not response.is_complete:
                        await _let_finish(response)
                    return message
        return None

    async def _resume(
        self,
        parser: sse.Parser,
        request_id: RequestId,
        related: Receiver,
        of: Request | None,
    ) -> Json:
        """Ask for the rest of a stream with `Last-Event-ID`, since a 2025-11-25 server may close one early."""
        last_id, delay, empty = parser.last_id, parser.retry, 0
        while last_id and self.version and empty < _EMPTY_RESUMPTIONS:
            await self._clock.sleep(min(max(_RETRY if delay is None else delay, _MIN_RETRY), _MAX_RETRY))
            parser = self._endpoint.parser()
            try:
                with closing(await self._open_stream(last_id)) as response:
                    if response.status != 200:
                        break
                    if answer := await self._follow(response, parser, request_id, related, of):
                        return answer
            except ReplyTooLarge:
                raise
            except (Refusal, ConnectorError) as error:
                raise ConnectionLost(f"ended its stream before answering, and then {error}") from None
            empty = 0 if parser.last_id or parser.retry else empty + 1
            last_id, delay = parser.last_id or last_id, delay if parser.retry is None else parser.retry
        raise Dropped("ended its stream before answering")

    async def _open_stream(self, last_id: str | None) -> HttpResponse:
        resume = {"last-event-id": last_id} if last_id else {}
        return await self._endpoint.open("GET", {"accept": EVENT_STREAM, **self._own_headers(), **resume})

    async def send(self, message: Json) -> None:
        with closing(await self._endpoint.open("POST", _POST | self._own_headers(), encode(message))) as response:
            await self._endpoint.body(response)

    async def listen(self) -> None:
        opened = asyncio.Event()
        self._tasks.spawn(self._listen(opened))
        # A server drops messages until the stream is open. The wait is short, as some send no headers before an event.
        with suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), 0.25)

    async def _listen(self, opened: asyncio.Event) -> None:
        delay, worked = _RETRY, False
        while True:
            with suppress(ConnectorError, Refusal), closing(await self._open_stream(None)) as response:
                opened.set()
                if is_event_stream(response):
                    delay, worked = _RETRY, True
                    await self._follow(response, self._endpoint.parser(), None, self.on_message)
                elif worked and self._session and response.status in (400, 404):
                    self._use_session(None)
                    self.on_end()
                    return
                elif response.status < 500 and response.status not in (409, 429):
                    return  # The server offers no such stream.
            opened.set()
            await self._clock.sleep(delay)
            delay = min(delay * 2, _MAX_RETRY)

    async def close(self) -> None:
        await self._tasks.cancel()
        if self._session:
            headers = self._session_headers
            self._use_session(None)
            with suppress(ConnectorError, Refusal, TimeoutError):
                async with asyncio.timeout(1):
                    (await self._endpoint.open("DELETE", headers | self._endpoint.delegation_header())).close()


async def _let_finish(response: HttpResponse) -> None:
    """Wait briefly for the end of a stream that has answered, so that its connection can serve the next call."""
    with suppress(TimeoutError, TooLarge, Unanswered):
        async with asyncio.timeout(0.02):
            await response.read(_STREAM_TAIL)
