"""Streams the notifications that belong to no call, on a legacy session's GET or on `subscriptions/listen`."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from swarmgate.connectors.base import Agent
from swarmgate.gateway import Gateway
from swarmgate.listeners import Listener
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError, meta_of
from swarmgate.server.inbound import HttpError
from swarmgate.server.mcp.exchange import Exchange
from swarmgate.sessions.store import Session
from swarmgate.storage.redis import StoreUnavailable

_END, _CHANGED = "stream.end", "stream.changed"


@contextmanager
def _listening(gateway: Gateway, listener: Listener) -> Iterator[None]:
    if gateway.pipeline.draining:  # Clients reopen a stream as soon as it ends, which would hold up the shutdown.
        raise HttpError(503, "The gateway is shutting down.")
    gateway.listeners.add(listener)
    try:
        yield
    finally:
        gateway.listeners.remove(listener)


async def listen(gateway: Gateway, exchange: Exchange, message: Json, respond: Callable[[Json], None]) -> None:
    """Serve a modern `subscriptions/listen` until either side ends it."""
    wanted, reply = message["params"].get("notifications"), exchange.reply
    uris = (wanted.get("resourceSubscriptions") or []) if isinstance(wanted, dict) else None
    if not isinstance(uris, list) or not reply.can_stream:
        raise RpcError(INVALID_PARAMS, "subscriptions/listen needs params.notifications, and an event stream.")
    gateway.listeners.check_count(len(uris))
    tag = {eras.SUBSCRIPTION_ID: message["id"]}
    accepted: Json = {flag: True for flag in eras.LIST_CHANGES if wanted.get(flag) is True}

    def tagged(method: str, params: Json) -> Json:
        return jsonrpc.notification(method, {**params, "_meta": meta_of(params) | tag})

    listener = Listener(
        exchange.token,
        exchange.agent(meta_of(message["params"])),
        push=lambda method, params: reply.push(tagged(method, params)),
        end=lambda: respond({"_meta": tag}),
        lists=[eras.LIST_CHANGES[flag] for flag in accepted],
    )
    with _listening(gateway, listener):
        for uri in uris:
            with suppress(RpcError):  # The acknowledgement says which subscriptions were accepted.
                await gateway.listeners.watchable(listener.token, uri)
                await gateway.listeners.watch(listener, uri)
        if listener.watching:
            accepted["resourceSubscriptions"] = list(listener.watching)
        reply.lead_with(tagged("notifications/subscriptions/acknowledged", {"notifications": accepted}))
        await reply.deliver()


class SessionStreams:
    """Each legacy session's one stream. Subscriptions are kept in the session, which outlives the stream."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._listeners = gateway.listeners
        self._open: dict[str, Listener] = {}
        gateway.peers.on(_END, self._on_peer_end)
        gateway.peers.on(_CHANGED, lambda notice: self._refresh(notice["session"]))
        gateway.peers.on_missed.append(self._refresh_all)

    async def serve(self, exchange: Exchange, session: Session, agent: Agent) -> None:
        """Serve a session's stream until it ends. A newer stream replaces an older one."""
        reply = exchange.reply
        if not reply.can_stream:
            raise HttpError(406, "GET opens an event stream, so it needs 'Accept: text/event-stream'.")
        listener = Listener(
            exchange.token,
            agent,
            push=lambda method, params: reply.push(jsonrpc.notification(method, params)),
            end=reply.end,
            lists=tuple(eras.LIST_CHANGES.values()),
            log_level=session.log_level,
        )
        self.end(session)
        with _listening(self._gateway, listener):
            self._open[session.id] = listener
            try:
                reply.begin_stream()
                for uri in session.subscriptions:
                    with suppress(RpcError):
                        await self._listeners.watch(listener, uri)
                await reply.deliver()
            finally:
                if self._open.get(session.id) is listener:
                    del self._open[session.id]

    def end(self, session: Session) -> None:
        self._end_here(session.id)
        self._gateway.peers.tell(_END, {"session": session.id})

    async def _on_peer_end(self, notice: Json) -> None:
        self._end_here(notice["session"])

    def _end_here(self, session_id: str) -> None:
        if listener := self._open.pop(session_id, None):
            listener.end()
            self._listeners.remove(listener)

    async def sync_with_peers(self, session: Session) -> None:
        """Have a stream on another replica take up the session's saved changes, and wait until it has."""
        if session.id not in self._open:
            await self._gateway.peers.ask(_CHANGED, {"session": session.id})

    async def _refresh(self, session_id: str) -> None:
        """Bring a stream in line with its stored session, or end it if the session has ended."""
        if (listener := self._open.get(session_id)) is None:
            return
        if (session := await self._gateway.sessions.use(listener.token.id, session_id, fresh=True)) is None:
            self._end_here(session_id)
            return
        listener.log_level = session.log_level
        for uri in listener.watching.keys() - session.subscriptions:
            self._listeners.unwatch(listener, uri)
        for uri in set(session.subscriptions) - listener.watching.keys():
            with suppress(RpcError):
                await self._listeners.watch(listener, uri)

    async def _refresh_all(self) -> None:
        with suppress(StoreUnavailable):  # This method runs again when Redis is back.
            await asyncio.gather(*map(self._refresh, list(self._open)))

    def set_level(self, session: Session, level: str) -> None:
        session.log_level = level
        if listener := self._open.get(session.id):
            listener.log_level = level

    async def subscribe(self, exchange: Exchange, session: Session, uri: object) -> None:
        name = (await self._listeners.watchable(exchange.token, uri)).name
        if name not in session.subscriptions:
            self._listeners.check_count(len(session.subscriptions) + 1)
            session.subscriptions += (name,)
        if (listener := self._open.get(session.id)) and name not in listener.watching:
            try:
                await self._listeners.watch(listener, name)
            except RpcError:
                self.unsubscribe(session, name)
                raise

    def unsubscribe(self, session: Session, uri: object) -> None:
        if not isinstance(uri, str):
            raise RpcError(INVALID_PARAMS, "resources/unsubscribe needs a uri.")
        session.subscriptions = tuple(each for each in session.subscriptions if each != uri)
        if listener := self._open.get(session.id):
            self._listeners.unwatch(listener, uri)
