"""The one path of every call, from any door to any connector.

identify > resolve > validate > budget > gate > hold > record intent > call > mask --+--> release > record > answer
    |         |          |         |      |      |           |           |      |    |
    +---------+----------+---------+------+------+-----------+-----------+------+----+
                        a refusal, an error, a crash or a cancellation
"""

import asyncio
from dataclasses import dataclass

from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.gateway.budgets import Budgets
from swarmgate.gateway.call import TOOL_CALL, Call
from swarmgate.gateway.catalogue import Catalogue
from swarmgate.gateway.dispatch import Dispatch, refuse_if_paused
from swarmgate.gateway.ending import Ending
from swarmgate.gateway.gates import Gates
from swarmgate.gateway.handoff_advice import CALL
from swarmgate.gateway.handoff_tools import HandoffTools
from swarmgate.gateway.handoffs import Handoffs
from swarmgate.gateway.maskers import Maskers
from swarmgate.gateway.own_tools import OwnTools
from swarmgate.gateway.recorder import Recorder
from swarmgate.gateway.refusals import busy, token_ended
from swarmgate.gateway.resolve import resolve, validate
from swarmgate.gateway.state import SharedState
from swarmgate.policy.masking import Masker, closing_note
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Outcome, text_block


@dataclass(frozen=True)
class Stages:
    catalogue: Catalogue
    own_tools: OwnTools
    handoffs: Handoffs
    handoff_tools: HandoffTools
    budgets: Budgets
    gates: Gates
    state: SharedState
    maskers: Maskers
    recorder: Recorder
    ending: Ending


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
        answer: Json | BaseException
        try:
            self._identify(call)
            await self._resolve(call)
            validate(call)
            await self._stages.state.arrive(call)
            await self._spend(call)
            call.passed("check")
            if gate := call.target.gate:
                await self._stages.gates.enter(call, gate)
            await self._stages.state.hold(call)
            call.passed("hold")
            await self._stages.recorder.intent(call)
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
            return await self._stages.ending.answer(call, answer)
        finally:
            self.running.discard(call)
            self._admitted.discard(call)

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

    async def _resolve(self, call: Call) -> None:
        stages, name = self._stages, call.params.get("name")
        own = stages.own_tools.get(name) if call.method == TOOL_CALL and isinstance(name, str) else None
        if own and name != CALL:
            call.entry = own.entry
            return
        if own:
            await stages.handoff_tools.unwrap(call)
        await resolve(call, stages.catalogue)
        if call.handoff or call.target.by_handoff:
            await stages.handoffs.admit(call)

    async def _spend(self, call: Call) -> None:
        if backend := self._stages.catalogue.backends.get(call.target.connector):
            refuse_if_paused(backend, call.target)  # first, so that retries on a dead one open no breaker
        await self._stages.budgets.spend(call)

    async def _call(self, call: Call) -> Json:
        if (backend := self._stages.catalogue.backends.get(call.target.connector)) is None:
            return await self._stages.own_tools[call.target.name].run(call)
        return await Dispatch(call, backend, self._masker, self._clock, self._limits, self._recheck).run()

    def _masker(self, call: Call) -> Masker:
        return self._stages.maskers.get(call.connector, call.token.scopes.reveal)

    async def _present(self, call: Call, result: Json) -> Json:
        call.succeeded = not result.get("isError")
        if call.connector != GATEWAY:
            result, asked = self._stages.handoff_tools.take_request(result)
            result = self._masker(call).message(call.method, result, call.masked)
            if asked and call.method == TOOL_CALL:
                result = await self._stages.handoff_tools.follow(call, result, asked)
        if not call.succeeded:
            call.outcome = Outcome.UPSTREAM
        elif call.masked:
            call.outcome = Outcome.POLICY
        if call.masked and call.method == TOOL_CALL and isinstance(result.get("content"), list):
            return {**result, "content": [*result["content"], text_block(closing_note(call.masked))]}
        return result
