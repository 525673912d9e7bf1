"""Holds a gateway's parts. `app.py` builds it, and the server and the admin operations are given it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from swarmgate import __version__
from swarmgate.a2a_tasks.store import TaskStore
from swarmgate.audit.ledger import AuditUnavailable, Ledger
from swarmgate.auth.failures import FailedSignIns
from swarmgate.auth.oauth.logins import Logins
from swarmgate.auth.tokens import OPERATOR, Token, Tokens
from swarmgate.auth.vault import Vault
from swarmgate.auth.workspaces import Workspaces
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.maskers import Maskers
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.connectors.base import Agent, ConnectorContext
from swarmgate.fleet.peers import Peers
from swarmgate.fleet.replica_sync import ReplicaSync
from swarmgate.installation import Installation
from swarmgate.listeners import Listeners
from swarmgate.memory.pressure import MemoryPressure
from swarmgate.notify.messenger import Messenger
from swarmgate.pipeline.chain import Guards
from swarmgate.pipeline.run import Pipeline
from swarmgate.reload.broadcast import ReloadBroadcast
from swarmgate.reload.deployments import Deployments
from swarmgate.reload.overrides import Overrides
from swarmgate.reload.reloader import Reloader
from swarmgate.reports.indexer import ReportIndexer
from swarmgate.scheduler import Scheduler
from swarmgate.sessions.store import SessionStore
from swarmgate.sinks.sinks import Sinks, SinkStatus
from swarmgate.storage.records import RecordsError
from swarmgate.tasks import Tasks
from swarmgate.telemetry.metrics import GaugeReading
from swarmgate.telemetry.monitoring import Monitoring

AGENT_DONE = "release"  # With this message, a replica tells the others that an agent is done.


@dataclass(eq=False)
class Gateway:
    """Every part of a gateway. None points back here, as each was given what it needs when it was built."""

    # These are what is stored, and its parts that every request uses.
    installation: Installation
    clock: Clock
    limits: Limits
    tokens: Tokens
    vault: Vault
    logins: Logins
    ledger: Ledger

    # These serve agents.
    pipeline: Pipeline
    guards: Guards
    catalogue: Catalogue
    maskers: Maskers
    listeners: Listeners
    workspaces: Workspaces
    failed_sign_ins: FailedSignIns
    sessions: SessionStore
    a2a_tasks: TaskStore
    context: ConnectorContext

    # These change the gateway while it runs, alone or in a fleet.
    reloader: Reloader
    overrides: Overrides
    deployments: Deployments
    reload_broadcast: ReloadBroadcast
    peers: Peers
    replicas: ReplicaSync

    # These work in the background.
    tasks: Tasks
    scheduler: Scheduler
    memory: MemoryPressure
    monitoring: Monitoring
    sinks: Sinks
    messenger: Messenger
    indexer: ReportIndexer

    @property
    def config(self) -> Config:
        """The configuration in force now. A reload replaces it, so it must not be kept."""
        return self.installation.settings.current

    def start(self) -> None:
        """Connect to every connector, and begin the background work. A command that only uses records does not."""
        self.catalogue.start()
        self.guards.start()
        self.sinks.start()
        self.tasks.spawn(self.monitoring.spans.run())
        self.scheduler.start(self.tasks)

    async def drain(self) -> None:
        """End the open streams, take no new calls, and give the running ones `limits.shutdown_wait` to finish."""
        for listener in list(self.listeners.open):
            listener.end()
        await self.pipeline.drain()
        self.workspaces.close_all()

    async def forget(self, agent: Agent) -> None:
        """Drop all that is kept for an agent that has said that it is done."""
        self.catalogue.release(agent.id)
        self.peers.tell(AGENT_DONE, {"share": agent.id})
        await self.guards.forget(agent)

    async def record(self, event: str, actor: Token, **fields: object) -> None:
        await self.installation.record(event, actor, **fields)

    async def audit_works(self) -> bool:
        """After a failure it tries to write again, since an unready gateway is sent no call that would."""
        if self.ledger.failure:
            with suppress(AuditUnavailable):
                await self.record("audit.resume", OPERATOR)
        return self.ledger.failure is None

    async def metrics(self) -> bytes:
        """The text of `/metrics`."""
        sinks: list[SinkStatus] = []
        with suppress(RecordsError):  # The other metrics matter most when the records are down.
            sinks = await self.sinks.status()
        return await self.monitoring.scrape(self._gauges(sinks))

    def _gauges(self, sinks: list[SinkStatus]) -> Iterator[GaugeReading]:
        yield GaugeReading("build_info", "Always 1.", {(__version__,): 1}, ("version",))
        yield GaugeReading("calls_running", "Calls in the pipeline.", {(): len(self.pipeline.running)})
        yield GaugeReading("audit_up", "Whether the latest record was written.", {(): self.ledger.failure is None})
        if redis := self.installation.redis:
            yield GaugeReading("redis_up", "Whether Redis answers.", {(): not redis.failure})
            yield GaugeReading("redis_round_trips", "Round trips to Redis.", {(): redis.round_trips}, kind="counter")
            present = len(self.peers.present) + 1
            yield GaugeReading("replicas", "Processes of the fleet that are present.", {(): present})
        backends = self.catalogue.backends.items()
        up = {(name,): each.state == "up" for name, each in backends}
        about = "Whether it is listed and answers."
        yield GaugeReading("connector_up", about, up, ("connector",))
        kept = {(name,): len(getattr(self.context, name)) for name in ("children", "upstream_sessions", "isolates")}
        yield GaugeReading("residents", "What is kept alive between calls.", kept, ("kind",))
        kinds = [target.partition(":")[0] for target in self.installation.halts.in_force]
        halts = {(kind,): kinds.count(kind) for kind in ("all", "connector", "token")}
        yield GaugeReading("halts", "Halts in force.", halts, ("kind",))
        working = {(each.name,): each.error is None for each in sinks}
        yield GaugeReading("sink_up", "Whether it works.", working, ("sink",))
        behind = {(each.name,): each.behind for each in sinks}
        yield GaugeReading("sink_behind_records", "Records that it has yet to take.", behind, ("sink",))
