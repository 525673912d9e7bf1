"""The parts put together, and their life from start to shutdown."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from swarmgate import connectors
from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.audit.signing import Authority
from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.oauth.source import TokenSources
from swarmgate.auth.tokens import OPERATOR, Token
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.listeners import Listeners
from swarmgate.catalogue.maskers import Maskers
from swarmgate.clock import Clock
from swarmgate.config.changes import own_copy
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.connectors.base import Agent, ConnectorContext, ConnectorNotification
from swarmgate.connectors.resource_pool import ResourcePool
from swarmgate.egress import Egress
from swarmgate.fleet.peers import Peers
from swarmgate.fleet.replica_sync import ReplicaSync
from swarmgate.guards.approvals.guard import ApprovalGuard
from swarmgate.guards.budgets.guard import BudgetGuard
from swarmgate.guards.halts.guard import HaltGuard
from swarmgate.guards.handoff.guard import HandoffGuard
from swarmgate.guards.handoff.tools import HandoffTools
from swarmgate.guards.lockfile.guard import LockfileGuard
from swarmgate.guards.shared_state.declarations import StateRules
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.guards.shared_state.immutable_keys import ImmutableKeys
from swarmgate.guards.workflows.guard import WorkflowGuard
from swarmgate.installation import Installation, open_installation
from swarmgate.live_stores import LiveStores
from swarmgate.paging.pager import Pager
from swarmgate.pipeline.builtin_tools import BuiltinTools
from swarmgate.pipeline.ending import Ending
from swarmgate.pipeline.recorder import Recorder
from swarmgate.pipeline.references import References
from swarmgate.pipeline.refusals import busy
from swarmgate.pipeline.run import Pipeline, Stages
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.deployments import Deployments
from swarmgate.reload.overrides import Overrides
from swarmgate.reload.reloading import Reloader
from swarmgate.reports.indexer import ReportIndexer
from swarmgate.sandbox.sandbox import Sandbox
from swarmgate.scheduler import Scheduler
from swarmgate.server.memory_gauge import memory_in_use
from swarmgate.server.memory_pressure import MemoryPressure
from swarmgate.sinks.sinks import Sinks
from swarmgate.sinks.worker import SinkContext
from swarmgate.storage.records.bundles import StoredBundles
from swarmgate.storage.records.leases import Leases
from swarmgate.tasks import Tasks
from swarmgate.telemetry.monitoring import Monitoring
from swarmgate.telemetry.posting import Poster

if TYPE_CHECKING:
    from swarmgate.auth.oidc.callers import Callers


class Gateway:
    def __init__(self, installation: Installation, egress: Egress) -> None:
        config, clock, limits = installation.config, installation.clock, installation.config.limits
        self.installation = installation
        self.config, self.clock, self.limits = config, clock, limits
        self.tokens, self.vault, self.ledger = installation.tokens, installation.vault, installation.ledger
        self.halts, self.approvals = installation.halts, installation.approvals
        self.stops = HaltGuard(
            config.traps, self.halts, self.vault, self.ledger, lambda: self.following.stopping.secure()
        )
        self.live = (
            LiveStores.on_redis(installation.redis, limits)
            if installation.redis
            else LiveStores.in_memory(clock, limits)
        )
        self.peers = Peers(self.live.broadcast, installation.master.derive("broadcast"), limits)
        self.maskers = Maskers(config, self.vault)
        self.lock = LockfileGuard(config, self.maskers, self._note)
        self.catalogue = Catalogue(clock, limits, self.maskers, self.lock, lambda notice: self.listeners.tell(notice))
        self.listeners: Listeners = Listeners(self.catalogue, self.maskers, self.stops, self.peers, limits)
        self.budgets = BudgetGuard(config, self.live.budgets, installation.records, self.ledger, clock)
        recorder = self._recorder = Recorder(self.ledger, self.maskers, config, limits)
        self.tasks = Tasks()
        self.state_book = StateRules(config, self.catalogue, self.maskers)
        state = SharedStateGuard(
            self.state_book, self.live.state, ImmutableKeys(installation.records, clock), limits, self.tasks
        )
        self.handoffs = HandoffGuard(
            self.live.handoffs, self.catalogue, self.listeners, self.stops, self.ledger, clock, limits
        )
        self.own_tools, handoff_tools = (
            BuiltinTools(),
            HandoffTools(self.handoffs, self.catalogue, self.maskers, limits),
        )
        self._handoff_tools = handoff_tools
        self._offer_handoffs()
        gates = WorkflowGuard(self.live.gates, self.catalogue, self.tasks)
        self.references = References(config, self.live.references, self.maskers, installation.master, limits)
        approving = ApprovalGuard(self.approvals, self.ledger, clock, limits)
        pages = Pager(self.live.pages, self.stops, limits)
        self.own_tools.add(pages.tool)
        ending = Ending(self.budgets, approving, gates, state, self.handoffs, self.maskers, recorder, self.ledger)
        poster, authority = Poster(egress, self.vault.fill), Authority(installation.master.derive("audit"))
        self.sinks = Sinks(
            config, poster, SinkContext(installation.records, authority, clock, limits, self.maskers.scrub)
        )
        self.monitoring = Monitoring(self, poster)
        stages = Stages(
            self.stops,
            self.catalogue,
            self.own_tools,
            self.handoffs,
            handoff_tools,
            self.references,
            self.budgets,
            approving,
            gates,
            state,
            self.maskers,
            pages,
            recorder,
            ending,
            self.monitoring,
        )
        self.pipeline = Pipeline(stages, clock, limits)
        exclusive = Leases(installation.records, limits.replica_lease).hold if installation.redis else nullcontext
        self.host = ConnectorContext(
            config,
            clock,
            self.vault,
            egress,
            children=ResourcePool(clock, "children", limits.children),
            upstream_sessions=ResourcePool(clock, "upstream_sessions", limits.upstream_sessions),
            isolates=ResourcePool(clock, "isolates", limits.isolates),
            sandbox=Sandbox(
                config.path(config.data_dir) / "sandbox", installation.master.derive("code-cache"), clock, limits
            ),
            oauth=TokenSources(egress, self.vault, clock, limits, exclusive),
            announce=self._hear,
            scrub=self.maskers.scrub,
            derive=installation.master.derive,
            mask=self.maskers.mask,
        )
        self.callers = self.callers_of(config)
        self.memory = MemoryPressure(
            limits, memory_in_use, [self.host.children, self.host.upstream_sessions, self.host.isolates]
        )
        for name, connector in config.connectors.items():
            self.catalogue.add(connectors.build(name, connector, self.host))
        self.follower = ReportIndexer(installation.records, clock)
        self.deployments = Deployments(StoredBundles(installation.records), self.host, self.catalogue, self._in_use)
        self.reloading = Reloader(self)
        self.overrides = Overrides(installation.records, self.reloading, clock)
        self.following: ReplicaSync = ReplicaSync(self)
        self.upkeep = Scheduler(self)
        self.peers.on("relist", self._relist)
        self.peers.on("release", self._release)

    def reconfigure(self) -> None:
        """After a reload. A part that works something out from the configuration, and keeps it, belongs here."""
        self.maskers.configure(self.config, {each.name for each in self.catalogue.retired})
        self.budgets.configure(self.config)
        self.references.configure(self.config)
        self.stops.configure(self.config.traps)
        self._recorder.configure(self.config)
        self.sinks.configure()
        self._offer_handoffs()

    def _offer_handoffs(self) -> None:
        if any(each.expose == "handoff" for each in self.config.connectors.values()):
            self._handoff_tools.add_to(self.own_tools)

    def _hear(self, notice: ConnectorNotification) -> None:
        self.catalogue.hear(notice)
        if not notice.share and notice.method in eras.LIST_CHANGES.values():  # an upstream may tell only one replica
            self.peers.offer("relist", {"connector": notice.connector})

    async def _relist(self, word: Json) -> None:
        if (backend := self.catalogue.backends.get(word["connector"])) and backend.surface:
            backend.refresh()

    async def _release(self, word: Json) -> None:
        self.release(word["share"])

    def callers_of(self, config: Config) -> "Callers | None":
        if (oidc := config.auth.oidc) is None:
            return None
        from swarmgate.auth.oidc.callers import Callers

        id_key = self.installation.master.derive("sign-in")
        return Callers(oidc, self.tokens, id_key, self.record, self.host.egress, self.clock, self.limits)

    def start(self) -> None:
        """Connect to every connector, and begin the upkeep. A command that only reads or writes records does not."""
        self.catalogue.start()
        self.sinks.start()
        self.tasks.spawn(self.monitoring.spans.run())
        self.upkeep.start()

    def _in_use(self, connector: str) -> bool:
        return any(call.connector == connector for call in self.pipeline.running)

    def release(self, share: str) -> None:
        for backend in self.catalogue.backends.values():
            backend.connector.release(share)

    async def forget(self, agent: Agent) -> None:
        """An agent has said that it is done."""
        self.release(agent.id)
        self.peers.tell("release", {"share": agent.id})
        await self.live.state.forget(agent.id)
        await self.live.gates.forget(agent.token_id, agent.label)
        await self.handoffs.end_all(agent.token_id, agent.label)

    async def record(self, event: str, actor: Token, **fields: object) -> None:
        """Write to the gateway's own chain. Raises `AuditUnavailable`."""
        await self.ledger.append(AuditEntry(GATEWAY, event, {"token": actor.id, **fields}))

    def _note(self, entry: AuditEntry) -> None:
        """Record what the gateway noticed by itself. The ledger reports its own failures."""
        if self.installation.folder:
            self.ledger.append(entry).cancel()

    async def audit_works(self) -> bool:
        """Tries again after a failure, since an unready gateway is sent no call that would."""
        if self.ledger.failure:
            with suppress(AuditUnavailable):
                await self.record("audit.resume", OPERATOR)
        return self.ledger.failure is None

    async def drain(self) -> None:
        """Take no new calls, and give the running ones `shutdown_wait` to finish."""
        self.pipeline.draining = True
        for listener in list(self.listeners.open):
            listener.end()
        with suppress(TimeoutError):
            async with self.clock.timeout(self.limits.shutdown_wait):
                await self._idle()
        self.cut_running_calls()
        await self._idle()

    def cut_running_calls(self) -> None:
        for call in list(self.pipeline.running):
            call.cancel(busy("The gateway shut down before the call finished."))

    async def _idle(self) -> None:
        while self.pipeline.running:
            await asyncio.sleep(0.01)


@asynccontextmanager
async def open_gateway(
    config: Config,
    master: MasterKey | None = None,
    clock: Clock | None = None,
    egress: Egress | None = None,
    own: bool = True,
) -> AsyncIterator[Gateway]:
    config = own_copy(config)
    async with open_installation(config, master or MasterKey.load(), clock or Clock(), own) as installation:
        egress = egress or Egress(config.limits, clock=installation.clock)
        try:
            gateway = Gateway(installation, egress)
            await gateway.budgets.load()
            await gateway.deployments.load(may_write=own)
            await gateway.overrides.sync()
            try:
                if own:
                    await gateway.following.begin()
                yield gateway
            finally:
                await gateway.drain()
                await gateway.peers.leave()
                await gateway.tasks.cancel()
                await asyncio.gather(gateway.sinks.close(), gateway.monitoring.spans.close())
                await gateway.catalogue.close()
                await gateway.host.oauth.close()
                await gateway.host.sandbox.close()
        finally:
            await egress.close()
