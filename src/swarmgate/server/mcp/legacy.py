"""Handles requests in the MCP revisions that have sessions."""

import asyncio
import hashlib
import logging
import secrets
from contextlib import suppress
from functools import lru_cache
from math import ceil

import msgspec

from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.config.units import show_duration
from swarmgate.connectors.base import Agent
from swarmgate.gateway import Gateway
from swarmgate.paging.clients import limit_of, name_in
from swarmgate.pipeline.call import METHODS, Call
from swarmgate.pipeline.refusals import store_unavailable
from swarmgate.protocol import apps, eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, Json, RequestId, RpcError, is_id, meta_of
from swarmgate.protocol.trace import Trace
from swarmgate.server.inbound import HttpError, agent_of
from swarmgate.server.mcp.exchange import Exchange, log_level
from swarmgate.server.mcp.listing import LISTINGS, introduction, listing
from swarmgate.server.mcp.questions import Questions, SessionClient
from swarmgate.server.mcp.session_records import SessionRecords
from swarmgate.server.mcp.streams import SessionStreams
from swarmgate.sessions.store import Session
from swarmgate.storage.redis import StoreUnavailable

log = logging.getLogger(__name__)

_MAX_CAPABILITIES = 4096  # At most this many bytes of capabilities are kept for each session.
_MAX_BATCH = 100
_CANCEL = "session.cancel"


@lru_cache(1024)
def _label(session_id: str) -> str:
    """Return the agent label that stands for a session in the audit record, which must not hold the id itself."""
    return "session-" + hashlib.sha256(session_id.encode()).hexdigest()[:12]


def _digest(request_id: RequestId) -> str:
    """Return a short stand-in for a request id, which may be as long as a request."""
    return hashlib.sha256(jsonrpc.encode(request_id)).hexdigest()


