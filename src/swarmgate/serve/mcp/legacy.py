"""Requests in the revisions that have sessions."""

import asyncio
import hashlib
import secrets
from contextlib import suppress

import msgspec

from swarmgate.connectors.base import Agent, Answers
from swarmgate.gateway.call import METHODS, Call
from swarmgate.gateway.gateway import Gateway
from swarmgate.gateway.listeners import Listener
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, Json, RequestId, RpcError, is_id, meta_of
from swarmgate.protocol.trace import Trace
from swarmgate.serve.inbound import HttpError
from swarmgate.serve.mcp.exchange import Exchange, log_level
from swarmgate.serve.mcp.listing import LISTINGS, introduction, listing
from swarmgate.serve.mcp.reply import Reply
from swarmgate.stores.live.sessions import Session

Questions = dict[tuple[str, RequestId], asyncio.Future[Json | RpcError]]

_MAX_CAPABILITIES = 4096  # bytes kept for each session
_MAX_BATCH = 100


def _label(session: Session) -> str:
    """Stands for a session in the record, which must not hold the id itself."""
    return "session-" + hashlib.sha256(session.id.encode()).hexdigest()[:12]


def _object_only(value: Json, field: str, fits: bool) -> Json:
    """Modern servers may use any JSON type for structured output. Legacy clients reject all but objects."""
    return value if fits or field not in value else {key: item for key, item in value.items() if key != field}


def _for_legacy(tool: Json) -> Json:
    schema = tool.get("outputSchema")
    return _object_only(tool, "outputSchema", isinstance(schema, dict) and schema.get("type") == "object")


class _Client:
    """Puts a call's notifications and questions on the stream of its own request."""

    def __init__(self, session: Session, reply: Reply, questions: Questions) -> None:
        self._session = session
        self._reply = reply
        self._questions = questions

    def notify(self, method: str, params: Json) -> None:
        self._reply.push(jsonrpc.notification(method, params))

    async def ask(self, requests: dict[str, Json]) -> Answers:
        return {key: await self._ask(request) for key, request in requests.items()}

    async def _ask(self, request: Json) -> Json | RpcError:
        if self._reply.ended or not self._reply.can_stream:
            return RpcError(INVALID_REQUEST, "The client has no open event stream, so it cannot be asked for input.")
        key = self._session.id, secrets.token_hex(8)
        answer = self._questions[key] = asyncio.Future[Json | RpcError]()
        try:
            self._reply.push(jsonrpc.request(key[1], request["method"], request.get("params") or {}), must_arrive=True)
            return await answer
        except asyncio.CancelledError:
            self.notify(eras.CANCELLED, {"requestId": key[1]})
            raise
        finally:
            del self._questions[key]


