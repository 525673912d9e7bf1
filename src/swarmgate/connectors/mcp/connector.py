"""An MCP server as a connector: which caller gets which link, and when a request may be sent again."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from swarmgate.auth.oauth.source import TokenSource
from swarmgate.auth.workspaces import Workspace
from swarmgate.config.connectors import ChildConfig, McpConfig, Sharing, UrlConfig
from swarmgate.config.units import show_duration
from swarmgate.connectors.base import (
    CONNECTION_LOST,
    IN_WORKSPACE,
    Agent,
    ConnectionLost,
    Connector,
    ConnectorContext,
    ConnectorError,
    ConnectorListing,
    ConnectorNotification,
    NotSent,
    Request,
)
from swarmgate.connectors.fair_lock import FairLock
from swarmgate.connectors.mcp.endpoint import Dropped, Endpoint
from swarmgate.connectors.mcp.handshake import Handshake
from swarmgate.connectors.mcp.http import HttpTransport
from swarmgate.connectors.mcp.link import McpLink
from swarmgate.connectors.mcp.listing import read_list, read_listing
from swarmgate.connectors.mcp.old_sse import OldSseTransport
from swarmgate.connectors.mcp.probe import probe_link
from swarmgate.connectors.mcp.slot import Slot
from swarmgate.connectors.mcp.stdio import StdioTransport
from swarmgate.connectors.mcp.transport import Gone, Rejected, Transport
from swarmgate.connectors.mcp.watchdog import Watchdog
from swarmgate.connectors.mcp.write_lock import WriteLock
from swarmgate.protocol.eras import INPUT_METHODS
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Refusal
from swarmgate.tasks import Tasks

_RETRIES = 2  # The first attempt may find the link dead, and the second may find that the era has changed.
_ROOTS_WAIT = 0.5  # A new child gets this many seconds to ask for roots, which it must have before its first call.
_STARTING = 16  # This many children of a connector start at once. A hundred would all miss `limits.stdio_start`.
_WORKSPACES_TRIED = 3  # A server that cannot be listed in its own folder is tried in this many agents' workspaces.
_RELEASED = "was released"  # A link that ends for this reason is no longer wanted, so no agent is told of a loss.


class McpConnector(Connector):
    """Keeps one link to an MCP server for each share, and opens it when it is first needed."""

    config: ChildConfig | UrlConfig

    def __init__(self, name: str, config: McpConfig, context: ConnectorContext) -> None:
        super().__init__(name, config, context)
        self._limits = context.limits
        self._is_child = isinstance(config, ChildConfig)
        self._follows_caller = isinstance(config, ChildConfig) and config.follows_caller
        default: Sharing = "token" if self._is_child else "agent"
        self._sharing: Sharing = "agent" if self._follows_caller else config.sharing or default
        self._has_child_per_agent = self._is_child and self._sharing == "agent"
        self._handshake = Handshake(config.era, context.clock, self._is_child)
        self._slots: dict[str | None, Slot] = {}  # The key is the share, or None for a link used only for listing.
        self._retiring: set[Slot] = set()
        self._watched: dict[str, Counter[str]] = {}  # For each share, this counts the watchers of each URI.
        self._resources: list[Json] = []
        self._has_resources = False
        self._tasks = Tasks()
        self._closed = False
        # Children that follow their callers may still work on one file, as those of two windows of a project do.
        may_overlap = config.sharing == "agent" and not self._follows_caller
        one_at_a_time = isinstance(config, ChildConfig) and not config.concurrent and not may_overlap
        self._write_lock = FairLock() if one_at_a_time else None
        self._watchdog = Watchdog(context, self._tasks)
        self._starting = asyncio.Semaphore(_STARTING) if self._is_child else nullcontext()

    @property
    def follows_caller(self) -> bool:
        return self._follows_caller

    def _share(self, agent: Agent) -> str:
        dialect = self._handshake.dialect
        if dialect and dialect.modern and not self._is_child:
            return ""  # A modern HTTP server has no sessions to keep apart.
        return agent.child_share if self._has_child_per_agent else agent.share(self._sharing)

    async def listing(self) -> ConnectorListing:
        try:
            try:
                return await self._read_listing(self._listing_share())
            except (Gone, Dropped, Rejected):
                return await self._read_listing(self._listing_share())
        except ConnectorError:
            # The server may need a file or a variable that only an agent has.
            for workspace in islice(filter(self._serves, self.context.workspaces), _WORKSPACES_TRIED):
                with suppress(ConnectorError):
                    return await self._read_listing(IN_WORKSPACE + workspace.id)
            raise

    def _serves(self, workspace: Workspace) -> bool:
        projects = self.context.config.projects_of(self.config)
        return self._follows_caller and (projects is None or any(map(workspace.folder.is_relative_to, projects)))

    def _listing_share(self) -> str | None:
        """The share whose link the lists are read from. One child's listing serves all."""
        usable = (slot for slot in self._slots.values() if slot.link or not slot.workspace_id)
        complete = (slot.share for slot in usable if slot.declares is None)
        return next((share for share in (None, "") if share in self._slots), next(complete, None))

    async def _read_listing(self, share: str | None) -> ConnectorListing:
        async with self._using(share) as link:
            try:
                async with self.context.clock.timeout(self._limits.stdio_start):
                    listing = await read_listing(link, self._limits)
            except TimeoutError:
                raise NotSent("did not finish listing its tools within limits.stdio_start") from None
            # One caller's own resources are not for the list that everyone sees.
            if not link.own_resources:
                self._resources = listing.resources
            self._has_resources = link.capabilities.get("resources") is not None
            tools = link.capabilities.get("tools")
            announces = isinstance(tools, dict) and tools.get("listChanged")
            unseen = link.modern and not self._is_child and not announces
            return replace(listing, resources=self._resources, changes_unseen=unseen)

    async def probe(self, is_failing: bool) -> bool:
        """Ping each idle child, or one link to an HTTP server, which is opened if there is none."""
        slots = [slot for slot in self._slots.values() if slot.link]
        if self._is_child:
            idle = [slot for slot in slots if slot.is_silent or not slot.busy]
            return any(await asyncio.gather(*(probe_link(slot, [slot], self.context) for slot in idle)))
        if slots:
            return await probe_link(max(slots, key=lambda slot: slot.last_used), slots, self.context)
        if len(self.context.upstream_sessions) >= self._limits.upstream_sessions:
            return False  # No agent's session is closed to make room for a probe.
        async with self._using(None):
            return True

    async def own_resources(self, agent: Agent) -> list[Json] | None:
        if self._follows_caller and agent.workspace and self._has_resources and self.config.roots != "caller":
            async with self._using(self._share(agent)) as link:  # What it lists may depend on the agent's folder.
                return await read_list(link, "resources", self._limits, [])
        slot = self._slots.get(self._share(agent))
        if slot is None or slot.link is None or not slot.link.own_resources:
            return None
        return await read_list(slot.link, "resources", self._limits, [])

    def roots_of(self, agent: Agent) -> list[Path]:
        slot = self._slots.get(self._share(agent))
        roots = (slot.link.roots or {}).get("roots") if slot and slot.link else None
        uris = [str(each.get("uri")) for each in roots if isinstance(each, dict)] if isinstance(roots, list) else []
        return [Path(unquote(urlsplit(uri).path)) for uri in uris if uri.startswith("file:///")]

    def request(self, request: Request) -> Coroutine[Any, Any, Json]:
        if self._write_lock is None or request.is_query:
            return self._request(request)
        return WriteLock(self._write_lock, request, self._watchdog, self.context).run(self._request)

    async def _request(self, request: Request, retries: int = _RETRIES) -> Json:
        """Send a request on its caller's link. It is sent again only if it did not run, or if it is a query."""
        slot = self._slots.get(share := self._share(request.agent))
        if slot is None or (request.capabilities and slot.declares is not None):
            slot = self._slot(share, request)
        slot.users += 1
        try:
            if (link := slot.link) is None:
                link = await slot.opened()
                if slot.share != self._share(request.agent):  # A legacy session must not serve a modern link's share.
                    raise Gone("has changed its era")
            request.caller.sending()
            try:
                result = await link.call(request)
            except asyncio.CancelledError:
                self._given_up(slot, request)
                raise
            if request.agent not in slot.agents:
                self._note_user(slot, request.agent)
            return result
        except (Gone, Rejected) as error:
            slot.retire()
            if not retries or (error.was_redirected and not request.is_query):
                raise
        except Dropped:
            if not (retries and request.is_query):
                raise
            retries = 1  # A broken connection earns only one more attempt.
        finally:
            slot.leave()
        return await self._request(request, retries - 1)

    def _given_up(self, slot: Slot, request: Request) -> None:
        """Deal with a request that was sent, and that has timed out or been cancelled."""
        self._note_user(slot, request.agent)
        if isinstance(request.caller, WriteLock):
            request.caller.given_up(slot)
        elif self._is_child and not (slot.is_probed or slot.ending):
            self._watchdog.probe(slot, request.caller)

    def _note_user(self, slot: Slot, agent: Agent) -> None:
        """Remember to tell an agent when the link that it has just used ends."""
        while len(slot.agents) >= self.context.limits.agents_per_connector:
            slot.agents.pop()
        if agent not in slot.agents and slot.ending:
            self._note_loss(slot, [agent], slot.ending)
        slot.agents.add(agent)

    def _note_loss(self, slot: Slot, agents: Iterable[Agent], cause: str) -> None:
        if slot.link and slot.link.transport.keeps_state and cause != _RELEASED:
            for agent in agents:
                while len(self.lost_state) >= self.context.limits.agents_per_connector:
                    del self.lost_state[next(iter(self.lost_state))]
                self.lost_state[agent] = cause

    @asynccontextmanager
    async def _using(self, share: str | None) -> AsyncIterator[McpLink]:
        """Hold a share's link for the gateway's own requests."""
        slot = self._slot(share)
        slot.users += 1
        try:
            yield slot.link or await slot.opened()
        except (Gone, Rejected):
            slot.retire()
            raise
        finally:
            slot.leave()

    def _slot(self, share: str | None, request: Request | None = None) -> Slot:
        """Find a share's slot, or start to open one."""
        slot, declares = self._slots.get(share), self._declared_by(request, share)
        if slot and slot.declares is not None and declares and declares.keys() - slot.declares.keys():
            declares |= slot.declares
            slot.retire()  # A session learns capabilities only once, and this agent now has more.
        elif slot:
            return slot
        if self._closed:
            raise NotSent("is being closed")
        workspace = self._workspace_of(share)
        if workspace:  # The agent's child can give the lists from now on.
            for spare in [each for each in self._slots.values() if each.is_for_listing and each.link]:
                spare.retire(_RELEASED)
        wants_roots = self._is_child and self.config.roots == "caller"
        # The first caller takes over the link that was opened for listing, so one user costs one child.
        if None in self._slots and not wants_roots and declares is None and workspace is None:
            slot = self._slots[share] = self._slots.pop(None)
            slot.assign(share)
            return slot
        pool = self.context.children if self._is_child else self.context.upstream_sessions
        slot = Slot(self.name, share, self.context.clock, pool, self._retired, self._tasks)
        self._slots[share], slot.declares = slot, declares
        slot.open(self._open(slot, request if wants_roots else None, workspace))
        return slot

    def _workspace_of(self, share: str | None) -> Workspace | None:
        """The workspace that a share's child is to start in, if any."""
        if not (id := (share or "").partition(IN_WORKSPACE)[2]):
            return None
        if (workspace := self.context.workspaces.get(id)) is None:
            raise NotSent("was not started, as the agent's `swarmgate stdio` has ended")
        return workspace if self._follows_caller else None

    def _declared_by(self, request: Request | None, share: str | None) -> Json | None:
        """The capabilities to declare, or None for all of them.

        An agent's own HTTP session declares only what that agent can do, so that the server can do without the rest.
        """
        dialect = self._handshake.dialect
        if request is None or self._is_child or not dialect or dialect.old_sse or share != request.agent.share("agent"):
            return None
        return {name: request.capabilities[name] for name in INPUT_METHODS.values() if name in request.capabilities}

    async def _open(self, slot: Slot, roots_from: Request | None, workspace: Workspace | None) -> McpLink:
        setting = "stdio_start" if self._is_child else "connect_timeout"
        limit = getattr(self._limits, setting)

        def new_link(old_sse: bool) -> McpLink:
            link = McpLink(self.name, self.context, self._transport(old_sse, workspace), self.config.roots == "caller")
            link.share, link.roots_from, link.declares = slot.share, roots_from, slot.declares
            link.own_resources = workspace is not None
            return link

        try:
            async with self._starting, self.context.clock.timeout(limit):
                link = await self._handshake.open(new_link)
        except TimeoutError:
            said = f"; its last output was: {self.stderr[-1]}" if self.stderr else ""
            raise NotSent(f"did not shake hands within {show_duration(limit)} (limits.{setting}){said}") from None
        except ConnectorError as error:
            raise NotSent(str(error)) from None  # Whatever became of the handshake, no call was sent.
        watches = slot.attach(link)
        if roots_from and not link.modern and "roots" in roots_from.capabilities:
            with suppress(TimeoutError):
                await asyncio.wait_for(link.roots_given.wait(), _ROOTS_WAIT)
        with suppress(ConnectorError, Refusal, TimeoutError):
            async with self.context.clock.timeout(self._limits.connect_timeout):
                await watches.set(self._watched.get(slot.share or "", ()))
        slot.watched = slot.share in self._watched
        link.roots_from = None
        return link

    def _transport(self, old_sse: bool, workspace: Workspace | None) -> Transport:
        if isinstance(self.config, ChildConfig):
            return StdioTransport(self.name, self.config, self.context, self.stderr, workspace)
        endpoint = Endpoint(self.name, self.config, self.context)
        return OldSseTransport(endpoint) if old_sse else HttpTransport(endpoint, self.context.clock)

    def _retired(self, slot: Slot, died: bool) -> None:
        if self._slots.get(slot.share) is slot:
            del self._slots[slot.share]
        self._note_loss(slot, slot.agents, slot.ending or _RELEASED)
        self._retiring = {each for each in (*self._retiring, slot) if not each.closed}
        if died and not self._closed:  # The server may come back with other tools, and without its subscriptions.
            self.context.announce(ConnectorNotification(self.name, "", CONNECTION_LOST, {}))
            if slot.share in self._watched:
                self._in_background(self._restore_watches(slot.share))

    async def watch(self, agent: Agent, uri: str) -> None:
        share = self._share(agent)
        self._watched.setdefault(share, Counter())[uri] += 1
        try:
            await self._rewatch(share)
        except BaseException:
            self.unwatch(agent, uri)
            raise

    def unwatch(self, agent: Agent, uri: str) -> None:
        share = self._share(agent)
        if uri not in self._watched.get(share, ()):  # The server's era, and so the share, has changed since `watch`.
            share = next((each for each, uris in self._watched.items() if uri in uris and agent.is_in(each)), share)
        if uris := self._watched.pop(share, Counter()) - Counter([uri]):
            self._watched[share] = uris
        if share in self._slots:
            self._in_background(self._rewatch(share))

    async def _restore_watches(self, share: str) -> None:
        """Keep trying to subscribe again, since a watcher makes no call that would open a new link."""
        pause = self._limits.pause_min
        while share in self._watched:
            await self.context.clock.sleep(pause)
            with suppress(ConnectorError, Refusal):
                await self._rewatch(share)
                return
            pause = min(pause * 2, self._limits.pause_max)

    async def _rewatch(self, share: str) -> None:
        """Tell the server which resources this share watches now."""
        if share not in self._watched and share not in self._slots:
            return
        async with self._using(share):
            if (slot := self._slots.get(share)) and slot.watches:
                slot.watched = share in self._watched
                try:
                    async with self.context.clock.timeout(self._limits.connect_timeout):
                        await slot.watches.set(self._watched.get(share, ()))
                except TimeoutError:
                    raise ConnectionLost("did not answer a subscription within limits.connect_timeout") from None

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        async def quietly() -> None:
            with suppress(ConnectorError, Refusal):  # The next call meets the same failure, and reports it.
                await work

        self._tasks.spawn(quietly()).add_done_callback(lambda _: work.close())

    def release(self, share: str) -> None:
        token_id, _, label = share.partition("/")
        agent = Agent(token_id, label)
        self.lost_state.pop(agent, None)
        for slot in list(self._slots.values()):
            slot.agents.discard(agent)
            if slot.share and share in (slot.share, slot.share.partition("/")[0]):
                slot.retire(_RELEASED)

    def leave(self, workspace: Workspace) -> None:
        for slot in list(self._slots.values()):
            slot.agents -= {agent for agent in slot.agents if agent.workspace is workspace}
            if slot.workspace_id == workspace.id:
                slot.retire(_RELEASED)
        for agent in [agent for agent in self.lost_state if agent.workspace is workspace]:
            del self.lost_state[agent]

    def take_over(self, old: Connector) -> None:
        if isinstance(old, McpConnector):
            self.lost_state |= old.lost_state
            for slot in old._slots.values():
                self._note_loss(slot, slot.agents, "was restarted with new settings")

    def token_source(self) -> TokenSource | None:
        return Endpoint(self.name, self.config, self.context).oauth if isinstance(self.config, UrlConfig) else None

    def refresh_credentials(self) -> None:
        for slot in list(self._slots.values()):
            slot.retire("was restarted with new credentials", died=True)

    async def close(self) -> None:
        self._closed = True
        slots = [*self._slots.values(), *self._retiring]
        await asyncio.gather(*(slot.close() for slot in slots))
        await self._tasks.cancel()
