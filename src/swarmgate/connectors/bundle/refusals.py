"""What an agent is told when a bundle is stopped: the cause, and what to do about it."""

from swarmgate.connectors.base import ConnectionLost, ReplyTooLarge
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.sandbox.faults import Cause, SandboxFault

_ADVICE = {
    Cause.WAITING: (Code.SANDBOX_TIMEOUT, "A service that it calls is slow. Try once more in a moment."),
    Cause.UNSETTLED: (Code.SANDBOX_TIMEOUT, "That is a fault in the connector. Do not retry; tell a person."),
    Cause.COMPUTING: (Code.SANDBOX_TIMEOUT, "The same input will do the same again. Ask for less work at once."),
    Cause.MEMORY: (Code.SANDBOX_MEMORY, "The same input will do the same again. Ask for less data at once."),
}


def explain(connector: str, fault: SandboxFault, is_query: bool) -> Exception:
    if fault.cause is Cause.TOO_LARGE:
        return ReplyTooLarge(str(fault))
    if fault.cause not in _ADVICE:
        return ConnectionLost(str(fault))
    code, advice = _ADVICE[fault.cause]
    caution = "" if is_query else " It may have done part of its work, so read the current state before repeating it."
    return Refusal(code, f"The connector {connector} {fault}.", advice + caution, details={"cause": fault.cause})
