"""The Streamable HTTP transport, in both eras."""

import asyncio
from collections.abc import Mapping
from contextlib import closing, suppress

from swarmgate.clock import Clock
from swarmgate.connectors.base import ConnectionLost, ConnectorError, ReplyTooLarge
from swarmgate.connectors.mcp.endpoint import EVENT_STREAM, Dropped, Endpoint
from swarmgate.connectors.mcp.messages import Unreadable
from swarmgate.connectors.mcp.transport import HANDSHAKES, Gone, Receiver, Transport
from swarmgate.egress import HttpResponse, TooLarge, Unanswered
from swarmgate.protocol import jsonrpc, sse
from swarmgate.protocol.jsonrpc import Json, RequestId, RpcError, encode
from swarmgate.protocol.refusal import Refusal
from swarmgate.tasks import Tasks

_POST = {"content-type": "application/json", "accept": f"application/json, {EVENT_STREAM}"}
_RETRY = 1.0  # seconds before reconnecting, unless the server names its own delay
_MIN_RETRY, _MAX_RETRY = 0.05, 30.0
_FRUITLESS_RESUMPTIONS = 3
_STREAM_TAIL = 64 * 1024  # At most this much is read after a stream's response, to reach the stream's end.
# What a server of one era says, with HTTP 400, to a request of the other. It says so before it runs anything.
_TO_MODERN = (jsonrpc.UNSUPPORTED_VERSION, jsonrpc.INVALID_REQUEST)
_TO_LEGACY = (*_TO_MODERN, jsonrpc.HEADER_MISMATCH, jsonrpc.INVALID_PARAMS)


class HttpTransport(Transport):
    over_http = True

    def __init__(self, endpoint: Endpoint, clock: Clock) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._clock = clock
        self._session: str | None = None
        self._tasks = Tasks()

    async def start(self) -> None:
        """Each request makes its own connection."""

    def _headers(self, *parts: Mapping[str, str]) -> dict[str, str]:
        headers = {"mcp-protocol-version": self.version} if self.version else {}
        if self._session:
            headers["mcp-session-id"] = self._session
        for part in parts:
            headers.update(part)
        return headers

    async def exchange(self, request: Json, headers: Mapping[str, str], related: Receiver) -> Json:
        with closing(await self._endpoint.open("POST", self._headers(_POST, headers), encode(request))) as response:
            if request["method"] == "initialize":
                self._session = response.header("mcp-session-id")
            if response.status != 200 or not _is_stream(response):
                return await self._answer(response.status, await self._endpoint.body(response), request)
            parser = self._endpoint.parser()
            answer = await self._follow(response, parser, request["id"], related)
        return answer or await self._resume(parser, request["id"], related)

    async def _answer(self, status: int, body: bytes, request: Json) -> Json:
        try:
            message = await self._endpoint.message(body) or {}
        except Unreadable as reply:
            raise reply.error if status == 200 else self._endpoint.failure(status) from None
        is_ours = message.get("id") == request["id"] and "method" not in message
        if status == 200 and (is_ours or (message.get("id") is None and "error" in message)):
            return message
        error = RpcError.from_json(message["error"]) if isinstance(message.get("error"), dict) else None
        code, detail = (error.code, error.message) if error else (None, "")
        # The specification says 404 for a lost session. Servers on the TypeScript SDK often say 400.
        if self._session and (
            (status == 404 and not (is_ours and code == jsonrpc.METHOD_NOT_FOUND))
            or (status == 400 and not is_ours and "session" in detail.lower())
        ):
            self._session = None
            self.on_end()
            raise Gone("no longer knows the gateway's session")
        if request["method"] in HANDSHAKES:  # a server in trouble says nothing of its era
            is_answer = status == 400 or (is_ours and status < 500)
        else:
            is_answer = is_ours and not (status == 400 and code in (_TO_LEGACY if self.version else _TO_MODERN))
        if error and is_answer and status not in (401, 403, 429):
            return message
        raise self._endpoint.failure(status, detail)

    async def _follow(
        self, response: HttpResponse, parser: sse.Parser, request_id: RequestId | None, related: Receiver
    ) -> Json | None:
        """Pass on a stream's messages one by one, up to the response if one is awaited."""
        async for event in self._endpoint.events(response, parser):
            try:
                message = await self._endpoint.message(event.data) if event.name == b"message" else None
            except Unreadable as reply:
                raise reply.error from None
            if message and "method" in message:
                related(message)
            elif message and request_id is not None and message.get("id") in (request_id, None):
                await _let_finish(response)
                return message
        return None

    async def _resume(self, parser: sse.Parser, request_id: RequestId, related: Receiver) -> Json:
        """A 2025-11-25 server may close a request's stream and go on when it is asked with `Last-Event-ID`."""
        last_id, delay, fruitless = parser.last_id, parser.retry, 0
        while last_id and self.version and fruitless < _FRUITLESS_RESUMPTIONS:
            await self._clock.sleep(min(max(_RETRY if delay is None else delay, _MIN_RETRY), _MAX_RETRY))
            parser = self._endpoint.parser()
            try:
                with closing(await self._open_stream(last_id)) as response:
                    if response.status != 200:
                        break
                    if answer := await self._follow(response, parser, request_id, related):
                        return answer
            except ReplyTooLarge:
                raise
            except (Refusal, ConnectorError) as error:
                raise ConnectionLost(f"ended its stream before answering, and then {error}") from None
            fruitless = 0 if parser.last_id or parser.retry else fruitless + 1
            last_id, delay = parser.last_id or last_id, delay if parser.retry is None else parser.retry
        raise Dropped("ended its stream before answering")

    async def _open_stream(self, last_id: str | None) -> HttpResponse:
        resume = {"last-event-id": last_id} if last_id else {}
        return await self._endpoint.open("GET", self._headers({"accept": EVENT_STREAM}, resume))

    async def send(self, message: Json) -> None:
        with closing(await self._endpoint.open("POST", self._headers(_POST), encode(message))) as response:
            await self._endpoint.body(response)

    async def listen(self) -> None:
        opened = asyncio.Event()
        self._tasks.spawn(self._listen(opened))
        # A server drops what it has no stream for, but some send no headers until their first event.
        with suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), 0.25)

    async def _listen(self, opened: asyncio.Event) -> None:
        delay, worked = _RETRY, False
        while True:
            with suppress(ConnectorError, Refusal), closing(await self._open_stream(None)) as response:
                opened.set()
                if response.status == 200 and _is_stream(response):
                    delay, worked = _RETRY, True
                    await self._follow(response, self._endpoint.parser(), None, self.on_message)
                elif worked and self._session and response.status in (400, 404):
                    self._session = None
                    self.on_end()
                    return
                elif response.status < 500 and response.status not in (409, 429):
                    return  # it offers no such stream
            opened.set()
            await self._clock.sleep(delay)
            delay = min(delay * 2, _MAX_RETRY)

    async def close(self) -> None:
        await self._tasks.cancel()
        if self._session:
            headers, self._session = self._headers(), None
            with suppress(ConnectorError, Refusal, TimeoutError):
                async with asyncio.timeout(1):
                    (await self._endpoint.open("DELETE", headers)).close()


def _is_stream(response: HttpResponse) -> bool:
    return response.headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")


async def _let_finish(response: HttpResponse) -> None:
    """The end of a stream follows its response closely. Reading it keeps the connection for the next call."""
    if not response.is_complete:
        with suppress(TimeoutError, TooLarge, Unanswered):
            async with asyncio.timeout(0.02):
                await response.read(_STREAM_TAIL)