class LegacyDoor:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sessions = gateway.live.sessions
        self._calls: dict[tuple[str, RequestId], Call] = {}
        self._questions: Questions = {}
        self._streams: dict[str, Listener] = {}

    async def initialize(self, exchange: Exchange, message: Json) -> tuple[str, Json]:
        """Returns the new session's id, and the response."""
        params = message.get("params") or {}
        asked, declared = params.get("protocolVersion"), params.get("capabilities", {})
        if not isinstance(asked, str) or not isinstance(declared, dict) or "id" not in message:
            raise RpcError(INVALID_PARAMS, "initialize needs an id, a protocolVersion and a capabilities object.")
        kept = jsonrpc.encode({name: declared[name] for name in eras.INPUT_METHODS.values() if name in declared})
        if len(kept) > _MAX_CAPABILITIES:
            raise RpcError(INVALID_PARAMS, f"The client's capabilities are larger than {_MAX_CAPABILITIES} bytes.")
        version = next((each for each in eras.LEGACY if each == asked), eras.LEGACY[0])
        session = Session(secrets.token_urlsafe(24), exchange.token.id, version, kept)
        await self._gateway.record("session.open", exchange.token, agent=_label(session), protocol=version)
        await self._sessions.open(session)
        result = {"protocolVersion": version, "serverInfo": eras.IMPLEMENTATION}
        return session.id, jsonrpc.response(message["id"], result | introduction(self._gateway, exchange.token))

    async def _session(self, exchange: Exchange) -> Session:
        if not (session_id := exchange.headers.get("mcp-session-id")):
            raise HttpError(400, f"Send Mcp-Session-Id from initialize, or speak MCP {eras.MODERN}, which needs none.")
        if (session := await self._sessions.use(exchange.token.id, session_id)) is None:
            raise HttpError(404, "This session has ended. Send initialize to start a new one.")
        return session

    async def post(self, exchange: Exchange, body: Json | list[Json]) -> None:
        session = await self._session(exchange)
        if isinstance(body, list) and (session.version != eras.BATCHING or len(body) > _MAX_BATCH):
            raise RpcError(INVALID_REQUEST, f"Only MCP {eras.BATCHING} has batches, of up to {_MAX_BATCH} messages.")
        # In a task of its own: in this era a call goes on when the connection closes.
        self._gateway.tasks.spawn(self._answer(exchange, session, body))
        await exchange.reply.deliver()

    async def _answer(self, exchange: Exchange, session: Session, body: Json | list[Json]) -> None:
        try:
            if isinstance(body, list):
                responses = await asyncio.gather(*(self._handle(exchange, session, each) for each in body))
                exchange.reply.end([each for each in responses if each] or None)
            else:
                exchange.reply.end(await self._handle(exchange, session, body))
        finally:
            exchange.reply.end(jsonrpc.response(None, RpcError(jsonrpc.INTERNAL_ERROR, "The gateway failed.")), 500)

    async def _handle(self, exchange: Exchange, session: Session, message: Json) -> Json | None:
        params = message.get("params") or {}
        if "method" not in message:
            if (answer := self._questions.get((session.id, message["id"]))) and not answer.done():
                result = message.get("result")
                answer.set_result(result if isinstance(result, dict) else RpcError.from_json(message.get("error")))
            return None
        if "id" not in message:
            cancels = params.get("requestId") if message["method"] == eras.CANCELLED else None
            if is_id(cancels) and (call := self._calls.get((session.id, cancels))):  # type: ignore[arg-type]
                call.cancel()
            return None
        try:
            agent = exchange.agent(meta_of(params), _label(session))
            if message["method"] in METHODS:
                return await self._call(exchange, session, agent, message, params)
            return jsonrpc.response(
                message["id"], await self._serve(exchange, session, agent, message["method"], params)
            )
        except RpcError as error:
            return jsonrpc.response(message["id"], error)

    async def _call(
        self, exchange: Exchange, session: Session, agent: Agent, message: Json, params: Json
    ) -> Json | None:
        call = Call(
            exchange.token,
            agent,
            message["method"],
            params,
            Trace.received(meta_of(params), exchange.headers),
            _Client(session, exchange.reply, self._questions),
            msgspec.json.decode(session.capabilities),
            session.log_level,
        )
        key = session.id, message["id"]
        self._calls[key] = call
        try:
            answer = await self._gateway.pipeline.run(call)
        finally:
            if self._calls.get(key) is call:
                del self._calls[key]
        if call.cancelled and call.stopped_by is None:
            exchange.reply.begin_stream()  # a cancelled request gets a stream that ends without a response
            return None
        if not isinstance(answer, RpcError):
            answer = _object_only(answer, "structuredContent", isinstance(answer.get("structuredContent"), dict))
        return jsonrpc.response(message["id"], answer)

    async def _serve(self, exchange: Exchange, session: Session, agent: Agent, method: str, params: Json) -> Json:
        if method in LISTINGS:
            result = await listing(self._gateway, exchange.token, agent, method, params)
            return result | ({"tools": [_for_legacy(tool) for tool in result["tools"]]} if "tools" in result else {})
        if method == "ping":
            return {}
        listeners, stream, uri = self._gateway.listeners, self._streams.get(session.id), params.get("uri")
        if method == "logging/setLevel":
            session.log_level = log_level(params.get("level"))
            if stream:
                stream.log_level = session.log_level
        elif method == "resources/subscribe":
            others = [each for each in session.subscriptions if each != uri]
            entry = await listeners.watchable(exchange.token, uri, len(others))
            if stream and uri not in stream.watching:
                await listeners.watch(stream, uri)
            session.subscriptions = tuple(dict.fromkeys((*session.subscriptions, entry.name)))
        elif method == "resources/unsubscribe":
            session.subscriptions = tuple(each for each in session.subscriptions if each != uri)
            if stream:
                listeners.unwatch(stream, str(uri))
        else:
            raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"Unknown method: {method[:100]}")
        await self._sessions.save(session)
        return {}

    async def get(self, exchange: Exchange) -> None:
        """The session's one stream for notifications that belong to no request. A newer one replaces it."""
        session, reply, listeners = await self._session(exchange), exchange.reply, self._gateway.listeners
        if not reply.can_stream:
            raise HttpError(406, "GET opens an event stream, so it needs 'Accept: text/event-stream'.")
        listener = Listener(
            exchange.token,
            exchange.agent({}, _label(session)),
            lambda method, params: reply.push(jsonrpc.notification(method, params)),
            reply.end,
            tuple(eras.LIST_CHANGES.values()),
            session.log_level,
        )
        listeners.add(listener)
        if older := self._streams.get(session.id):
            older.end()
        self._streams[session.id] = listener
        try:
            reply.begin_stream()
            for uri in session.subscriptions:
                with suppress(RpcError):
                    await listeners.watch(listener, uri)
            await reply.deliver()
        finally:
            listeners.remove(listener)
            if self._streams.get(session.id) is listener:
                del self._streams[session.id]

    async def delete(self, exchange: Exchange) -> None:
        session = await self._session(exchange)
        await self._sessions.end(session)
        for (session_id, _), call in list(self._calls.items()):
            if session_id == session.id:
                call.cancel()
        if stream := self._streams.get(session.id):
            stream.end()
            self._gateway.listeners.remove(stream)
        self._gateway.release(Agent(session.token_id, _label(session)).share("agent"))
        await self._gateway.record("session.end", exchange.token, agent=_label(session))
