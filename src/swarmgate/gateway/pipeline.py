"""The one path of every call, from any door to any connector.

identify > resolve > validate > budget > hold state > record intent > call > mask --+--> release > record > answer
    |         |          |         |          |             |           |      |    |
    +---------+----------+---------+----------+-------------+-----------+------+----+
                        a refusal, an error, a crash or a cancellation
"""

import asyncio

from swarmgate.audit.ledger import Ledger
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.gateway.budgets import Budgets
from swarmgate.gateway.call import TOOL_CALL, Call
from swarmgate.gateway.catalogue import Catalogue
from swarmgate.gateway.dispatch import Dispatch, refuse_if_paused
from swarmgate.gateway.ending import Ending
from swarmgate.gateway.maskers import Maskers
from swarmgate.gateway.recorder import Recorder
from swarmgate.gateway.refusals import busy, token_ended
from swarmgate.gateway.resolve import resolve, validate
from swarmgate.gateway.state import SharedState
from swarmgate.policy.masking import Masker, closing_note
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Outcome, text_block


class Pipeline:
    def __init__(
        self,
        catalogue: Catalogue,
        budgets: Budgets,
        state: SharedState,
        maskers: Maskers,
        recorder: Recorder,
        ledger: Ledger,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self._catalogue = catalogue
        self._budgets = budgets
        self._state = state
        self._maskers = maskers
        self._recorder = recorder
        self._ending = Ending(budgets, state, maskers, recorder, ledger)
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
            await resolve(call, self._catalogue)
            validate(call)
            await self._state.arrive(call)
            await self._spend(call)
            call.passed("check")
            await self._state.hold(call)
            call.passed("hold")
            await self._recorder.intent(call)
            call.passed("intent")
            answer = await self._call(call)
            call.passed("call")
            answer = self._mask(call, answer)
            call.passed("mask")
        except (Exception, asyncio.CancelledError) as failure:
            call.passed("call" if call.sent else "refuse")
            answer = failure
        call.task = None  # from here on it cannot be cancelled
        try:
            return await self._ending.answer(call, answer)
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

    async def _spend(self, call: Call) -> None:
        backend = self._catalogue.backends[call.target.connector]
        refuse_if_paused(backend, call.target)  # first, so that retries on a dead one open no breaker
        await self._budgets.spend(call)

    async def _call(self, call: Call) -> Json:
        backend = self._catalogue.backends[call.target.connector]
        return await Dispatch(call, backend, self._masker, self._clock, self._limits, self._recheck).run()

    def _masker(self, call: Call) -> Masker:
        return self._maskers.get(call.connector, call.token.scopes.reveal)

    def _mask(self, call: Call, result: Json) -> Json:
        result = self._masker(call).message(call.method, result, call.masked)
        if result.get("isError"):
            call.outcome = Outcome.UPSTREAM
        elif call.masked:
            call.outcome = Outcome.POLICY
        if call.masked and call.method == TOOL_CALL and isinstance(result.get("content"), list):
            return {**result, "content": [*result["content"], text_block(closing_note(call.masked))]}
        return result
