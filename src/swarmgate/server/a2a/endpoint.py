"""The entry point of /a2a and of the public agent card. Hanging up ends a request, but never its task."""

from urllib.parse import parse_qsl

from starlette.types import Receive, Scope, Send

from swarmgate.gateway import Gateway
from swarmgate.protocol import a2a, jsonrpc
from swarmgate.protocol.jsonrpc import INTERNAL_ERROR, INVALID_REQUEST, Json, RequestId, RpcError
from swarmgate.server.a2a.card import PATH, CardResponder
from swarmgate.server.a2a.methods import STREAMED, A2aCaller, A2aMethods
from swarmgate.server.inbound import ClientDisconnected, Headers, HttpError, authenticate, read_body, send_json
from swarmgate.server.reply import DisconnectWatcher, HttpReply
from swarmgate.storage.saved import UnusableFile

A2A_PATHS = (PATH, f"{PATH}/", a2a.CARD_PATH, PATH + a2a.CARD_PATH)


def _check_version(scope: Scope, headers: Headers) -> None:
    query = {name.lower(): value for name, value in parse_qsl(scope["query_string"].decode("latin-1"))}
    version = headers.get(a2a.VERSION_HEADER) or query.get(a2a.VERSION_HEADER)
    if not a2a.is_spoken(version or ""):
        asked = f"names {version[:20]}" if version else "names no version, which means 0.3"
        raise RpcError(
            a2a.UNSUPPORTED_VERSION,
            f"The gateway speaks A2A {a2a.VERSION}, and this request {asked}. "
            f"Send the header 'A2A-Version: {a2a.VERSION}', with that version's methods, such as SendMessage.",
        )


def _response(id: RequestId | None, answer: Json | RpcError) -> Json:
    return jsonrpc.response(id, a2a.with_details(answer) if isinstance(answer, RpcError) else answer)


class A2aEndpoint:
    """Authenticates and parses a request, and passes it to `A2aMethods`."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._watcher = DisconnectWatcher()
        self._methods = A2aMethods(gateway)
        self._card = CardResponder(gateway)

    async def handle(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        """Answer one HTTP request. Raises `HttpError` if it is refused before it is read as JSON-RPC."""
        gateway, limits = self._gateway, self._gateway.limits
        if scope["path"].endswith(a2a.CARD_PATH):
            if scope["method"] not in ("GET", "HEAD"):
                raise HttpError(405, f"GET this card, and POST messages to {PATH}.", {"allow": "GET, HEAD"})
            return await self._card.respond(headers)(scope, receive, send)
        token = await authenticate(gateway, headers)
        if scope["method"] != "POST":
            raise HttpError(405, f"Send A2A messages with POST. The card is at {a2a.CARD_PATH}.", {"allow": "POST"})
        id = None
        try:
            body = jsonrpc.decode(await read_body(receive, headers, limits.request_size), limits.json_depth)
            id = body["id"] if isinstance(body, dict) and jsonrpc.is_id(body.get("id")) else None
            if "method" not in jsonrpc.check_message(body) or id is None:
                raise RpcError(INVALID_REQUEST, "An A2A request needs a method and an id.")
            _check_version(scope, headers)
        except RpcError as error:
            return await send_json(send, 200, _response(id, error))
        except ClientDisconnected:
            return None
        reply = HttpReply(receive, send, body["method"] in STREAMED, limits, self._watcher)

        def push(event: Json, must_arrive: bool) -> None:
            reply.push(jsonrpc.response(id, event), must_arrive)

        caller = A2aCaller(token, headers, body.get("params") or {}, push)
        work = gateway.tasks.spawn(self._work(id, body["method"], caller, reply))
        try:
            return await reply.deliver()
        finally:
            work.cancel()

    async def _work(self, id: RequestId, method: str, caller: A2aCaller, reply: HttpReply) -> None:
        answer: Json | RpcError | None = RpcError(INTERNAL_ERROR, "The gateway failed. See ListTasks before you retry.")
        try:
            answer = await self._methods.answer(method, caller)
        except RpcError as error:
            answer = error
        except UnusableFile as error:
            answer = error.refusal().to_error()
        finally:
            reply.end(None if answer is None else _response(id, answer))
