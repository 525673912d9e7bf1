"""The stage at which a call waits for a person. It comes before the holds, so a waiting call keeps nobody out."""

import logging
from collections import Counter

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.ledger import Ledger
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.guards.approvals.requests import Approval, Approvals, TooManyApprovals
from swarmgate.pipeline.call import Call
from swarmgate.protocol.refusal import Code, Refusal

log = logging.getLogger(__name__)

_BETWEEN_LOOKS = 0.25  # seconds; the decision may be made on another replica


class ApprovalGuard:
    def __init__(self, approvals: Approvals, ledger: Ledger, clock: Clock, limits: Limits) -> None:
        self._approvals = approvals
        self._ledger = ledger
        self._clock = clock
        self._limits = limits
        self._waiting: Counter[str] = Counter()  # calls, by token

    async def wait(self, call: Call) -> None:
        token, limits = call.token.id, self._limits
        patient = not call.by_operator and self._waiting[token] < limits.approvals_per_token
        gives_up = self._clock.now() + (limits.approval_wait if patient else 0)
        self._waiting[token] += 1
        try:
            asked = await self._ask(call)
            while True:
                state, reason = await self._approvals.state(asked.id)
                if state == "denied":
                    raise _denied(call, reason)
                if state == "approved":
                    call.approval = asked.id  # first, so that it is given back if the call is cancelled meanwhile
                    if await self._approvals.use(asked.id, call.trace.span_id):
                        return
                    call.approval = None
                elif state != "pending":  # a twin of this call has used it, or it has expired
                    asked = await self._ask(call)
                elif self._clock.now() >= gives_up:
                    raise _required(call, asked.id)
                else:
                    await self._clock.sleep(_BETWEEN_LOOKS)
        finally:
            self._waiting -= Counter([token])

    async def _ask(self, call: Call) -> Approval:
        tool, limits = call.target.name, self._limits
        try:
            asked, is_new = await self._approvals.ask(
                call.token.id,
                call.agent.label,
                tool,
                call.arguments,
                limits.approval_lifetime,
                limits.approvals_per_token,
            )
        except TooManyApprovals:
            raise Refusal(
                Code.APPROVAL_REQUIRED,
                f"{tool} needs a person's approval, and your token already has {limits.approvals_per_token} requests "
                "waiting (limits.approvals_per_token). This one was not added.",
                "Nothing was changed. Ask a person to decide the waiting requests, then call again.",
            ) from None
        if is_new:
            log.warning("A call of %s waits for approval. See: swarmgate approvals list", tool)
            fields = {"subject": asked.id, "token": call.token.id, "tool": tool, "trace_id": call.trace.trace_id}
            await self._ledger.append(AuditEntry(GATEWAY, "approval.request", fields))
        return asked

    async def give_back(self, call: Call) -> None:
        if call.approval:
            await self._approvals.give_back(call.approval, call.trace.span_id)
            call.approval = None


def _required(call: Call, approval_id: str) -> Refusal:
    return Refusal(
        Code.APPROVAL_REQUIRED,
        f"{call.target.name} needs a person's approval, and nobody has decided yet. Nothing was changed.",
        f"Tell a person that request {approval_id} is waiting (swarmgate approvals approve {approval_id}). "
        "Then call again with exactly the same arguments: changed ones need a new approval.",
        actions=[call.target.name],
        details={"approval": approval_id},
        retry_after=30,
    )


def _denied(call: Call, reason: str) -> Refusal:
    return Refusal(
        Code.FORBIDDEN,
        f"A person denied this call of {call.target.name}{f': {reason}' if reason else '.'}",
        "Nothing was changed. Do not retry it, and do not look for another way to the same effect.",
    )
