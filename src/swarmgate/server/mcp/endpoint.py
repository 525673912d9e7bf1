"""The entry point of /mcp. It uses ASGI directly, to spare each call a framework's request objects."""

from contextlib import suppress
from typing import Any

from starlette.types import Receive, Scope, Send

from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.auth.tokens import Token
from swarmgate.gateway import Gateway
from swarmgate.protocol import eras, jsonrpc, workspace
from swarmgate.protocol.jsonrpc import INVALID_REQUEST, REFUSED, Json, RpcError, meta_of
from swarmgate.server.inbound import ClientDisconnected, Headers, HttpError, authenticate, read_body, send_json
from swarmgate.server.mcp.exchange import Exchange
from swarmgate.server.mcp.legacy import LegacyHandler
from swarmgate.server.mcp.modern import ModernHandler
from swarmgate.server.mcp.workspace import hold_workspace
from swarmgate.server.reply import DisconnectWatcher, HttpReply

_OLDER_VERSIONS = frozenset({None, *eras.LEGACY, eras.OLD_SSE})


def _is_modern(headers: Headers, message: Json) -> bool:
    """Return whether the version header, or else the message itself, marks a request as modern."""
    if headers.get("mcp-protocol-version") not in _OLDER_VERSIONS:
        return True
    return eras.PROTOCOL_VERSION in meta_of(message.get("params") or {})


class McpEndpoint:
    """Authenticates and parses a request, and passes it to its era's handler."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._watcher = DisconnectWatcher()
        self._modern = ModernHandler(gateway)
        self._legacy = LegacyHandler(gateway)

    async def handle(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        """Answer one HTTP request. Raises `HttpError` if it is refused before it is read as JSON-RPC."""
        token = await authenticate(self._gateway, headers)
        if workspace.HEADER in headers:
            token = self._in_workspace(token, headers[workspace.HEADER])
        accept = headers.get("accept", "*/*")
        can_stream = "text/event-stream" in accept or "*/*" in accept
        limits = self._gateway.limits
        exchange = Exchange(token, headers, HttpReply(receive, send, can_stream, limits, self._watcher))
        body: Any = None
        try:
            if scope["method"] == "POST":
                body = jsonrpc.decode(await read_body(receive, headers, limits.request_size), limits.json_depth)
                if type(body) is list and body:
                    await self._post_batch(exchange, body)
                elif _is_modern(headers, jsonrpc.check_message(body)):
                    await self._modern.post(exchange, body)
                elif body.get("method") != "initialize":
                    await self._legacy.post(exchange, body)
                else:
                    session_id, response = await self._legacy.initialize(exchange, body)
                    await send_json(send, 200, response, {"mcp-session-id": session_id})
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

    def _in_workspace(self, token: Token, secret: str) -> Token:
        if (entered := self._gateway.workspaces.enter(token, secret)) is None:
            raise HttpError(workspace.UNKNOWN, "This gateway does not know the workspace, so the request did not run.")
        return entered

    async def handle_workspace(self, headers: Headers, receive: Receive, send: Send) -> None:
        """Take the folder and environment of a `swarmgate stdio` process. It returns when that process has ended."""
        token, limits = await authenticate(self._gateway, headers), self._gateway.limits
        exchange = Exchange(token, headers, HttpReply(receive, send, True, limits, self._watcher))
        with suppress(ClientDisconnected):
            await hold_workspace(self._gateway, exchange, await read_body(receive, headers, limits.request_size))

    async def _post_batch(self, exchange: Exchange, body: list[Any]) -> None:
        messages = [jsonrpc.check_message(each) for each in body]
        if any(_is_modern(exchange.headers, each) or each.get("method") == "initialize" for each in messages):
            raise RpcError(INVALID_REQUEST, "Send one message in each request, not a batch.")
        await self._legacy.post(exchange, messages)
