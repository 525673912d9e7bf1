"""A modern server of plain dicts, for what the official SDK would drop or refuse to send."""

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

ANY = {"type": "object"}
TOOLS = [
    {"name": "echo", "inputSchema": ANY, "x-vendor": {"rank": 1}},
    {"name": "primes", "inputSchema": ANY, "outputSchema": {"type": "array"}},
    {"name": "confirm", "inputSchema": ANY},
]
QUESTION = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": ANY}}


def _result(method, params):
    if method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "tools/list":  # one on each page
        page = int(params.get("cursor", 0))
        return {"tools": [TOOLS[page]]} | ({"nextCursor": str(page + 1)} if page + 1 < len(TOOLS) else {})
    if params["name"] == "primes":
        return {"content": [], "structuredContent": [2, 3, 5]}
    if params["name"] == "confirm" and "inputResponses" not in params:
        questions = {"sure": params.get("arguments", {}).get("ask", QUESTION)}
        return {"resultType": "input_required", "inputRequests": questions, "requestState": "the server's own"}
    return {"content": [{"type": "text", "text": "ok", "x-block": 2}], "x-received": params, "_meta": {"x.y/z": 3}}


async def _handle(request):
    message = await request.json()
    return JSONResponse(
        {"jsonrpc": "2.0", "id": message["id"], "result": _result(message["method"], message["params"])}
    )


app = Starlette(routes=[Route("/mcp", _handle, methods=["POST"])])
