"""Builds every part of a gateway and lists its guards in order. It is the only module that knows them all."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from swarmgate import a2a_tasks, connectors, fleet, sessions
from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.refusal_counts import RefusalCounts
from swarmgate.audit.signing import Authority
from swarmgate.auth.failures import FailedSignIns
from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.oauth.logins import Logins
from swarmgate.auth.oauth.source import TokenSources
from swarmgate.auth.workspaces import Workspaces
from swarmgate.capacity.replies import ReplyRoom
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.maskers import Maskers
from swarmgate.catalogue.search.index import ToolIndex
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.confinement import refusals
from swarmgate.connectors.base import ConnectorContext, ConnectorNotification
from swarmgate.connectors.resource_pool import ChildPool, ResourcePool
from swarmgate.egress import Egress
from swarmgate.errors import SwarmgateError
from swarmgate.fleet.peers import Peers
from swarmgate.fleet.replica_sync import ReplicaSync
from swarmgate.gateway import AGENT_DONE, Gateway
from swarmgate.guards import budgets, handoff, shared_state, workflows
from swarmgate.guards.approvals.guard import ApprovalGuard
from swarmgate.guards.apps.guard import AppGuard
from swarmgate.guards.budgets.guard import BudgetGuard
from swarmgate.guards.flow.guard import FlowCollector, FlowGuard
from swarmgate.guards.flow.store import FlowStore
from swarmgate.guards.halts.guard import HaltGuard
from swarmgate.guards.halts.sync import HaltSync
from swarmgate.guards.handoff.guard import HandoffGuard
from swarmgate.guards.handoff.tools import HandoffTools
from swarmgate.guards.links.guard import LinkGuard
from swarmgate.guards.lockfile.guard import LockfileGuard
from swarmgate.guards.logins.guard import LoginGuard
from swarmgate.guards.own_files.guard import OwnFilesGuard
from swarmgate.guards.rules.guard import RulesGuard
from swarmgate.guards.search.guard import SearchGuard
from swarmgate.guards.shared_state.declarations import StateRules
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.guards.shared_state.immutable_keys import ImmutableKeys
from swarmgate.guards.shared_state.notices import StateNotices
from swarmgate.guards.shared_state.receipts import ReceiptGuard
from swarmgate.guards.traps.guard import TrapGuard
from swarmgate.guards.workflows.guard import WorkflowGuard
from swarmgate.installation import Installation, open_installation
from swarmgate.listeners import Listeners
from swarmgate.memory.gauge import memory_in_use
from swarmgate.memory.pressure import MemoryPressure
from swarmgate.notify.messages import Composer
from swarmgate.notify.messenger import Messenger
from swarmgate.pipeline.builtin_tools import BuiltinTools
from swarmgate.pipeline.chain import Guards
from swarmgate.pipeline.guard import Guard
from swarmgate.pipeline.instructions_tool import instructions_tool
from swarmgate.pipeline.pager import Pager
from swarmgate.pipeline.recorder import Recorder
from swarmgate.pipeline.references import References
from swarmgate.pipeline.run import Pipeline
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.broadcast import ReloadBroadcast
from swarmgate.reload.deployments import Deployments
from swarmgate.reload.overrides import Overrides
from swarmgate.reload.reloader import Reloader
from swarmgate.reload.secrets import sync_secrets
from swarmgate.reports.indexer import ReportIndexer
from swarmgate.retention import erasure
from swarmgate.retention.expiry import expire
from swarmgate.sandbox.sandbox import Sandbox
from swarmgate.sandbox.saved_states import SavedStates
from swarmgate.scheduler import Job, Scheduler
from swarmgate.scripts.guard import InnerCallGuard, ScriptGuard
from swarmgate.sinks.sinks import Sinks
from swarmgate.sinks.worker import SinkContext
from swarmgate.storage import expiring, saved
from swarmgate.storage.file_locks import FileLocks
from swarmgate.storage.records.bundles import StoredBundles
from swarmgate.storage.records.leases import Leases
from swarmgate.tasks import Tasks
from swarmgate.telemetry.monitoring import Monitoring
from swarmgate.telemetry.posting import Poster
from swarmgate.telemetry.spans import Spans

log = logging.getLogger(__name__)

_RELIST = "relist"  # With this message, a replica tells the others that a connector's lists have changed.


def _guards(
    installation: Installation,
    catalogue: Catalogue,
    maskers: Maskers,
    tools: BuiltinTools,
    halt_sync: HaltSync,
    tasks: Tasks,
) -> list[Guard]:
    """Every guard, in the order in which a call meets them."""
    records, ledger, live = installation.records, installation.ledger, installation.live
    clock, limits = installation.clock, installation.limits
    halts = HaltGuard(installation.halts, halt_sync)
    handoffs = HandoffGuard(handoff.open_store(live), catalogue, halts.refusal, ledger, clock, limits)
    index = ToolIndex(catalogue, clock, limits)
    handoff_tools = HandoffTools(handoffs, index, tools, catalogue, maskers, limits)
    state = shared_state.open_store(live, installation.folder, installation.master, records)
    state_rules = StateRules(catalogue, maskers)
    tags = FlowStore(records, clock, limits, is_shared=installation.config.database is not None)
    flow = FlowGuard(tags, catalogue, maskers, installation.master)
    askers: list[Guard] = [RulesGuard(records, clock, limits), flow]  # These may demand a person for a call.
    return [
        ReceiptGuard(state_rules, state),  # It comes first, as it removes an argument that no other guard should see.
        LockfileGuard(installation.config, maskers, installation.record_in_background),
        halts,
        TrapGuard(installation.halts, halt_sync, installation.vault, ledger),
        InnerCallGuard(),
        LoginGuard(catalogue, tools, installation.master.derive, clock),
        AppGuard(catalogue, expiring.open_store(live, "apps")),
        LinkGuard(catalogue),
        OwnFilesGuard(),
        SearchGuard(index, handoffs, handoff_tools, tools, catalogue, limits),
        *askers,
        BudgetGuard(budgets.open_store(live), records, ledger, clock),
        # It comes before the locks, as it waits longest.
        ApprovalGuard(installation.approvals, askers, maskers, ledger, clock, limits),
        handoffs,
        handoff_tools,
        WorkflowGuard(workflows.open_store(live, installation.saved(saved.WORKFLOWS)), catalogue, tasks),
        SharedStateGuard(state_rules, state, ImmutableKeys(records, clock), limits, tasks),
        StateNotices(state_rules, state, limits),
        FlowCollector(flow),
    ]


def build_gateway(installation: Installation, egress: Egress, extra_guards: Sequence[Guard] = ()) -> Gateway:
    """Build the parts, each from those before it. Nothing is loaded or started yet."""
    settings, clock, limits, live = installation.settings, installation.clock, installation.limits, installation.live
    records, ledger, master = installation.records, installation.ledger, installation.master
    config, tokens, vault, tasks = settings.current, installation.tokens, installation.vault, Tasks()

    peers = Peers(fleet.open_broadcast(live), master.derive("broadcast"), limits)
    halt_sync = HaltSync(peers, tokens, installation.halts, installation.folder)
    workspaces = Workspaces()
    maskers, guards, builtin_tools = Maskers(config, vault, workspaces), Guards(), BuiltinTools()
    settings.subscribe(maskers.configure)
    catalogue = Catalogue(settings, clock, maskers, guards)
    workspaces.on_open.append(maskers.hide_inherited)
    workspaces.on_close.append(catalogue.leave)
    listeners = Listeners(catalogue, maskers, guards, peers, limits)
    guards.extend([*_guards(installation, catalogue, maskers, builtin_tools, halt_sync, tasks), *extra_guards])
    settings.subscribe(guards.configure)

    poster, authority = Poster(egress, vault.fill), Authority(master.derive("audit"))
    sink_context = SinkContext(records, authority, clock, limits, maskers.scrub)
    sinks = Sinks(config, poster, sink_context)
    settings.subscribe(sinks.configure)
    composer = Composer(installation.approvals, installation.halts, tokens, catalogue, maskers)
    messenger = Messenger(config, composer, vault.fill, sink_context)
    settings.subscribe(messenger.configure)
    monitoring = Monitoring(Spans(settings, poster, clock), limits)

    pages, masked_values = expiring.open_store(live, "pages"), expiring.open_store(live, "references")
    references = References(masked_values, maskers, master, limits)
    settings.subscribe(references.configure)
    refusal_counts = RefusalCounts(ledger, clock, limits, lambda: len(peers.present) + 1, installation.folder)
    recorder = Recorder(ledger, refusal_counts, maskers, limits, master.derive("fingerprints"))
    settings.subscribe(recorder.configure)
    pager = Pager(pages, guards, limits)
    builtin_tools.add(pager.tool)
    builtin_tools.add(instructions_tool(catalogue))
    pipeline = Pipeline(
        guards, catalogue, builtin_tools, maskers, references, pager, recorder, monitoring.observe, clock, limits
    )

    context = _connector_context(installation, egress, catalogue, maskers, peers, pipeline.replies, workspaces)
    settings.subscribe(partial(setattr, context, "config"))
    bundle_states = context.bundle_states
    settings.subscribe(bundle_states.configure)
    scripts = ScriptGuard(pipeline, context.sandbox)  # It joins the guards late, as it needs the finished pipeline.
    scripts.configure(config)
    guards.extend([scripts])
    for name, connector in config.connectors.items():
        catalogue.add(connectors.build(name, connector, context))
    deployments = Deployments(StoredBundles(records), settings, context, catalogue, pipeline.running)
    reloader = Reloader(
        installation, egress, pipeline, guards[LockfileGuard], listeners, deployments, bundle_states, tasks
    )
    overrides = Overrides(records, reloader, clock)
    reload_broadcast = ReloadBroadcast(installation, peers, reloader, maskers.scrub)

    replicas = ReplicaSync(peers, limits, halt_sync.keep_up)
    replicas.follow("tokens", tokens.load, by_subject=tokens.load, every_sweep=False)
    replicas.follow("halts", installation.halts.load, every_sweep=False)
    replicas.follow("guards", guards.load, every_sweep=False)
    replicas.follow("secrets", secrets := partial(sync_secrets, vault, catalogue), by_subject=secrets)
    replicas.follow("orders", reload_broadcast.sync)
    replicas.follow("deployments", deployments.sync)
    replicas.follow("overrides", overrides.sync)
    logins = Logins(settings, vault, tokens, clock, catalogue.token_source, partial(replicas.spread, "secrets"))
    tokens.on_enrol = partial(replicas.tell, "tokens")
    catalogue.on_change.append(pipeline.cancel_withdrawn_calls)
    catalogue.on_change.append(partial(guards[RulesGuard].cancel_outdated_calls, pipeline.running))
    tokens.on_revoke = catalogue.release
    tokens.on_new_rules += [pipeline.cancel_denied_calls, listeners.announce_rules]

    session_store, task_store = (
        sessions.open_store(live),
        a2a_tasks.open_store(live, installation.saved(saved.A2A_TASKS)),
    )
    memory = MemoryPressure(limits, memory_in_use, [context.children, context.upstream_sessions, context.isolates])
    indexer = ReportIndexer(records, clock)

    async def check_access() -> None:
        pipeline.cancel_forbidden_calls()
        listeners.end_expired(clock.now())

    async def close_idle() -> None:
        context.children.sweep(limits.connection_idle)
        context.upstream_sessions.sweep(limits.connection_idle)
        context.isolates.sweep(limits.isolate_idle)
        await egress.sweep()
        await memory.check()
        catalogue.refresh_due()
        await session_store.sweep(memory.session_idle)

    async def expire_bodies() -> None:
        if retention := settings.current.audit.retention:
            await expire(records, clock.now() - retention)

    async def withhold_bodies(message: Json) -> None:
        recorder.withhold_bodies(pipeline.running, message["tokens"], message["trace"])

    peers.on(erasure.TOPIC, withhold_bodies)
    peers.on(erasure.STATES_TOPIC, lambda message: bundle_states.erase(message["tokens"]))
    halt_sync.on_change.append(check_access)
    sweeps = [
        *(part.sweep for part in (replicas, *guards, pages, masked_values, task_store, bundle_states)),
        close_idle,
    ]
    long_jobs: list[Job] = [expire_bodies, indexer.maintain, refusal_counts.flush, logins.sweep]
    scheduler = Scheduler(clock, limits, check_access, catalogue.probe, sweeps, long_jobs)

    return Gateway(
        installation=installation,
        clock=clock,
        limits=limits,
        tokens=tokens,
        vault=vault,
        logins=logins,
        ledger=ledger,
        pipeline=pipeline,
        guards=guards,
        catalogue=catalogue,
        maskers=maskers,
        listeners=listeners,
        workspaces=workspaces,
        failed_sign_ins=FailedSignIns(clock, limits),
        sessions=session_store,
        a2a_tasks=task_store,
        context=context,
        reloader=reloader,
        overrides=overrides,
        deployments=deployments,
        reload_broadcast=reload_broadcast,
        peers=peers,
        replicas=replicas,
        tasks=tasks,
        scheduler=scheduler,
        memory=memory,
        monitoring=monitoring,
        sinks=sinks,
        messenger=messenger,
        indexer=indexer,
    )


def _connector_context(
    installation: Installation,
    egress: Egress,
    catalogue: Catalogue,
    maskers: Maskers,
    peers: Peers,
    replies: ReplyRoom,
    workspaces: Workspaces,
) -> ConnectorContext:
    """What connectors are lent. What concerns every replica's copy of a connector is passed between the replicas."""
    config, clock, limits, master = installation.config, installation.clock, installation.limits, installation.master

    def announce(notification: ConnectorNotification) -> None:
        catalogue.hear(notification)
        if not notification.share and notification.method in eras.LIST_CHANGES.values():
            peers.offer(_RELIST, {"connector": notification.connector})  # An upstream may tell only one replica.

    async def relist(message: Json) -> None:
        if (backend := catalogue.backends.get(message["connector"])) and backend.listing:
            backend.refresh()

    async def release(message: Json) -> None:
        catalogue.release(message["share"])

    def record_refusal(fields: Json) -> None:
        installation.record_in_background(AuditEntry(GATEWAY, refusals.EVENT, fields))

    peers.on(_RELIST, relist)
    peers.on(AGENT_DONE, release)
    # `swarmgate check` renews tokens in a process of its own, so a single gateway needs locks too.
    folder = config.path(config.data_dir)
    locks = Leases(installation.records, limits.replica_lease) if installation.redis else FileLocks(folder)
    return ConnectorContext(
        config,
        limits,
        clock,
        installation.vault,
        egress,
        children=ChildPool(clock, limits),
        upstream_sessions=ResourcePool(clock, "upstream_sessions", limits.upstream_sessions),
        isolates=ResourcePool(clock, "isolates", limits.isolates),
        sandbox=Sandbox(folder / "sandbox", master.derive("code-cache"), clock, limits),
        bundle_states=SavedStates(installation.saved(saved.BUNDLE_STATES)),
        oauth=TokenSources(egress, installation.vault, clock, limits, locks.hold),
        announce=announce,
        scrub=maskers.scrub,
        derive=master.derive,
        mask=maskers.mask,
        replies=replies,
        workspaces=workspaces,
        refusals=refusals.RefusalLog(clock, maskers.mask, record_refusal),
    )


