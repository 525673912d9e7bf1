"""The open notification streams, and the rules for which of them hears a connector's notification."""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from swarmgate.auth.tokens import Token
from swarmgate.catalogue import resources
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.catalogue.maskers import Maskers
from swarmgate.catalogue.private_uris import private_uri
from swarmgate.config.limits import Limits
from swarmgate.connectors.base import Agent, ConnectorError, ConnectorNotification
from swarmgate.fleet.peers import Peers
from swarmgate.masking.long_texts import masked_notification
from swarmgate.pipeline.chain import Guards
from swarmgate.pipeline.refusals import shown_name, unavailable
from swarmgate.pipeline.resolve import MAX_NAME
from swarmgate.protocol import eras, uris
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, REFUSED, RESOURCE_NOT_FOUND, Json, RpcError, meta_of
from swarmgate.protocol.refusal import Refusal
from swarmgate.protocol.tool_names import SEPARATOR
from swarmgate.tasks import Tasks

_NOTICE = "notice"  # With this message, a replica passes one caller's notification to the others.


@dataclass(eq=False)
class Listener:
    """One open notification stream, and what it has asked to hear."""

    token: Token
    agent: Agent
    push: Callable[[str, Json], None]
    end: Callable[[], None]
    lists: Collection[str] = ()  # It wants these list-change notifications.
    log_level: str | None = None
    watching: dict[str, str] = field(default_factory=dict)  # It gives the connector of each URI.
    # These notifications wait for the guards, each with what must run first. The task delivers them in order.
    backlog: deque[tuple[Sequence[Callable[[], Awaitable[None]]], str, Json]] | None = None
    delivering: asyncio.Task[None] | None = None


def _revealed(listener: Listener, notice: ConnectorNotification) -> tuple[str, ...]:
    """The kinds that are not masked in a notification. Only an update is known to be about one resource."""
    scopes = listener.token.scopes
    if notice.method != eras.RESOURCE_UPDATED:
        return scopes.reveal
    return scopes.reveal_for(f"{notice.connector}{SEPARATOR}{notice.params.get('uri')}", "query")


def _watched(listener: Listener, notice: ConnectorNotification, catalogue: Catalogue) -> list[str]:
    """The URIs, plain, qualified or encrypted, under which a listener watches the resource that has been updated."""
    own = str(notice.params.get("uri"))
    spellings = [own, uris.qualified(notice.connector, own)]
    if listener.watching and (backend := catalogue.backends.get(notice.connector)):
        spellings.append(private_uri(backend.connector, own))
    return [uri for uri in spellings if listener.watching.get(uri) == notice.connector]


