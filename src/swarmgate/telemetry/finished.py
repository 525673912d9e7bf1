"""All that telemetry learns of a call. It holds no text that an agent wrote, and nothing from a result."""

from msgspec import Struct

from swarmgate.protocol.trace import Trace


class FinishedCall(Struct, frozen=True):
    connector: str
    method: str
    tool: str  # It is a tool's or a prompt's listed name, and empty for a resource or an unknown name.
    outcome: str
    code: str
    stages: dict[str, float]  # It holds the milliseconds of each stage, in order.
    masked: dict[str, int]
    trace: Trace
    token: str  # This is the token's id.