async def _join_fleet(gateway: Gateway) -> None:
    """Join the other replicas, and read again whatever may have changed since it was loaded."""
    await gateway.reload_broadcast.load()
    await gateway.peers.join()
    gateway.peers.on_missed.append(gateway.listeners.resume_after_gap)
    await gateway.guards[HaltGuard].sync.sync()
    await sync_secrets(gateway.vault, gateway.catalogue)
    gateway.replicas.start(gateway.tasks, stale={"deployments", "overrides"})


async def _shut_down(gateway: Gateway) -> None:
    await gateway.drain()
    await gateway.pipeline.recorder.counts.flush(everything=True)
    await gateway.peers.leave()
    await gateway.tasks.cancel()
    try:
        await gateway.guards.close()
    finally:
        await asyncio.gather(gateway.sinks.close(), gateway.messenger.close(), gateway.monitoring.spans.close())
        await gateway.catalogue.close()
        await asyncio.gather(gateway.a2a_tasks.close(), gateway.context.bundle_states.close())
        await gateway.context.oauth.close()
        await gateway.context.sandbox.close()


@asynccontextmanager
async def open_gateway(
    config: Config,
    master: MasterKey | None = None,
    clock: Clock | None = None,
    egress: Egress | None = None,
    own: bool = True,
    guards: Sequence[Guard] = (),
    makes_calls: bool = True,
) -> AsyncIterator[Gateway]:
    """A gateway with its stored state loaded. `guards` come after its own. Without `own` it only reads the records.

    A command that calls no tool clears `makes_calls`, and then goes on despite damage to a file that only calls need.
    """
    async with AsyncExitStack() as stack:
        opening = open_installation(config, master or MasterKey.load(), clock or Clock(), own, makes_calls)
        installation = await stack.enter_async_context(opening)
        egress = egress or Egress(installation.limits, clock=installation.clock)
        stack.push_async_callback(egress.close)
        gateway = build_gateway(installation, egress, guards)
        try:
            await gateway.guards[HaltGuard].sync.recover()
        except SwarmgateError as error:
            if makes_calls:
                raise
            log.error("%s", error)
        await gateway.pipeline.recorder.counts.flush()  # It records the loss of an earlier process's counts.
        await gateway.deployments.load(may_write=own)
        await gateway.overrides.sync()
        await gateway.guards.load()  # It comes after the overrides, which may change what a guard makes of its state.
        stack.push_async_callback(_shut_down, gateway)
        if own and gateway.peers.name:
            await _join_fleet(gateway)
        yield gateway
