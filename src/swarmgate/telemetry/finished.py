"""All that telemetry learns of a call. It holds no text that an agent wrote, and nothing from a result."""

from typing import NamedTuple

from swarmgate.protocol.trace import Trace


class FinishedCall(NamedTuple):
    connector: str
    method: str
    tool: str  # or prompt, by its listed name; empty for a resource or an unknown name
    outcome: str
    code: str
    stages: dict[str, float]  # milliseconds, in order
    masked: dict[str, int]
    trace: Trace
    token: str  # its id
