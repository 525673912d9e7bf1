"""/mcp, as raw ASGI: it is the hot path, and a framework's request objects cost more than the rest of it."""

from collections.abc import Awaitable

from starlette.types import Receive, Scope, Send

from swarmgate.app import Gateway
from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_REQUEST, REFUSED, Json, RpcError, meta_of
from swarmgate.server.inbound import ClientDisconnected, Headers, HttpError, authenticate, read_body, send_json
from swarmgate.server.mcp.exchange import Exchange
from swarmgate.server.mcp.legacy import LegacyHandler
from swarmgate.server.mcp.modern import ModernHandler
from swarmgate.server.mcp.reply import DisconnectWatcher, HttpReply


def _is_modern(headers: Headers, message: Json) -> bool:
    header = headers.get("mcp-protocol-version")
    if header is not None and header not in eras.LEGACY and header != eras.OLD_SSE:
        return True
    return eras.PROTOCOL_VERSION in meta_of(message.get("params") or {})


class McpEndpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._limits = gateway.limits
        self._lingering = DisconnectWatcher()
        self._modern = ModernHandler(gateway)
        self._legacy = LegacyHandler(gateway)

    async def handle(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        """Answer one HTTP request. Raises `HttpError` if it is refused before it is read as JSON-RPC."""
        token = await authenticate(self._gateway, headers)
        accept = headers.get("accept", "*/*")
        can_stream = "text/event-stream" in accept or "*/*" in accept
        reply = HttpReply(receive, send, can_stream, self._limits, self._lingering)
        exchange, body = Exchange(token, headers, reply), None
        try:
            if scope["method"] == "POST":
                data = await read_body(receive, headers, self._limits.request_size)
                body = jsonrpc.decode(data, self._limits.json_depth)
                await self._post(exchange, body, send)
            elif scope["method"] not in ("GET", "DELETE") or _is_modern(headers, {}):
                raise HttpError(405, "Send MCP messages with POST.", {"allow": "POST"})
            elif scope["method"] == "GET":
                await self._legacy.get(exchange)
            else:
                await self._legacy.delete(exchange)
                await send_json(send, 200, None)
        except RpcError as error:
            request_id = body.get("id") if isinstance(body, dict) else None
            response = jsonrpc.response(request_id if jsonrpc.is_id(request_id) else None, error)
            await send_json(send, 429 if error.code == REFUSED else 400, response)
        except AuditUnavailable:
            raise HttpError(503, "The gateway cannot write its audit record. Try again later.") from None
        except ClientDisconnected:
            pass

    def _post(self, exchange: Exchange, body: object, send: Send) -> Awaitable[None]:
        if isinstance(body, list) and body:
            messages = [jsonrpc.check_message(each) for each in body]
            if any(_is_modern(exchange.headers, each) or each.get("method") == "initialize" for each in messages):
                raise RpcError(INVALID_REQUEST, "Send one message in each request, not a batch.")
            return self._legacy.post(exchange, messages)
        message = jsonrpc.check_message(body)
        if _is_modern(exchange.headers, message):
            return self._modern.post(exchange, message)
        if message.get("method") != "initialize":
            return self._legacy.post(exchange, message)
        return self._initialize(exchange, message, send)

    async def _initialize(self, exchange: Exchange, message: Json, send: Send) -> None:
        session_id, response = await self._legacy.initialize(exchange, message)
        await send_json(send, 200, response, {"mcp-session-id": session_id})
