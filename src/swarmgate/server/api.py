"""The admin API: `POST /api/OPERATION`, with the admin operation's arguments as a JSON object."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from swarmgate.admin import OPERATIONS, Admin, perform
from swarmgate.errors import SwarmgateError
from swarmgate.gateway import Gateway
from swarmgate.protocol.jsonrpc import RpcError, decode, encode
from swarmgate.server.inbound import ClientDisconnected, HttpError, authenticate, headers_of, read_body


def api_routes(gateway: Gateway) -> list[Route]:
    async def handle(request: Request) -> Response:
        headers, name = headers_of(request.scope), request.path_params["operation"]
        try:
            actor = await authenticate(gateway, headers)
            if not actor.scopes.admin:
                challenge = 'Bearer error="insufficient_scope", scope="admin"'
                raise HttpError(403, "This needs a token made with --admin.", {"www-authenticate": challenge})
            if name not in OPERATIONS:
                raise HttpError(404, f"There is no such admin operation. Use one of: {', '.join(sorted(OPERATIONS))}.")
            body = await read_body(request.receive, headers, gateway.limits.request_size)
            result = await perform(Admin(gateway, actor), name, decode(body or b"{}", gateway.limits.json_depth))
        except HttpError as error:
            return JSONResponse({"error": str(error)}, error.status, error.headers)
        except (SwarmgateError, RpcError, ClientDisconnected) as error:
            return JSONResponse({"error": gateway.maskers.scrub(str(error))}, 400)
        return Response(encode(result), media_type="application/json", headers={"cache-control": "no-store"})

    return [Route("/api/{operation:path}", handle, methods=["POST"])]
