"""The guard that refuses a stale write, and locks the keys of a fresh one until the upstream has finished with it."""

import asyncio
import logging
import re
from collections.abc import Sequence

from msgspec import Struct, field

from swarmgate.catalogue.entries import CatalogueEntries, CatalogueEntry
from swarmgate.config.connectors import A2aConfig, ChildConfig
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.connectors.base import Agent, Connector
from swarmgate.guards.shared_state import disk
from swarmgate.guards.shared_state.declarations import StateRules
from swarmgate.guards.shared_state.immutable_keys import ImmutableKeys
from swarmgate.guards.shared_state.keys import Key, covers, is_concrete, show
from swarmgate.guards.shared_state.notices import report
from swarmgate.guards.shared_state.receipts import ARGUMENT, parse_receipts, reads_behind, reads_with
from swarmgate.guards.shared_state.refusals import StateRefusals
from swarmgate.guards.shared_state.rules import KeyAccess, KeyPlan
from swarmgate.guards.shared_state.scripts import InnerCall, ScriptState
from swarmgate.guards.shared_state.store import Author, Busy, Conflict, Hold, Place, Read, Stale, StateStore, Write
from swarmgate.guards.shared_state.templates import TooManyKeys
from swarmgate.guards.shared_state.tool_keys import attach_keys
from swarmgate.pipeline.call import Call, Seen
from swarmgate.pipeline.guard import Guard
from swarmgate.pipeline.shielded_write import ShieldedWrite
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal, busy
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_NAME = re.compile(r"[\w.-]{1,32}")  # Other agents read a label, so one that could be a sentence is not shown.
_NOT_RUN = (jsonrpc.INVALID_PARAMS, jsonrpc.METHOD_NOT_FOUND)
# A write's author keeps the original letter case of this many of its keys. The author is stored with every changed key,
# so it must stay small.
_SPELLINGS = 4


class StateTransaction(Struct):
    """One call's part in shared state."""

    access: KeyAccess
    plan: KeyPlan
    paths: dict[Key, str]  # The disk decides these keys.
    reads: dict[Key, Read] = field(default_factory=dict)  # The agent had made these when the call arrived.
    expected: disk.Stamps = field(default_factory=dict)  # The files must look like this for the write to go ahead.
    before: disk.Stamps = field(default_factory=dict)  # They looked like this before the call was sent.
    after: disk.Stamps = field(default_factory=dict)
    hold: Hold | None = None
    version: int | None = None  # The store gave this version before the call was sent.


def changed_keys(call: Call) -> Sequence[Key]:
    """The keys that a call may have changed."""
    transaction = call.state.get(StateTransaction)
    return transaction.plan.changes if transaction and call.sent else ()


