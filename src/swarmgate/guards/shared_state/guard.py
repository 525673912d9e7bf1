"""The stages that keep agents from overwriting each other: read, hold, check, release, take turns, tell."""

import asyncio
import logging
import re

from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.declarations import StateRules
from swarmgate.guards.shared_state.immutable_keys import ImmutableKeys
from swarmgate.guards.shared_state.keys import covers, is_concrete
from swarmgate.guards.shared_state.refusals import StateRefusals, invalidation
from swarmgate.guards.shared_state.store import Author, Busy, Seen, Stale, StateStore, Write
from swarmgate.guards.shared_state.templates import TooManyKeys
from swarmgate.guards.shared_state.transaction import StateTransaction
from swarmgate.paging import size_of
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.refusals import busy
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.notices import NOTICE_ROOM, with_notice
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_NAME = re.compile(r"[\w.-]{1,32}")  # other agents read it, so a label that could be a sentence is not shown
_NOT_RUN = (jsonrpc.INVALID_PARAMS, jsonrpc.METHOD_NOT_FOUND)


class SharedStateGuard:
    def __init__(self, book: StateRules, store: StateStore, seals: ImmutableKeys, limits: Limits, tasks: Tasks) -> None:
        self._book = book
        self._store = store
        self._seals = seals
        self._limits = limits
        self._tasks = tasks
        self._advice = StateRefusals(book, limits)
        self._warned: set[str] = set()

    async def arrive(self, call: Call) -> None:
        """Fix the reads that a write is judged by. What the agent learns while the write waits does not count."""
        if (access := call.target.access) is None:
            if self._book.in_use and call.target.verb == "query":  # which then costs no round trip of its own
                call.expects_notices = self._store.foresee_notices(call.agent.id)
            return
        try:
            plan = self._book.rules.plan(access, call.arguments, self._limits.keys_per_call)
        except TooManyKeys:
            raise self._advice.too_many() from None
        stake = call.stake = StateTransaction(access, plan)
        if plan.checked:
            self._warn_if_unlabelled(call)
            stake.basis = await self._store.basis(call.agent.id, list(plan.checked))
            if unread := [key for key in plan.checked if key not in stake.basis]:
                raise self._advice.read_first(call, plan, unread)

    def _warn_if_unlabelled(self, call: Call) -> None:
        if not call.agent.label and call.token.id not in self._warned:
            self._warned.add(call.token.id)
            log.warning(
                "The token %s makes guarded writes without an agent label. Agents that share it count as one, and can "
                "overwrite each other. Give each its own token or Swarmgate-Agent header.",
                call.token.name,
            )

    async def hold(self, call: Call) -> None:
        if (stake := call.stake) is None:
            return
        plan = stake.plan
        if not plan.holds:
            try:
                stake.sampled = await self._store.begin_read(call.agent.id, plan.reads)
            except Exception as failure:
                _report(failure, "a read goes ahead and does not count")
            return
        author = Author(call.agent.label if _NAME.fullmatch(call.agent.label) else call.token.name, call.target.name)
        held = await self._store.hold(Write(call.agent.id, author, plan.writes, plan.shared, plan.changes, stake.basis))
        if isinstance(held, Stale):
            raise self._advice.stale(call, plan, held.conflicts)
        if isinstance(held, Busy):
            raise self._advice.busy(call, held.conflict)
        stake.hold, stake.sampled = held, held.version
        if plan.seals and (sealed := await self._seals.seal(plan.seals, call.trace.span_id)):
            raise self._advice.immutable(sealed)

    def check_held(self, call: Call) -> None:
        """A replica that stalled after taking its holds must not send a write that others have since overtaken."""
        if call.stake and call.stake.hold and not call.sent and not self._store.is_held(call.stake.hold):
            raise busy("The gateway lost this call's holds before it could send it.")

    async def release(self, call: Call, answer: Json | BaseException) -> None:
        """End the holds, now or when the upstream has finished, and work out what the reply shows."""
        if (stake := call.stake) is None:
            return
        if call.unfinished:
            self._tasks.spawn(self._release_late(call, stake, call.unfinished))
            return
        version = await self._release(call, stake, answer)
        if not isinstance(answer, dict) or stake.sampled is None:
            return
        stake.seen = [] if stake.is_cut else _reads(stake, answer)
        if not answer.get("isError") and version is not None:
            checked = stake.plan.checked
            stake.seen += [Seen(key, version) for key in stake.plan.writes if key in checked and is_concrete(key)]

    async def _release_late(self, call: Call, stake: StateTransaction, unfinished: asyncio.Task[Json]) -> None:
        answer: Json | BaseException
        try:
            answer = await unfinished
        except (Exception, asyncio.CancelledError) as failure:
            answer = failure
        await self._release(call, stake, answer)

    async def _release(self, call: Call, stake: StateTransaction, answer: Json | BaseException) -> int | None:
        if stake.hold is None:
            return None
        if stake.plan.seals and (not call.sent or _was_refused(answer)):
            try:
                await self._seals.unseal(stake.plan.seals, call.trace.span_id)
            except Exception:  # a seal too many is the safe side, and the holds must still end
                log.exception("The seals of call %s, which wrote nothing, could not be removed", call.trace.span_id)
        return await self._store.release(stake.hold, call.sent)

    async def tell(self, call: Call, answer: Json | RpcError) -> Json | RpcError:
        """Add a notice that names the keys which the agent read and which have changed."""
        if not self._book.in_use or call.method != TOOL_CALL or call.cancelled or isinstance(answer, RpcError):
            return answer
        if not isinstance(answer.get("content", []), list) or not call.client.present:
            return answer
        if call.expects_notices and not call.expects_notices():
            return answer
        seen = call.stake.seen if call.stake else ()
        try:
            changed = await self._store.take_notices(call.agent.id, {each.key for each in seen})
        except Exception as failure:  # a notice is only a courtesy: the check still refuses a stale write
            _report(failure, "a result goes without its notices")
            return answer
        if changed:
            listed = [each.key for each in seen if each.complete and not is_concrete(each.key)]
            changed = [each for each in changed if not any(covers(wide, each.key) for wide in listed)]
        if changed:
            room = self._limits.result_size + NOTICE_ROOM - size_of(answer)
            return with_notice(answer, self._book.masked(call, invalidation(changed, room)))
        return answer

    async def deliver(self, call: Call) -> None:
        """A read counts only once its reply is on the way."""
        seen = call.stake.seen if call.stake else call.paged
        if seen and not call.cancelled and call.client.present:
            try:
                await self._store.observe(call.agent.id, seen)
            except Exception as failure:
                _report(failure, "a read does not count")


def withhold_reads(call: Call, answer: Json) -> list[Seen]:
    """For a reply that is being cut: what it reads, to be delivered with its last page."""
    if (stake := call.stake) is None:
        return []
    stake.is_cut = True
    return _reads(stake, answer)


def _reads(stake: StateTransaction, answer: Json) -> list[Seen]:
    declared = stake.access.declared
    if stake.sampled is None or (answer.get("isError") and not declared.error_is_read):
        return []
    whole = stake.access.reads if declared.complete else ()
    return [
        Seen(key, stake.sampled, any(each.is_given(key) and covers(each.pattern, key) for each in whole))
        for key in stake.plan.reads
    ]


def _report(failure: Exception, consequence: str) -> None:
    if not isinstance(failure, StoreUnavailable):  # an outage is logged once, when it begins
        log.error("Shared state failed, so %s", consequence, exc_info=failure)


def _was_refused(answer: Json | BaseException) -> bool:
    if isinstance(answer, RpcError):
        return answer.code in _NOT_RUN
    return isinstance(answer, dict) and bool(answer.get("isError"))