class LegacyHandler:
    """Opens and ends sessions, and answers the messages sent in them."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sessions = gateway.sessions
        # The key is the call, because a careless client may use a request id twice.
        self._calls: dict[Call, tuple[Session, RequestId]] = {}
        self._questions = Questions(gateway.peers)
        self._streams = SessionStreams(gateway)
        self._records = SessionRecords(gateway)
        gateway.peers.on(_CANCEL, self._on_peer_cancel)
        gateway.peers.on_missed.append(self._cancel_orphaned_calls)

    async def initialize(self, exchange: Exchange, message: Json) -> tuple[str, Json]:
        """Open a session, and return its id and the response."""
        params = message.get("params") or {}
        asked, declared = params.get("protocolVersion"), params.get("capabilities", {})
        if not isinstance(asked, str) or not isinstance(declared, dict) or "id" not in message:
            raise RpcError(INVALID_PARAMS, "initialize needs an id, a protocolVersion and a capabilities object.")
        inputs = {name: declared[name] for name in eras.INPUT_METHODS.values() if name in declared}
        kept = jsonrpc.encode(inputs | (apps.CAPABILITY if apps.shows_apps(declared) else {}))
        if len(kept) > _MAX_CAPABILITIES:
            raise RpcError(INVALID_PARAMS, f"The client's capabilities are larger than {_MAX_CAPABILITIES} bytes.")
        version = next((each for each in eras.LEGACY if each == asked), eras.LEGACY[0])
        name = name_in(params.get("clientInfo"))
        session = Session(secrets.token_urlsafe(24), exchange.token.id, version, kept, client_name=name)
        await self._open(exchange, session)
        result = {"protocolVersion": version, "serverInfo": eras.IMPLEMENTATION}
        introduced = await introduction(self._gateway, exchange.token, name)
        return session.id, jsonrpc.response(message["id"], result | introduced)

    async def _open(self, exchange: Exchange, session: Session) -> None:
        idle = self._gateway.memory.session_idle
        if not await self._sessions.open(session, idle):
            raise HttpError(
                429,
                f"This token has {self._gateway.limits.sessions_per_token} active sessions "
                f"(limits.sessions_per_token). End one, or wait until one has been idle for {show_duration(idle)}. "
                "For a client that opens a session for each call, set limits.when_full: reclaim.",
                {"retry-after": str(ceil(idle))},
            )
        try:
            await self._records.record(
                "session.open", exchange.token, agent=_label(session.id), protocol=session.version
            )
        except AuditUnavailable:
            await self._sessions.end(session)
            raise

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
        reply = exchange.reply
        try:
            with reply:  # In this era a call goes on when its connection closes.
                answer = await (
                    self._batch(exchange, session, body)
                    if isinstance(body, list)
                    else self._handle(exchange, session, body)
                )
            reply.end(answer)
        except StoreUnavailable:
            reply.end(jsonrpc.response(None, store_unavailable().to_error()), 503)
        except Exception:
            log.exception("A request failed inside the gateway")
            reply.end(jsonrpc.response(None, RpcError(jsonrpc.INTERNAL_ERROR, "The gateway failed.")), 500)
        await reply.deliver()

    async def _batch(self, exchange: Exchange, session: Session, messages: list[Json]) -> list[Json] | None:
        responses = await asyncio.gather(*(self._handle(exchange, session, each) for each in messages))
        return [each for each in responses if each] or None

    async def _handle(self, exchange: Exchange, session: Session, message: Json) -> Json | None:
        """Handle one message, and return its response if it has one."""
        params = message.get("params") or {}
        if "method" not in message:
            await self._questions.answer(session.id, message)
            return None
        if "id" not in message:
            if message["method"] == eras.CANCELLED and is_id(params.get("requestId")):
                self._cancel(session, _digest(params["requestId"]))
            return None
        try:
            agent = agent_of(exchange.token, exchange.headers, meta_of(params), _label(session.id))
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
            SessionClient(session.id, exchange.reply, self._questions),
            msgspec.json.decode(session.capabilities),
            session.log_level,
            has_session=True,
            client_limit=limit_of(session.client_name, meta_of(params)),
            client_name=session.client_name,
        )
        self._calls[call] = session, message["id"]
        try:
            answer = await self._gateway.pipeline.run(call)
        finally:
            del self._calls[call]
        if call.cancelled and call.stopped_by is None:
            exchange.reply.begin_stream()  # A cancelled request gets a stream that ends without a response.
            return None
        answer = call.ready_to_encode(answer if isinstance(answer, RpcError) else eras.legacy_result(answer))
        return jsonrpc.response(message["id"], answer)

    def _cancel(self, session: Session, only: str | None = None) -> None:
        """Cancel a session's calls on all replicas, or `only` the one whose request id has that digest."""
        if not self._cancel_here(session.id, only) or only is None:
            self._gateway.peers.tell(_CANCEL, {"session": session.id, "only": only})

    async def _on_peer_cancel(self, notice: Json) -> None:
        self._cancel_here(notice["session"], notice["only"])

    def _cancel_here(self, session_id: str, only: str | None) -> bool:
        own = ((call, id) for call, (session, id) in self._calls.items() if session.id == session_id)
        calls = [call for call, id in own if only is None or only == _digest(id)]
        for call in calls:
            call.cancel()
        return bool(calls)

    async def _cancel_orphaned_calls(self) -> None:
        """Cancel the calls of sessions that ended while this replica was missing messages from its peers."""
        with suppress(StoreUnavailable):  # This method runs again when Redis is back.
            for session in {session.id: session for session, _ in self._calls.values()}.values():
                if await self._sessions.use(session.token_id, session.id) is None:
                    self._cancel_here(session.id, None)

    async def _serve(self, exchange: Exchange, session: Session, agent: Agent, method: str, params: Json) -> Json:
        """Answer a request that does not go through the pipeline."""
        if method in LISTINGS:
            declared = msgspec.json.decode(session.capabilities)
            result = await listing(self._gateway, exchange.token, agent, method, params, declared, has_session=True)
            return result | (
                {"tools": [eras.legacy_tool(tool) for tool in result["tools"]]} if "tools" in result else {}
            )
        if method == "ping":
            return {}
        if method == "logging/setLevel":
            self._streams.set_level(session, log_level(params.get("level")))
        elif method == "resources/subscribe":
            await self._streams.subscribe(exchange, session, params.get("uri"))
        elif method == "resources/unsubscribe":
            self._streams.unsubscribe(session, params.get("uri"))
        else:
            raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"Unknown method: {method[:100]}")
        await self._sessions.save(session)
        await self._streams.sync_with_peers(session)
        return {}

    async def get(self, exchange: Exchange) -> None:
        session = await self._session(exchange)
        await self._streams.serve(exchange, session, exchange.agent({}, _label(session.id)))

    async def delete(self, exchange: Exchange) -> None:
        session = await self._session(exchange)
        await self._sessions.end(session)
        self._cancel(session)
        self._streams.end(session)
        await self._gateway.forget(Agent(session.token_id, _label(session.id)))
        await self._records.record("session.end", exchange.token, agent=_label(session.id))
