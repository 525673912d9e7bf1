"""What a handler may raise or return instead of data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import envelope, text_block


class ToolError(Exception):
    """A failure that the agent should read. The text of any other exception stays in the connector's log."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        recovery: str | None = None,
        next: Sequence[str] = (),
        details: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.recovery = code, message, recovery
        self.next = [next] if isinstance(next, str) else next
        self.details, self.retry_after = details or {}, retry_after

    def to_result(self, name_of: Callable[[str], str]) -> Json:
        details = {key: str(value) for key, value in self.details.items()}
        actions = [name_of(tool) for tool in self.next]
        text = envelope(self.code, self.message, self.recovery, actions, details, self.retry_after)
        return {"content": [text_block(text)], "isError": True}


@dataclass(frozen=True)
class Handoff:
    """Return one to have the gateway hand the agent to a specialist. The agent sees `state` only masked."""

    target: str
    reason: str
    state: Mapping[str, Any] = field(default_factory=dict)

    def to_result(self, with_payload: bool) -> Json:
        result: Json = {"content": [text_block(f"This is a matter for {self.target}: {self.reason}")]}
        asked = {"target": self.target, "reason": self.reason, "carryOverState": dict(self.state)}
        return result | ({"_meta": {eras.HANDOFF: asked}} if with_payload else {})
