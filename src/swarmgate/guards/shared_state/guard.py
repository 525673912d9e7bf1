"""The guards that refuse a stale write, lock the keys of a fresh one, and tell agents what has changed."""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from swarmgate.catalogue.entries import CatalogueEntries, CatalogueEntry
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.connectors.base import Agent, Connector
from swarmgate.guards.shared_state.declarations import StateRules
from swarmgate.guards.shared_state.immutable_keys import ImmutableKeys
from swarmgate.guards.shared_state.keys import Key, covers, is_concrete
from swarmgate.guards.shared_state.refusals import StateRefusals, invalidation
from swarmgate.guards.shared_state.rules import KeyAccess, KeyPlan
from swarmgate.guards.shared_state.store import Author, Busy, Hold, Stale, StateStore, Write
from swarmgate.guards.shared_state.templates import TooManyKeys
from swarmgate.guards.shared_state.tool_keys import attach_keys
from swarmgate.paging import size_of
from swarmgate.pipeline.call import TOOL_CALL, Call, Seen
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.pipeline.refusals import busy
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.notices import NOTICE_ROOM, with_notice
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_NAME = re.compile(r"[\w.-]{1,32}")  # Other agents read a label, so one that could be a sentence is not shown.
_NOT_RUN = (jsonrpc.INVALID_PARAMS, jsonrpc.METHOD_NOT_FOUND)


@dataclass(slots=True)
class StateTransaction:
    """One call's part in shared state."""

    access: KeyAccess
    plan: KeyPlan
    basis: dict[Key, int] = field(default_factory=dict)  # The agent had read these versions when the call arrived.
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
        self._warned: set[str] = set()

    def configure(self, config: Config) -> None:
        self.rules.configure(config)

    def prepare_tools(self, connector: Connector, entries: CatalogueEntries) -> None:
        attach_keys(entries, connector.config, connector.context.config)

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return KeyAccess in tool.state

    async def validate(self, call: Call) -> None:
        """Fix the reads that a write is judged by. What the agent learns while the write waits does not count."""
        access: KeyAccess = call.tool.state[KeyAccess]
        make_plan, given = self.rules.rules.plan, (access, call.arguments, self._limits.keys_per_call)
        try:  # A path is resolved on the file system, which may be slow.
            plan = await asyncio.to_thread(make_plan, *given) if access.has_paths else make_plan(*given)
        except TooManyKeys:
            raise self._refusals.too_many() from None
        transaction = call.state[StateTransaction] = StateTransaction(access, plan)
        if plan.checked:
            self._warn_if_unlabelled(call)
            transaction.basis = await self.store.basis(call.agent.id, list(plan.checked))
            if unread := [key for key in plan.checked if key not in transaction.basis]:
                raise self._refusals.read_first(call, plan, unread)

    def _warn_if_unlabelled(self, call: Call) -> None:
        if not call.agent.label and call.token.id not in self._warned:
            self._warned.add(call.token.id)
            log.warning(
                "The token %s makes guarded writes without an agent label. Agents that share it count as one, and can "
                "overwrite each other. Give each its own token or Swarmgate-Agent header.",
                call.token.name,
            )

    async def admit(self, call: Call) -> None:
        """Lock a write's keys and check its reads, or note the version that a read will see."""
        transaction: StateTransaction = call.state[StateTransaction]
        plan, agent = transaction.plan, call.agent
        if not plan.holds:
            try:
                transaction.version = await self.store.begin_read(agent.id, plan.reads)
            except Exception as failure:
                _report(failure, "a read goes ahead and does not count")
            return
        author = Author(agent.label if _NAME.fullmatch(agent.label) else call.token.name, call.tool.name)
        held = await self.store.hold(Write(agent.id, author, plan.writes, plan.shared, plan.changes, transaction.basis))
        if isinstance(held, Stale):
            raise self._refusals.stale(call, plan, held.conflicts)
        if isinstance(held, Busy):
            raise self._refusals.busy(call, held.conflict)
        transaction.hold, transaction.version, call.must_finish = held, held.version, True
        if plan.immutable and (written := await self._immutable.mark_written(plan.immutable, call.trace.span_id)):
            raise self._refusals.immutable(written)

    def recheck(self, call: Call) -> None:
        """A replica that stalled after taking its locks must not send a write that others have since overtaken."""
        hold = call.state[StateTransaction].hold
        if hold and not call.sent and not self.store.is_held(hold):
            raise busy("The gateway lost this call's holds before it could send it.")

    def on_result(self, call: Call, result: Json) -> Json:
        transaction: StateTransaction = call.state[StateTransaction]
        access, version = transaction.access, transaction.version
        if version is not None and (access.declared.error_is_read or not result.get("isError")):
            whole = access.reads if access.declared.complete else ()
            call.reads = [
                Seen(key, version, any(each.is_given(key) and covers(each.pattern, key) for each in whole))
                for key in transaction.plan.reads
            ]
        return result

    async def release(self, call: Call, ending: Json | BaseException) -> None:
        """End the locks, now or when the upstream has finished. A checked write counts as a read of what it wrote."""
        if (transaction := call.state.get(StateTransaction)) is None:
            return
        reads, call.reads = call.reads, ()  # Nothing was read unless the agent gets the result.
        if call.unfinished:
            self._tasks.spawn(self._unlock_later(call, transaction, call.unfinished))
            return
        version, plan = await self._unlock(call, transaction, ending), transaction.plan
        if isinstance(ending, dict):
            call.reads = list(reads)
            if version is not None and not ending.get("isError"):
                call.reads += [Seen(key, version) for key in plan.writes if key in plan.checked and is_concrete(key)]

    async def _unlock_later(self, call: Call, transaction: StateTransaction, unfinished: asyncio.Task[Json]) -> None:
        ending: Json | BaseException
        try:
            ending = await unfinished
        except (Exception, asyncio.CancelledError) as failure:
            ending = failure
        await self._unlock(call, transaction, ending)

    async def _unlock(self, call: Call, transaction: StateTransaction, ending: Json | BaseException) -> int | None:
        if transaction.hold is None:
            return None
        if transaction.plan.immutable and (not call.sent or _was_refused(ending)):
            try:
                await self._immutable.unmark(transaction.plan.immutable, call.trace.span_id)
            except Exception:  # A mark too many is the safe side, and the locks must still end.
                log.exception("Call %s wrote nothing, but its immutable keys stay marked", call.trace.span_id)
        return await self.store.release(transaction.hold, call.sent)

    async def forget(self, agent: Agent) -> None:
        await self.store.forget(agent.id)

    async def sweep(self) -> None:
        await self.store.sweep()


