"""The ASGI application."""

from collections.abc import Awaitable

from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from swarmgate.app import Gateway
from swarmgate.console.routes import console_routes
from swarmgate.protocol import jsonrpc
from swarmgate.server.a2a.endpoint import A2A_PATHS, A2aEndpoint
from swarmgate.server.api import api_routes
from swarmgate.server.inbound import Headers, HttpError, headers_of, send_json
from swarmgate.server.mcp.endpoint import McpEndpoint
from swarmgate.server.metrics import METRICS, metrics_route
from swarmgate.server.origins import Origins
from swarmgate.server.signin import METADATA, metadata_routes
from swarmgate.storage.redis import StoreUnavailable

_MCP = ("/mcp", "/mcp/")
_HEALTH = ("/healthz", "/readyz", METRICS)  # monitors ask by address, whatever the gateway's name is


class GatewayApp:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._origins = Origins(gateway.config)
        self._mcp = McpEndpoint(gateway)
        self._a2a = A2aEndpoint(gateway)
        health = [Route("/healthz", self._alive), Route("/readyz", self._ready), metrics_route(gateway)]
        self._rest = Starlette(
            routes=[*health, *api_routes(gateway), *console_routes(gateway), *metadata_routes(gateway.config)]
        )
        self._cors = CORSMiddleware(
            lambda scope, receive, send: self._route(scope, headers_of(scope), receive, send),
            allow_origins=sorted(self._origins.allowed),
            allow_methods=("POST", "GET", "DELETE"),
            allow_headers=("*",),  # Mcp-Param-* headers are named by the tools
            expose_headers=("mcp-session-id", "www-authenticate"),
            allow_private_network=True,
        )

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        headers = headers_of(scope)
        if headers.get("origin") in self._origins.allowed and scope["path"].startswith((*_MCP, *A2A_PATHS, METADATA)):
            return self._cors(scope, receive, send)
        return self._route(scope, headers, receive, send)

    async def _route(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        try:
            if scope["path"] not in _HEALTH:
                self._origins.check(headers)
            if scope["path"] in _MCP:
                await self._mcp(scope, headers, receive, send)
            elif scope["path"] in A2A_PATHS:
                await self._a2a(scope, headers, receive, send)
            else:
                await self._rest(scope, receive, send)
        except StoreUnavailable:
            away = jsonrpc.RpcError(jsonrpc.REFUSED, "The gateway cannot reach its shared store (Redis). Try again.")
            await send_json(send, 503, jsonrpc.response(None, away), {"retry-after": "2"})
        except HttpError as error:
            code = jsonrpc.INVALID_REQUEST if error.status in (400, 405, 406, 413, 415) else jsonrpc.REFUSED
            await send_json(
                send, error.status, jsonrpc.response(None, jsonrpc.RpcError(code, str(error))), error.headers
            )

    async def _alive(self, request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def _ready(self, request: Request) -> JSONResponse:
        """A dead connector costs only its own tools, so it does not make the gateway unready."""
        gateway, status = self._gateway, "ok"
        if gateway.pipeline.draining:
            status = "stopping"
        elif not await gateway.audit_works():
            status = "audit_unavailable"
        elif not gateway.catalogue.ready:
            status = "starting"
        redis = gateway.installation.redis  # without it queries go on, so the replica stays ready
        stores = {"redis": "unavailable" if redis.failure else "ok"} if redis else {}
        return JSONResponse({"status": status, **stores}, 200 if status == "ok" else 503)