class Listeners:
    def __init__(self, catalogue: Catalogue, maskers: Maskers, guards: Guards, peers: Peers, limits: Limits) -> None:
        self.open: set[Listener] = set()
        self._catalogue = catalogue
        self._maskers = maskers
        self._guards = guards
        self._limits = limits
        self._per_token: Counter[str] = Counter()
        self._peers = peers
        self._tasks = Tasks()
        peers.on(_NOTICE, self._told)
        catalogue.on_notification.append(self._tell)

    def add(self, listener: Listener) -> None:
        if self._per_token[listener.token.id] >= self._limits.streams_per_token:
            count = self._limits.streams_per_token
            raise RpcError(REFUSED, f"This token has {count} streams open (limits.streams_per_token). Close some.")
        self._per_token[listener.token.id] += 1
        self.open.add(listener)

    def remove(self, listener: Listener) -> None:
        if listener in self.open:
            self.open.remove(listener)
            if listener.delivering:
                listener.delivering.cancel()
            self._per_token[listener.token.id] -= 1
            if not self._per_token[listener.token.id]:
                del self._per_token[listener.token.id]
            for uri in list(listener.watching):
                self.unwatch(listener, uri)

    def check_count(self, resources: int) -> None:
        if resources > (most := self._limits.subscriptions):
            raise RpcError(REFUSED, f"At most {most} resources can be watched at once (limits.subscriptions).")

    async def watchable(self, token: Token, uri: object) -> CatalogueEntry:
        """Check a new subscription. One that is only renewed outlasts a halt, during which it is silent."""
        if refusal := await self._guards.screen_input(token, uri):
            raise refusal.to_error()
        entry = await self._entry(token, uri)
        if refusal := self._guards.refusal(token.id, entry.connector):
            raise refusal.to_error()
        return entry

    async def _entry(self, token: Token, uri: object) -> CatalogueEntry:
        if not isinstance(uri, str) or len(uri) > MAX_NAME:
            raise RpcError(INVALID_PARAMS, f"A subscription needs a uri of at most {MAX_NAME} characters.")
        entry = await resources.route_when_listed(self._catalogue, uri, token.scopes, token.id)
        if entry is None or not token.scopes.allows(entry.scope_name):
            raise RpcError(RESOURCE_NOT_FOUND, f"Unknown resource: {shown_name(uri)}", {"uri": uri})
        return entry

    async def watch(self, listener: Listener, uri: object) -> None:
        entry = await self._entry(listener.token, uri)
        backend, refusal = self._catalogue.backends[entry.connector], None
        try:
            for step in self._guards.before_notification(listener.agent, entry.connector):
                await step()
            await backend.connector.watch(listener.agent, entry.own_name)
        except ConnectorError as error:
            refusal = unavailable(entry.connector, self._maskers.mask(entry.connector, str(error)))
        except Refusal as refused:
            refusal = refused
        if backend is not self._catalogue.backends.get(entry.connector):  # A reload came meanwhile.
            await self.watch(listener, uri)
        elif refusal:
            raise refusal.to_error()
        elif listener not in self.open or entry.name in listener.watching:
            backend.connector.unwatch(listener.agent, entry.own_name)
        else:
            listener.watching[entry.name] = entry.connector

    def unwatch(self, listener: Listener, uri: str) -> None:
        if backend := self._catalogue.backends.get(listener.watching.pop(uri, "")):
            backend.connector.unwatch(listener.agent, self._catalogue.split_uri(uri)[1])

    def _tell(self, notice: ConnectorNotification) -> None:
        """A notification for one caller also goes to the other replicas, as its stream may be on any of them."""
        self._tell_here(notice)
        if notice.share and self._peers.name:
            self._peers.offer(_NOTICE, asdict(notice))

    async def _told(self, notice: Json) -> None:
        if notice["connector"] in self._catalogue.backends:
            self._tell_here(ConnectorNotification(**notice))

    def _tell_here(self, notice: ConnectorNotification) -> None:
        for listener in list(self.open):
            if listener.agent.is_in(notice.share) and self._wants(listener, notice):
                masker = self._maskers.get(notice.connector, _revealed(listener, notice))
                meta = {key: value for key, value in meta_of(notice.params).items() if key != eras.SUBSCRIPTION_ID}
                params = {key: value for key, value in notice.params.items() if key != "_meta"}
                params |= {"_meta": meta} if meta else {}
                is_update = notice.method == eras.RESOURCE_UPDATED
                for each in (
                    [params | {"uri": uri} for uri in _watched(listener, notice, self._catalogue)]
                    if is_update
                    else [params]
                ):
                    self._push(listener, notice, masked_notification(masker, notice.method, each, {}))

    def _push(self, listener: Listener, notice: ConnectorNotification, params: Json) -> None:
        is_list_change = notice.method in eras.LIST_CHANGES.values()
        if is_list_change or not (steps := self._guards.before_notification(listener.agent, notice.connector)):
            listener.push(notice.method, params)
            return
        if listener.backlog is None:
            listener.backlog = deque(maxlen=self._limits.stream_backlog)
            listener.delivering = self._tasks.spawn(self._deliver(listener))
        listener.backlog.append((steps, notice.method, params))

    async def _deliver(self, listener: Listener) -> None:
        try:
            while listener.backlog:
                steps, method, params = listener.backlog.popleft()
                with suppress(Refusal):
                    for step in steps:
                        await step()
                    listener.push(method, params)
        finally:
            listener.backlog = listener.delivering = None

    def announce_builtin_tools(self) -> None:
        """Announce that the tools which belong to no connector have changed."""
        method = eras.LIST_CHANGES["toolsListChanged"]
        for listener in list(self.open):
            if method in listener.lists:
                listener.push(method, {})

    def announce_rules(self, token_id: str) -> None:
        """Announce to a token's agents that their lists may have changed with its rules."""
        for listener in list(self.open):
            for method in listener.lists if listener.token.id == token_id else ():
                listener.push(method, {})

    async def resume_after_gap(self) -> None:
        """Messages from other replicas were lost, so a handoff may have opened or ended unannounced."""
        self.announce_builtin_tools()

    def end_expired(self, now: float) -> None:
        """End the streams whose tokens have been revoked or have expired."""
        for listener in list(self.open):
            if listener.token.invalid_reason(now) or listener.token.expired(now):
                listener.end()

    def _wants(self, listener: Listener, notice: ConnectorNotification) -> bool:
        if notice.method not in eras.LIST_CHANGES.values() and self._guards.refusal(
            listener.token.id, notice.connector
        ):
            return False
        if notice.method == eras.RESOURCE_UPDATED:
            return bool(_watched(listener, notice, self._catalogue))
        if notice.method == eras.LOG_MESSAGE:
            return eras.passes_level(notice.params.get("level"), listener.log_level)
        if notice.method in eras.LIST_CHANGES.values():
            name, scopes = notice.connector, listener.token.scopes
            return notice.method in listener.lists and (
                self._catalogue.concerns(name, scopes) or name in self._catalogue.personal(scopes)
            )
        return listener.log_level is not None  # Only a legacy stream takes what it did not ask for.
