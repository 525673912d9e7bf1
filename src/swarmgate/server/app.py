"""The ASGI application, which checks where a request comes from and routes it."""

from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from swarmgate.console.routes import console_routes
from swarmgate.gateway import Gateway
from swarmgate.protocol import a2a, jsonrpc, workspace
from swarmgate.reload.certificate import covers
from swarmgate.server.a2a.endpoint import A2A_PATHS, A2aEndpoint
from swarmgate.server.api import api_routes
from swarmgate.server.inbound import Headers, HttpError, headers_of, rate_limited, send_json
from swarmgate.server.mcp.endpoint import McpEndpoint
from swarmgate.server.metrics import METRICS, metrics_route
from swarmgate.server.origins import Origins
from swarmgate.server.signin import METADATA, metadata_routes
from swarmgate.storage.redis import StoreUnavailable

_MCP = ("/mcp", "/mcp/")
_HEALTH = ("/healthz", "/readyz", METRICS)  # Monitors ask by address, whatever the gateway's name is.
_CORS_PATHS = (*_MCP, *A2A_PATHS, METADATA)


def _with_lower_case_headers(scope: Scope) -> Scope:
    """Return the scope as Starlette needs it. ASGI allows a server to keep the case of header names."""
    return {**scope, "headers": [(name.lower(), value) for name, value in scope["headers"]]}


async def _serve_other_scope(scope: Scope, receive: Receive, send: Send) -> None:
    """Acknowledge lifespan events, and turn a WebSocket away."""
    if scope["type"] == "lifespan":
        for stage in ("startup", "shutdown"):
            await receive()
            await send({"type": f"lifespan.{stage}.complete"})
    elif scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.close"})
    else:
        raise ValueError(f"The gateway does not serve ASGI scopes of type {scope['type']!r}.")


async def _refuse(send: Send, path: str, refusal: HttpError) -> None:
    """Answer a request that was refused before it was read as JSON-RPC."""
    code = jsonrpc.INVALID_REQUEST if refusal.status in (400, 405, 406, 413, 415) else jsonrpc.REFUSED
    error = jsonrpc.RpcError(code, str(refusal))
    if path in A2A_PATHS:
        error = a2a.with_http_details(error, refusal.status)
    await send_json(send, refusal.status, jsonrpc.response(None, error), refusal.headers)


class GatewayApp:
    """A gateway as a standard ASGI 3 application. Whoever opened the gateway also starts and drains it."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._origins = Origins(gateway.config, self._is_certified)
        self._mcp = McpEndpoint(gateway)
        self._a2a = A2aEndpoint(gateway)
        health = [Route("/healthz", self._alive), Route("/readyz", self._ready), metrics_route(gateway)]
        self._other_routes = Starlette(
            routes=[
                *health,
                *api_routes(gateway),
                *console_routes(gateway),
                *metadata_routes(gateway.installation.settings),
            ]
        )
        self._cors = CORSMiddleware(
            lambda scope, receive, send: self._route(scope, headers_of(scope), receive, send),
            allow_origins=sorted(self._origins.allowed),
            allow_methods=("POST", "GET", "DELETE"),
            allow_headers=("*",),  # The tools choose the names of the Mcp-Param-* headers.
            expose_headers=("mcp-session-id", "www-authenticate"),
            allow_private_network=True,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await _serve_other_scope(scope, receive, send)
        headers = headers_of(scope)
        if "origin" in headers and headers["origin"] in self._origins.allowed and scope["path"].startswith(_CORS_PATHS):
            return await self._cors(_with_lower_case_headers(scope), receive, send)
        return await self._route(scope, headers, receive, send)

    async def _route(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        path = scope["path"]
        try:
            if path not in _HEALTH:
                self._origins.check(headers.get("host", ""), headers.get("origin"))
            if path in _MCP:
                await self._mcp.handle(scope, headers, receive, send)
            elif path in A2A_PATHS:
                await self._a2a.handle(scope, headers, receive, send)
            elif path == workspace.PATH and scope["method"] == "POST":
                await self._mcp.handle_workspace(headers, receive, send)
            else:
                await self._other_routes(_with_lower_case_headers(scope), receive, send)
        except StoreUnavailable:
            away = HttpError(503, "The gateway cannot reach its shared store (Redis). Try again.", {"retry-after": "2"})
            await _refuse(send, path, away)
        except HttpError as error:
            await _refuse(send, path, rate_limited(self._gateway, scope, error))

    def _is_certified(self, host: str) -> bool:
        certificate = self._gateway.reloader.certificate
        return certificate is not None and covers(certificate.leaf, host)

    async def _alive(self, request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def _ready(self, request: Request) -> JSONResponse:
        """Report whether calls can be served. A dead connector costs only its own tools, so it does not count."""
        gateway, status = self._gateway, "ok"
        if gateway.pipeline.draining:
            status = "stopping"
        elif not await gateway.audit_works():
            status = "audit_unavailable"
        elif not gateway.catalogue.ready:
            status = "starting"
        redis = gateway.installation.redis  # Queries go on without Redis, so the replica stays ready.
        stores = {"redis": "unavailable" if redis.failure else "ok"} if redis else {}
        return JSONResponse({"status": status, **stores}, 200 if status == "ok" else 503)