class StateNotices(Guard):
    """Counts an agent's reads once it has them, and tells it in any reply which of them have gone stale."""

    def __init__(self, rules: StateRules, store: StateStore, limits: Limits) -> None:
        self._rules = rules
        self._store = store
        self._limits = limits

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return self._rules.in_use or tool.connector == GATEWAY  # A last page's reads can outlast the rules.

    def validate(self, call: Call) -> None:
        """A plain query asks for its notices along with its budget, so that they cost no round trip of their own."""
        if call.tool.verb == "query" and KeyAccess not in call.tool.state and self._rules.in_use:
            call.state[StateNotices] = self._store.prefetch_notices(call.agent.id)

    async def on_reply(self, call: Call, reply: Json) -> Json:
        if not self._rules.in_use or call.method != TOOL_CALL or call.cancelled:
            return reply
        if not isinstance(reply.get("content", []), list) or not call.client.present:
            return reply
        expects_notices: Callable[[], bool] | None = call.state.get(StateNotices)
        if expects_notices and not expects_notices():
            return reply
        seen = call.reads if StateTransaction in call.state else ()
        try:
            changed = await self._store.take_notices(call.agent.id, {each.key for each in seen})
        except Exception as failure:  # A notice is only a courtesy: the check still refuses a stale write.
            _report(failure, "a result goes without its notices")
            return reply
        if changed:
            listed = [each.key for each in seen if each.complete and not is_concrete(each.key)]
            changed = [each for each in changed if not any(covers(wide, each.key) for wide in listed)]
        if changed:
            room = self._limits.result_size + NOTICE_ROOM - size_of(reply)
            return with_notice(reply, self._rules.masked(call, invalidation(changed, room)))
        return reply

    def after_record(self, call: Call) -> MayWait:
        return self._count_reads(call) if call.reads and not call.cancelled and call.client.present else None

    async def _count_reads(self, call: Call) -> None:
        try:
            await self._store.observe(call.agent.id, call.reads)
        except Exception as failure:
            _report(failure, "a read does not count")


def _report(failure: Exception, consequence: str) -> None:
    if not isinstance(failure, StoreUnavailable):  # An outage is logged once, when it begins.
        log.error("Shared state failed, so %s", consequence, exc_info=failure)


def _was_refused(answer: Json | BaseException) -> bool:
    if isinstance(answer, RpcError):
        return answer.code in _NOT_RUN
    return isinstance(answer, dict) and bool(answer.get("isError"))
