"""Why a bundle gave no answer."""

from enum import StrEnum

from swarmgate.config.limits import Limits
from swarmgate.config.units import show_size


class Cause(StrEnum):
    """The kinds of fault. The first three fail one call, and the rest end the isolate."""

    WAITING = "waiting"  # The call was still waiting for its own HTTP requests.
    UNSETTLED = "unsettled"
    TOO_LARGE = "too_large"
    COMPUTING = "computing"
    MEMORY = "memory"
    PROTOCOL = "protocol"  # The worker wrote garbage, or too much, on its pipe.
    BOOT = "boot"
    EXITED = "exited"
    CLOSED = "closed"


class SandboxFault(Exception):
    """A bundle gave no answer. The message is a clause that follows the bundle's name."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def out_of_memory(limits: Limits) -> SandboxFault:
    most = show_size(limits.isolate_memory)
    return SandboxFault(Cause.MEMORY, f"ran out of memory: it may take {most} in all (limits.isolate_memory)")


class HandlerError(Exception):
    """A handler threw. `code` is that of a host effect that failed and was not caught, such as EGRESS_DENIED."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code
