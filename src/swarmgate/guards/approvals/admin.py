"""Listing and deciding the calls that wait for a person."""

from dataclasses import asdict

from swarmgate.audit.error_text import without_masked_arguments
from swarmgate.auth.tokens import OPERATOR
from swarmgate.errors import SwarmgateError
from swarmgate.guards.approvals.guard import ApprovalGuard
from swarmgate.guards.approvals.requests import EVENTS, VOID, Approval, State
from swarmgate.operations import Operator, operation
from swarmgate.pipeline.call import METHODS
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.tool_names import SEPARATOR

_SHOWN_DECISIONS = 20


def _shown(admin: Operator, approval: Approval, names: dict[str, str]) -> Json:
    """Personal data stays visible, since who is paid or mailed is what a person decides on. Secrets do not."""
    gateway, catalogue = admin.gateway, admin.gateway.catalogue
    connector, _, method = approval.tool.partition(SEPARATOR)
    served = connector in catalogue.backends if method in METHODS else approval.tool in catalogue.entries.tools
    shown = gateway.maskers.get(None).credentials_in_arguments(asdict(approval))
    if not admin.may("approvals/approve"):  # A viewer decides nothing, and so has no need of anything unmasked.
        masker = gateway.maskers.get(connector if connector in catalogue.backends else None)
        label = gateway.pipeline.recorder.fingerprints.label
        agent = label(approval.token, approval.agent, masker.text(approval.agent, {}))
        shown |= {"arguments": None, "agent": agent}
        for field, text in (("reason", approval.reason), ("why", approval.why)):
            shown[field] = masker.text(without_masked_arguments(text, approval.arguments, masker), {})
    return shown | {"token_name": names.get(approval.token, approval.token), "served": served}


@operation("approvals/list", role="viewer")
async def list_approvals(admin: Operator) -> list[Json]:
    """The requests that are pending, approved and not yet used, or denied and not yet expired."""
    names = admin.token_names()
    return [_shown(admin, each, names) for each in await admin.gateway.guards[ApprovalGuard].requests.open()]


async def recent_decisions(admin: Operator) -> list[Json]:
    """The latest decisions, newest first, with who made each."""
    names = admin.token_names()
    return [
        asdict(each)
        | {"actor_name": names.get(each.actor, each.actor), "token_name": names.get(each.requester, each.requester)}
        for each in (await admin.gateway.guards[ApprovalGuard].requests.decisions())[:_SHOWN_DECISIONS]
    ]


@operation("approvals/approve", role="approver")
async def approve(admin: Operator, id: str, seen: State | None = None) -> Json:
    """It is refused unless the request's state is still `seen`. Only `seen: denied` overturns a denial."""
    return await _decide(admin, id, "approved", "", [seen] if seen else ["pending", "approved"])


@operation("approvals/deny", role="approver")
async def deny(admin: Operator, id: str, reason: str = "", seen: State | None = None) -> Json:
    """The agent is told the reason. With `seen`, it is refused unless the request is still in that state."""
    return await _decide(admin, id, "denied", reason[:500], [seen] if seen else ["pending", "approved", "denied"])


async def _decide(admin: Operator, approval_id: str, state: State, reason: str, expected: list[State]) -> Json:
    approvals = admin.gateway.guards[ApprovalGuard].requests
    asked = await approvals.get(approval_id.strip())
    if state == "approved" and asked.token == admin.actor.id and admin.actor is not OPERATOR:
        raise SwarmgateError("A token cannot approve its own call.")
    if asked.state == "used" or asked.state not in expected:
        raise await _conflict(admin, asked)
    if asked.state != state:
        # The decision is recorded before the approval can be used.
        await admin.record(EVENTS[state], subject=asked.id, tool=asked.tool, requester=asked.token)
        if not await approvals.decide(asked, state, reason, admin.gateway.limits.approval_lifetime):
            await admin.record(VOID, subject=asked.id, decision=state)
            raise await _conflict(admin, await approvals.get(asked.id))
        asked = await approvals.get(asked.id)
    return _shown(admin, asked, admin.token_names())


async def _conflict(admin: Operator, approval: Approval) -> SwarmgateError:
    """Say what has become of a request, and who decided so."""
    if approval.state == "pending":
        return SwarmgateError(f"The request {approval.id} has not been decided.")
    state = "denied" if approval.state == "denied" else "approved"
    decisions = await admin.gateway.guards[ApprovalGuard].requests.decisions()
    actor = next((each.actor for each in decisions if (each.request, each.state) == (approval.id, state)), None)
    said = f"The request {approval.id} was {state}" + (f" by {admin.token_names().get(actor, actor)}" if actor else "")
    if approval.state == "used":
        return SwarmgateError(f"{said}, and its call has already been made.")
    if approval.state == "approved":
        return SwarmgateError(f"{said}. Its call has not been made yet.")
    reason = f" ({approval.reason})" if approval.reason else ""
    return SwarmgateError(f"{said}{reason}. To overturn that: swarmgate approvals approve {approval.id} --overturn")