class SharedStateGuard(Guard):
    """Guards the tools that declare keys."""

    def __init__(
        self, rules: StateRules, store: StateStore, immutable: ImmutableKeys, limits: Limits, tasks: Tasks
    ) -> None:
        self.rules = rules
        self.store = store
        self._immutable = immutable
        self._limits = limits
        self._tasks = tasks
        self._refusals = StateRefusals(rules, limits)
        self._disks = disk.Disks()
        self._warned: set[str] = set()
        self._unfinished: set[asyncio.Task[None]] = set()  # Each waits for a write whose caller has left.

    def configure(self, config: Config) -> None:
        self.rules.configure(config)

    def prepare_tools(self, connector: Connector, entries: CatalogueEntries) -> None:
        attach_keys(entries, connector.config, connector.context.config)

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return KeyAccess in tool.state

    def begin_script(self, call: Call) -> ScriptState:
        """Start the shared state of the script that this call runs. The module `scripts` says how it is used."""
        receipts = parse_receipts(call.arguments.get(ARGUMENT))
        return ScriptState(call.arguments["code"], receipts, self.store, self._tasks)

    async def validate(self, call: Call) -> None:
        """Fix the reads that a write is judged by. What the agent learns while the write waits does not count."""
        access: KeyAccess = call.tool.state[KeyAccess]
        rules, most = self.rules.rules, self._limits.keys_per_call
        try:
            if access.has_paths:  # A path is resolved on the file system, which may be slow.
                root = self._disks.root(call)
                plan = await asyncio.to_thread(rules.plan, access, call.arguments, most, root)
                paths = self._disks.paths(call, plan, root)
            else:
                plan, paths = rules.plan(access, call.arguments, most), {}
            transaction = call.state[StateTransaction] = StateTransaction(access, plan, paths)
            if plan.holds and _starts_a_task(call):
                raise self._refusals.must_wait(call)
            if not plan.checked:
                return
            if inner := call.state.get(InnerCall):
                reads = await self._take_script_reads(call, inner, plan)
            elif access.takes_receipts:
                reads = await reads_behind(call, list(plan.checked), self.store, most)
            else:
                self._warn_if_unlabelled(call)
                reads = await self.store.recall(call.agent.id, list(plan.checked))
        except TooManyKeys:
            raise self._refusals.too_many() from None
        transaction.reads = reads
        for key in filter(paths.__contains__, plan.checked):
            if stamp := reads[key].stamp if key in reads else disk.ABSENT:  # A file that does not exist needs no read.
                transaction.expected[key] = stamp
        if unread := [key for key in plan.checked if key not in reads and key not in paths]:
            raise self._refusals.read_first(call, plan, unread)
        if transaction.expected and (changed := await self._changed_files(transaction)):
            raise await self._refuse_files(call, transaction, changed)

    async def _take_script_reads(self, call: Call, inner: InnerCall, plan: KeyPlan) -> dict[Key, Read]:
        keys, attempt = list(plan.checked), inner.attempt
        if attempt.receipts:
            most = self._limits.keys_per_call
            attempt.add_receipt_reads(await reads_with(attempt.receipts, call.agent, keys, self.store, most))
        return inner.take_reads(keys, plan.writes)

    async def _changed_files(self, transaction: StateTransaction) -> list[Key]:
        """Note how the call's files look, and return those that are not as its agent expects."""
        expected = transaction.expected
        transaction.before = await asyncio.to_thread(disk.stamps_of, transaction.paths, expected)
        return [key for key, stamp in expected.items() if not disk.is_same(stamp, transaction.before[key])]

    async def _refuse_files(self, call: Call, transaction: StateTransaction, changed: list[Key]) -> Refusal:
        if unread := [key for key in changed if key not in transaction.reads]:
            return self._refusals.read_first(call, transaction.plan, unread)
        versions = {key: transaction.reads[key].version for key in changed}
        stale = await self.store.join_line(self._write(call, transaction), versions)
        return self._refusals.stale(call, transaction.plan, stale, changed)

    def _warn_if_unlabelled(self, call: Call) -> None:
        if not call.agent.label and call.token.id not in self._warned:
            self._warned.add(call.token.id)
            log.warning(
                "The token %s makes guarded writes without an agent label. Agents that share it count as one, and can "
                "overwrite each other. Give each its own token or Swarmgate-Agent header.",
                call.token.name,
            )

    def _write(self, call: Call, transaction: StateTransaction) -> Write:
        plan, agent, files = transaction.plan, call.agent, transaction.expected
        spellings = [text for key in plan.writes[:_SPELLINGS] if (text := plan.spell(key)) != show(key)]
        name = agent.label if _NAME.fullmatch(agent.label) else call.token.name
        writer, script_of = agent.id, []
        if inner := call.state.get(InnerCall):
            inner.script.writers.add(writer := inner.attempt.writer)
            script_of = [agent.id, *inner.enclosing]
        return Write(
            writer,
            Author(name, call.tool.name, tuple(spellings), call.trace.span_id, call.trace.trace_id),
            plan.writes,
            plan.shared,
            plan.changes,
            basis={key: read.version for key, read in transaction.reads.items() if key not in files},
            files=list(files),
            call_id=call.trace.span_id,
            doubt=max(self._limits.write_doubt, call.tool.rule.timeout or 0),
            to_child=call.backend is not None and isinstance(call.backend.connector.config, ChildConfig),
            script_of=script_of,
        )

    async def admit(self, call: Call) -> None:
        """Lock a write's keys and check its reads, or note the version that a read will see."""
        transaction: StateTransaction = call.state[StateTransaction]
        plan = transaction.plan
        if not plan.holds:
            await self._begin_read(call, transaction)
            return
        held = await self.store.hold(self._write(call, transaction), call.waiting)
        if isinstance(held, Stale):
            raise self._refusals.stale(call, plan, held)
        if isinstance(held, Busy):
            raise self._refusals.busy(call, plan, held)
        transaction.hold, transaction.version, call.must_finish = held, held.version, True
        await self.store.make_durable(call.trace.span_id)
        if transaction.paths and (changed := await self._changed_files(transaction)):
            raise await self._refuse_files(call, transaction, changed)
        if plan.immutable and (written := await self._immutable.mark_written(plan.immutable, call.trace.span_id)):
            raise self._refusals.immutable(written)

    async def _begin_read(self, call: Call, transaction: StateTransaction) -> None:
        reader = inner.attempt.writer if (inner := call.state.get(InnerCall)) else call.agent.id
        try:
            begun = await self.store.begin_read(reader, transaction.plan.reads, call.waiting)
        except Refusal:  # Too many calls wait already.
            raise
        except Exception as failure:
            report(failure, "a read goes ahead and does not count")
            return
        if isinstance(begun, Place):
            raise self._refusals.not_yet(call, transaction.plan, begun)
        transaction.version = begun
        if transaction.paths:
            transaction.before = await asyncio.to_thread(disk.stamps_of, transaction.paths, {})

    def recheck(self, call: Call) -> None:
        """While a write queued, its replica may have lost its locks, or a person may have saved its file."""
        transaction: StateTransaction = call.state[StateTransaction]
        if transaction.hold is None or call.sent:
            return
        if not self.store.is_held(transaction.hold):
            raise busy("The gateway lost this call's holds before it could send it.")
        for key, stamp in transaction.expected.items():
            if not disk.looks_same(transaction.paths[key], stamp):
                raise self._refusals.stale(call, transaction.plan, Stale([Conflict(key, None)]), [key])

    def on_result(self, call: Call, result: Json) -> Json:
        transaction: StateTransaction = call.state[StateTransaction]
        access, version, stamps = transaction.access, transaction.version, transaction.before
        if version is None:
            return result
        keys = transaction.plan.reads
        if result.get("isError"):  # Where the disk decides, an error shows only that a file does not exist.
            keys = [
                key for key in keys if (stamps[key] == disk.ABSENT if key in stamps else access.declared.error_is_read)
            ]
        elif stamps and any(each.has_list for each in access.reads):
            failed, spellings = disk.failed_paths(result), transaction.plan.spellings
            keys = [key for key in keys if stamps.get(key) in (None, disk.ABSENT) or spellings[key].given not in failed]
        if not keys:
            return result
        is_complete, earns_receipt = access.declared.complete, self.rules.gives_receipts(access)
        call.reads = [
            Seen(
                key,
                version,
                is_complete and any(each.is_given(key) and covers(each.pattern, key) for each in access.reads),
                stamps.get(key, disk.UNKNOWN),
                earns_receipt,
            )
            for key in keys
        ]
        return result

    async def release(self, call: Call, ending: Json | BaseException) -> None:
        """End the locks, now or when the upstream has finished. A checked write counts as a read of what it wrote."""
        if (transaction := call.state.get(StateTransaction)) is None:
            return
        reads, call.reads = call.reads, ()  # Nothing was read unless the agent gets the result.
        if (inner := call.state.get(InnerCall)) and not call.sent and not _is_stale(ending):
            inner.give_back_reads()
        if call.unfinished:
            self._unfinished.add(task := self._tasks.spawn(self._unlock_later(call, transaction, call.unfinished)))
            task.add_done_callback(self._unfinished.discard)
            return
        version, plan = await self._unlock(call, transaction, ending) if transaction.hold else None, transaction.plan
        if not isinstance(ending, dict):
            return
        if call.succeeded and transaction.before and not plan.holds:
            await self._check_sight(call, transaction)
        call.reads = list(reads)
        if version is not None and not ending.get("isError"):
            earns_receipt = self.rules.gives_receipts(transaction.access)
            written = [key for key in plan.writes if key in plan.checked and is_concrete(key)]
            call.reads += [
                Seen(key, version, False, transaction.after.get(key, disk.UNKNOWN), earns_receipt, is_written=True)
                for key in written
            ]

    async def _check_sight(self, call: Call, transaction: StateTransaction) -> None:
        """Notice a server that has read a file which is not there. A read of a list succeeds with some missing."""
        missing = {key: transaction.paths[key] for key, stamp in transaction.before.items() if stamp == disk.ABSENT}
        if missing and not any(each.has_list for each in transaction.access.reads):
            stamps = await asyncio.to_thread(disk.stamps_of, missing, {})
            if disk.ABSENT in stamps.values():
                self._disks.give_up(call)

    async def _unlock_later(self, call: Call, transaction: StateTransaction, unfinished: asyncio.Task[Json]) -> None:
        ending: Json | BaseException
        try:
            ending = await unfinished
        except (Exception, asyncio.CancelledError) as failure:
            ending = failure
        await self._unlock(call, transaction, ending)

    async def _unlock(self, call: Call, transaction: StateTransaction, ending: Json | BaseException) -> int | None:
        """Release a write's holds, or leave them in doubt. Return its version, if it has one."""
        if (hold := transaction.hold) is None:
            return None
        if not call.sent:
            await self._unmark(call, transaction.plan)
            return await self.store.release(hold, False)
        in_doubt, changes, version = True, None, None
        try:  # The holds must end in one way or the other, even if a shutdown cuts this short.
            in_doubt = await call.state[ShieldedWrite].is_in_doubt()
            if transaction.plan.immutable and not in_doubt and _was_refused(ending):
                await self._unmark(call, transaction.plan)
            if transaction.paths and not in_doubt:
                transaction.after = await asyncio.to_thread(disk.stamps_of, transaction.paths, transaction.before)
                written = disk.really_written(transaction.plan, transaction.before, transaction.after)
                changes = self.rules.rules.with_dependents(written)
        finally:
            if in_doubt:
                await self.store.doubt(hold)
            else:
                version = await self.store.release(hold, True, changes)
        return version

    async def _unmark(self, call: Call, plan: KeyPlan) -> None:
        """Let the immutable keys of a write that did not happen be written by another."""
        try:
            if plan.immutable:
                await self._immutable.unmark(plan.immutable, call.trace.span_id)
        except Exception:  # A key that stays marked only refuses later writes, and the locks must still end.
            log.exception("Call %s wrote nothing, but its immutable keys stay marked", call.trace.span_id)

    def is_at_work(self) -> bool:
        return bool(self._unfinished)

    async def load(self) -> None:
        await self.store.load()

    async def close(self) -> None:
        self.store.close()

    async def forget(self, agent: Agent) -> None:
        await self.store.forget(agent.id)

    async def sweep(self) -> None:
        await self.store.sweep()


def _starts_a_task(call: Call) -> bool:
    """Whether the call would be answered while an A2A agent still works on it."""
    config = call.backend.connector.config if call.backend else None
    return isinstance(config, A2aConfig) and not call.arguments.get("wait", True)


def _is_stale(answer: Json | BaseException) -> bool:
    return isinstance(answer, Refusal) and answer.code == Code.STALE_STATE


def _was_refused(answer: Json | BaseException) -> bool:
    if isinstance(answer, RpcError):
        return answer.code in _NOT_RUN
    return isinstance(answer, dict) and bool(answer.get("isError"))
