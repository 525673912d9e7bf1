"""What a handler may raise or return instead of data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.refusal import envelope, text_block

Plain = str | int | float | None


def sendable(text: str) -> str:
    """Replace lone surrogates, which a file name can hold but JSON cannot."""
    return text.encode(errors="replace").decode()


def _check_plain(where: str, *values: object) -> None:
    for value in values:
        if not isinstance(value, Plain):
            raise TypeError(f"{where} takes text and numbers, and a {type(value).__name__} could hold anything")


class ToolError(Exception):
    """A failure that the agent should read. The text of any other exception stays in the connector's log."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        recovery: str | None = None,
        next: Sequence[str] = (),
        details: Mapping[str, Plain] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.recovery = code, message, recovery
        self.next = [next] if isinstance(next, str) else list(next)
        self.details, self.retry_after = details or {}, retry_after and float(retry_after)
        _check_plain("a ToolError", code, message, recovery, *self.next, *self.details.values())

    def to_result(self, name_of: Callable[[str], str]) -> Json:
        details = {str(key): str(value) for key, value in self.details.items()}
        actions = [name_of(str(tool)) for tool in self.next]
        recovery = str(self.recovery or "")
        text = envelope(str(self.code), str(self.message), recovery, actions, details, self.retry_after)
        return {"content": [text_block(sendable(text))], "isError": True}


@dataclass(frozen=True)
class Handoff:
    """Return one to have the gateway hand the agent to a specialist. The agent sees `state` only masked."""

    target: str
    reason: str
    state: Mapping[str, Plain | list[Plain]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        carried = (item for value in self.state.values() for item in (value if isinstance(value, list) else [value]))
        _check_plain("a Handoff", self.target, self.reason, *carried)
        # Encoding here makes a value that cannot be sent fail inside the handler.
        encode([self.target, self.reason, dict(self.state)])

    def to_result(self, with_payload: bool) -> Json:
        result: Json = {"content": [text_block(f"This is a matter for {self.target}: {self.reason}")]}
        asked = {"target": self.target, "reason": self.reason, "carryOverState": dict(self.state)}
        return result | ({"_meta": {eras.HANDOFF: asked}} if with_payload else {})
