"""The one way out of the pipeline: end what it holds, settle the budget, word the failure, write the record."""

import asyncio
import logging
from contextlib import suppress

from swarmgate.audit.entry import CALL, AuditEntry
from swarmgate.audit.ledger import AuditUnavailable, Ledger
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.connectors import GATEWAY
from swarmgate.guards.approvals.guard import ApprovalGuard
from swarmgate.guards.budgets.guard import BudgetGuard
from swarmgate.guards.handoff.guard import HandoffGuard
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.guards.workflows.guard import WorkflowGuard
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.recorder import Recorder
from swarmgate.pipeline.refusals import outcome_unknown, store_away
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Code, Outcome, Refusal
from swarmgate.storage.redis import StoreUnavailable

log = logging.getLogger(__name__)

_AGENT_ERRORS = (jsonrpc.INVALID_PARAMS, jsonrpc.RESOURCE_NOT_FOUND, jsonrpc.MISSING_CAPABILITY)
_QUOTING = (Code.UPSTREAM_UNAVAILABLE, Code.OUTCOME_UNKNOWN, Code.EGRESS_DENIED)  # These may quote the connector.


class Ending:
    def __init__(
        self,
        budgets: BudgetGuard,
        approving: ApprovalGuard,
        gates: WorkflowGuard,
        state: SharedStateGuard,
        handoffs: HandoffGuard,
        maskers: Maskers,
        recorder: Recorder,
        ledger: Ledger,
    ) -> None:
        self._budgets = budgets
        self._approving = approving
        self._gates = gates
        self._state = state
        self._handoffs = handoffs
        self._maskers = maskers
        self._recorder = recorder
        self._ledger = ledger

    async def answer(self, call: Call, result: Json | BaseException) -> Json | RpcError:
        """An answer that cannot be masked or recorded is withheld."""
        try:
            try:
                await self._state.release(call, result)
            finally:
                if call.passage:
                    await self._gates.leave(call, call.passage)
            if call.handoff:
                await self._handoffs.leave(call)
            if not call.sent:
                await self._approving.give_back(call)
                await self._budgets.settle_unsent(call)
        except Exception as failure:
            result = failure
        try:
            shown = self._explain(call, result) if isinstance(result, BaseException) else result
            shown = await self._state.tell(call, shown)
            await self._recorder.outcome(call, shown)
        except Refusal as unrecorded:
            return _withheld(call, unrecorded)
        except Exception as failure:
            with suppress(AuditUnavailable):
                await self._ledger.append(_bare_record(call))
            return _withheld(call, _crashed(call, failure))
        await self._state.deliver(call)
        return shown

    def _explain(self, call: Call, failure: BaseException) -> Json | RpcError:
        """What the agent is told. It is masked too, as it may quote the connector."""
        if isinstance(failure, asyncio.CancelledError):
            call.cancelled = True
            if call.stopped_by is None:
                call.outcome = Outcome.AGENT
                return RpcError(jsonrpc.REFUSED, "The call was cancelled.")
            failure = call.stopped_by
        masker = self._maskers.of(call)
        if isinstance(failure, RpcError):
            call.outcome = Outcome.UPSTREAM if call.sent and failure.code not in _AGENT_ERRORS else Outcome.AGENT
            said = [masker.text(failure.message, call.masked), masker.data(failure.data, call.masked)]
            return RpcError(failure.code, *(masker.weak_words.hide(said, call.masked) if call.sent else said))
        if isinstance(failure, StoreUnavailable) and not call.may_have_written:
            failure = store_away()
        refusal = failure if isinstance(failure, Refusal) else _crashed(call, failure)
        call.outcome = refusal.code.outcome
        if refusal is call.stopped_by and call.may_have_written:
            refusal = outcome_unknown(refusal.message)
        call.code = refusal.code
        message = masker.text(refusal.message, call.masked)
        if refusal.code in _QUOTING:
            message = masker.weak_words.hide(message, call.masked)
        return _worded(call, refusal.with_message(message))


def _worded(call: Call, refusal: Refusal) -> Json | RpcError:
    return refusal.to_result() if call.method == TOOL_CALL else refusal.to_error()


def _withheld(call: Call, refusal: Refusal) -> Json | RpcError:
    call.outcome, call.code = Outcome.GATEWAY, refusal.code
    return _worded(call, refusal)


def _crashed(call: Call, error: BaseException) -> Refusal:
    log.error("Call %s failed inside the gateway", call.trace.span_id, exc_info=error)
    done = "The call may have taken effect, so do not repeat it." if call.may_have_written else "Nothing was changed."
    return Refusal(
        Code.INTERNAL_ERROR,
        f"The gateway failed while handling this call, and so withholds any answer. {done}",
        f"Tell a person, and give them the call id {call.trace.span_id}.",
    )


def _bare_record(call: Call) -> AuditEntry:
    """For when masking itself fails: it holds no text from the caller or from the reply."""
    fields: Json = {
        "call_id": call.trace.span_id,
        "token": call.token.id,
        "agent": "",
        "method": call.method,
        "tool": call.entry.name if call.entry and call.method == TOOL_CALL else None,
        "verb": call.entry.verb if call.entry else None,
        "trace_id": call.trace.trace_id,
        "outcome": Outcome.GATEWAY,
        "code": Code.INTERNAL_ERROR,
        "sent": call.sent,
        "latency_ms": call.latency,
    }
    return AuditEntry(call.connector or GATEWAY, CALL, fields, closes_intent=call.has_intent)
