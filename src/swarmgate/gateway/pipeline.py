"""The one path of every call, from any door to any connector.

identify > resolve > validate > budget > record intent > call > mask --+--> record outcome > answer
    |         |          |         |           |           |      |    |
    +---------+----------+---------+-----------+-----------+------+----+
                    a refusal, an error, a crash or a cancellation
"""

import asyncio
import logging

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.gateway.budgets import Budgets
from swarmgate.gateway.call import TOOL_CALL, Call
from swarmgate.gateway.catalogue import Catalogue
from swarmgate.gateway.dispatch import Dispatch
from swarmgate.gateway.maskers import Maskers
from swarmgate.gateway.recorder import Recorder
from swarmgate.gateway.refusals import busy, outcome_unknown, token_ended
from swarmgate.gateway.resolve import resolve, validate
from swarmgate.policy.masking import Masker, closing_note
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Code, Outcome, Refusal, text_block

log = logging.getLogger(__name__)

_AGENT_ERRORS = (jsonrpc.INVALID_PARAMS, jsonrpc.RESOURCE_NOT_FOUND, jsonrpc.MISSING_CAPABILITY)


class Pipeline:
    def __init__(
        self, catalogue: Catalogue, budgets: Budgets, maskers: Maskers, recorder: Recorder, clock: Clock, limits: Limits
    ) -> None:
        self._catalogue = catalogue
        self._budgets = budgets
        self._maskers = maskers
        self._recorder = recorder
        self._clock = clock
        self._limits = limits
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
            await self._budgets.spend(call)
            call.passed("check")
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
            return await self._exit(call, answer)
        finally:
            self.running.discard(call)

    def _identify(self, call: Call) -> None:
        self._recheck(call)
        if self.draining:
            raise busy("The gateway is shutting down.")
        if len(self.running) > self._limits.calls_in_flight:
            raise busy(f"The gateway is running {self._limits.calls_in_flight} calls (limits.calls_in_flight).")

    def _recheck(self, call: Call) -> None:
        """Also run just before sending, as a call may have waited."""
        if call.cancelled:
            raise asyncio.CancelledError
        if fault := call.token.fault(self._clock.now()):
            raise token_ended(fault)

    async def _call(self, call: Call) -> Json:
        backend = self._catalogue.backends[call.target.connector]
        return await Dispatch(call, backend, self._masker(call), self._clock, self._limits, self._recheck).run()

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

    async def _exit(self, call: Call, answer: Json | BaseException) -> Json | RpcError:
        """The one way out. An answer that cannot be recorded is withheld."""
        try:
            if not call.sent:
                await self._budgets.settle_unsent(call)
        except Exception as failure:
            answer = failure
        try:
            shown = self._explain(call, answer) if isinstance(answer, BaseException) else answer
            await self._recorder.outcome(call, shown)
        except Exception as failure:
            refusal = failure if isinstance(failure, Refusal) else _crashed(call, failure)
            return refusal.to_result() if call.method == TOOL_CALL else refusal.to_error()
        return shown

    def _explain(self, call: Call, failure: BaseException) -> Json | RpcError:
        """What the agent is told. It is masked too, as it may quote the connector."""
        if isinstance(failure, asyncio.CancelledError):
            call.cancelled = True
            if call.stopped_by is None:
                call.outcome = Outcome.AGENT
                return RpcError(jsonrpc.REFUSED, "The call was cancelled.")
            failure = call.stopped_by
        masker = self._masker(call)
        if isinstance(failure, RpcError):
            call.outcome = Outcome.UPSTREAM if call.sent and failure.code not in _AGENT_ERRORS else Outcome.AGENT
            return RpcError(
                failure.code, masker.text(failure.message, call.masked), masker.data(failure.data, call.masked)
            )
        refusal = failure if isinstance(failure, Refusal) else _crashed(call, failure)
        call.outcome = refusal.code.outcome
        if call.cancelled and call.may_have_written:
            refusal = outcome_unknown(refusal.message.removesuffix(" Nothing was changed."))
        call.code = refusal.code
        refusal = refusal.with_message(masker.text(refusal.message, call.masked))
        return refusal.to_result() if call.method == TOOL_CALL else refusal.to_error()


def _crashed(call: Call, error: BaseException) -> Refusal:
    log.error("Call %s failed inside the gateway", call.trace.span_id, exc_info=error)
    done = "The call may have taken effect, so do not repeat it." if call.may_have_written else "Nothing was changed."
    return Refusal(
        Code.INTERNAL_ERROR,
        f"The gateway failed while handling this call, and so withholds any answer. {done}",
        f"Tell a person, and give them the call id {call.trace.span_id}.",
    )
