"""Turns whatever ended a call early into the answer that its agent gets, and into the outcome in its record."""

import asyncio
import logging
from functools import partial

from swarmgate.catalogue.maskers import Maskers
from swarmgate.masking import Masker, Tally
from swarmgate.masking.long_texts import mask_without_blocking
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.refusals import outcome_unknown, store_unavailable
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Code, Outcome, Refusal
from swarmgate.storage.redis import StoreUnavailable

log = logging.getLogger(__name__)

_AGENT_ERRORS = (jsonrpc.INVALID_PARAMS, jsonrpc.RESOURCE_NOT_FOUND, jsonrpc.MISSING_CAPABILITY)
_QUOTING = (Code.UPSTREAM_UNAVAILABLE, Code.OUTCOME_UNKNOWN, Code.EGRESS_DENIED)  # These may quote the connector.


async def explain(call: Call, failure: BaseException, maskers: Maskers) -> Json | RpcError:
    """What the agent is told. It is masked too, as it may quote the connector."""
    record = call.record
    if isinstance(failure, asyncio.CancelledError):
        call.cancelled = True
        if call.stopped_by is None:
            record.outcome = Outcome.AGENT
            return RpcError(jsonrpc.REFUSED, "The call was cancelled.")
        failure = call.stopped_by
    masker = call.masker(maskers)
    if isinstance(failure, RpcError):
        record.outcome = Outcome.UPSTREAM if call.sent and failure.code not in _AGENT_ERRORS else Outcome.AGENT
        mask = partial(_masked_error, masker, failure, call.sent)
        return await mask_without_blocking(mask, [failure.message, failure.data], record.masked)
    if isinstance(failure, StoreUnavailable) and not call.may_have_written:
        failure = store_unavailable()
    refusal = failure if isinstance(failure, Refusal) else crashed(call, failure)
    record.outcome = refusal.code.outcome
    if refusal is call.stopped_by and call.may_have_written:
        refusal = outcome_unknown(refusal.message)
    record.code = refusal.code
    message = masker.text(refusal.message, record.masked)
    if refusal.code in _QUOTING:
        message = masker.weak_words.hide(message, record.masked)
    recovery = masker.text(refusal.recovery, record.masked)
    details = {name: masker.text(value, record.masked) for name, value in refusal.details.items()}
    masked = Refusal(
        refusal.code, message, recovery, actions=refusal.actions, details=details, retry_after=refusal.retry_after
    )
    return _worded(call, masked)


def _masked_error(masker: Masker, error: RpcError, is_upstreams: bool, tally: Tally) -> RpcError:
    said = [masker.text(error.message, tally), masker.data(error.data, tally)]
    return RpcError(error.code, *(masker.weak_words.hide(said, tally) if is_upstreams else said))


def withheld(call: Call, refusal: Refusal) -> Json | RpcError:
    """The answer that takes the place of one which could not be masked or recorded."""
    call.record.outcome, call.record.code = Outcome.GATEWAY, refusal.code
    call.record.content_json = None  # This is the content of the answer that is withheld.
    return _worded(call, refusal)


def crashed(call: Call, error: BaseException) -> Refusal:
    """Log a bug in the gateway. The agent gets the call's id, and nothing of the error."""
    log.error("Call %s failed inside the gateway", call.trace.span_id, exc_info=error)
    done = "The call may have taken effect, so do not repeat it." if call.may_have_written else "Nothing was changed."
    return Refusal(
        Code.INTERNAL_ERROR,
        f"The gateway failed while handling this call, and so withholds any answer. {done}",
        f"Tell a person, and give them the call id {call.trace.span_id}.",
    )


def _worded(call: Call, refusal: Refusal) -> Json | RpcError:
    return refusal.to_result() if call.method == TOOL_CALL else refusal.to_error()
