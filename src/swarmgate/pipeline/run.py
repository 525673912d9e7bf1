"""The one path of every call, from any door to any connector.

identify > resolve > validate > budget > approve > gate > hold > intent > call > mask > size -+-> release > record
    |         |          |         |        |       |      |       |       |      |      |    |
    +---------+----------+---------+--------+-------+------+-------+-------+------+------+----+
                        a refusal, an error, a crash or a cancellation
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.maskers import Maskers
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.guards.approvals.guard import ApprovalGuard
from swarmgate.guards.budgets.guard import BudgetGuard
from swarmgate.guards.halts.guard import HaltGuard
from swarmgate.guards.handoff.guard import HandoffGuard
from swarmgate.guards.handoff.refusals import CALL
from swarmgate.guards.handoff.tools import HandoffTools
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.guards.workflows.guard import WorkflowGuard
from swarmgate.masking import closing_note
from swarmgate.paging.pager import Pager
from swarmgate.pipeline.builtin_tools import BuiltinTools
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.dispatch import Dispatch, refuse_if_paused
from swarmgate.pipeline.ending import Ending
from swarmgate.pipeline.markers import refuse_markers
from swarmgate.pipeline.recorder import Recorder
from swarmgate.pipeline.references import References
from swarmgate.pipeline.refusals import busy, token_ended
from swarmgate.pipeline.resolve import check_form, resolve, validate
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.notices import with_notice, without_notice
from swarmgate.protocol.refusal import Outcome
from swarmgate.telemetry.monitoring import Monitoring
from swarmgate.threads import is_large


@dataclass(frozen=True)
class Stages:
    stops: HaltGuard
    catalogue: Catalogue
    own_tools: BuiltinTools
    handoffs: HandoffGuard
    handoff_tools: HandoffTools
    references: References
    budgets: BudgetGuard
    approving: ApprovalGuard
    gates: WorkflowGuard
    state: SharedStateGuard
    maskers: Maskers
    pages: Pager
    recorder: Recorder
    ending: Ending
    monitoring: Monitoring


class Pipeline:
    def __init__(self, stages: Stages, clock: Clock, limits: Limits) -> None:
        self._stages = stages
        self._clock = clock
        self._limits = limits
        self._admitted: set[Call] = set()  # a call that is only being refused takes nobody's place
        self.running: set[Call] = set()
        self.draining = False

    async def run(self, call: Call) -> Json | RpcError:
        """The masked and recorded answer. Nothing is raised: every way out is an answer."""
        self.running.add(call)
        call.task = asyncio.current_task()
        stages = self._stages
        answer: Json | BaseException
        try:
            self._identify(call)
            if trap := stages.stops.trap(call):
                raise await stages.stops.spring(call, trap)
            await self._resolve(call)
            check_form(call)
            if call.target.rule.unmask or call.connector in stages.references.round_trips:
                await stages.references.restore(call)
            refuse_markers(call, stages.maskers)
            validate(call)
            await stages.state.arrive(call)
            await self._spend(call)
            call.passed("check")
            if call.target.rule.approve:
                await stages.approving.wait(call)
                call.passed("approve")
            if gate := call.target.gate:
                await stages.gates.enter(call, gate)
            await stages.state.hold(call)
            call.passed("hold")
            await stages.recorder.intent(call)
            call.passed("intent")
            answer = await self._call(call)
            call.passed("call")
            answer = await self._present(call, answer)
            call.passed("mask")
        except (Exception, asyncio.CancelledError) as failure:
            call.passed("call" if call.sent else "refuse")
            answer = failure
        call.task = None  # from here on it cannot be cancelled
        try:
            return await stages.ending.answer(call, answer)
        finally:
            self.running.discard(call)
            self._admitted.discard(call)
            stages.monitoring.observe(call)

    def _identify(self, call: Call) -> None:
        self._recheck(call)
        if self.draining:
            raise busy("The gateway is shutting down.")
        if len(self._admitted) >= self._limits.calls_in_flight:
            raise busy(f"The gateway is running {self._limits.calls_in_flight} calls (limits.calls_in_flight).")
        self._admitted.add(call)

    def _recheck(self, call: Call) -> None:
        """Also run just before sending, as a call may have waited."""
        if call.cancelled:
            raise asyncio.CancelledError
        if fault := call.token.fault(self._clock.now()):
            raise token_ended(fault)
        if halted := self._stages.stops.refusal(call.token.id, call.connector):
            raise halted
        if call.stake:
            self._stages.state.check_held(call)

    async def _resolve(self, call: Call) -> None:
        stages, name = self._stages, call.params.get("name")
        own = stages.own_tools.get(name) if call.method == TOOL_CALL and isinstance(name, str) else None
        if own and name != CALL:
            call.aim(own.entry)
            return
        if own:
            await stages.handoff_tools.unwrap(call)
        await resolve(call, stages.catalogue)
        if halted := stages.stops.refusal(call.token.id, call.connector):
            raise halted
        if call.handoff or call.target.by_handoff:
            await stages.handoffs.admit(call)

    def _spend(self, call: Call) -> Awaitable[None]:
        if backend := call.backend:
            refuse_if_paused(backend, call.target)  # first, so that retries on a dead one open no breaker
        return self._stages.budgets.spend(call)

    def _call(self, call: Call) -> Awaitable[Json]:
        stages, clock = self._stages, self._clock
        if (backend := call.backend) is None:
            return stages.own_tools[call.target.name].run(call)
        return Dispatch(call, backend, stages.maskers.of, clock, self._limits, self._recheck, stages.stops).run()

    async def _present(self, call: Call, result: Json) -> Json:
        stages, call.succeeded = self._stages, not result.get("isError")
        if call.connector != GATEWAY:
            result, asked = stages.handoff_tools.take_request(without_notice(result))
            result = await stages.references.mask(call, result, large := is_large(result))
            if call.method == TOOL_CALL:
                result = await stages.pages.size(call, result, large)
                if asked:
                    result = await stages.handoff_tools.follow(call, result, asked)
        if not call.succeeded:
            call.outcome = Outcome.UPSTREAM
        elif call.masked or call.saved > 0:
            call.outcome = Outcome.POLICY
        if call.masked and call.method == TOOL_CALL:
            note = closing_note(call.masked, call.has_references, call.round_trips, call.target.connector)
            return with_notice(result, note)
        return result
