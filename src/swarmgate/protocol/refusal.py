"""Refusals: what an agent is told when the gateway does not give it a tool's answer."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from html import escape
from math import ceil

from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import REFUSED, Json, RpcError


class Outcome(StrEnum):
    """How a call ended: answered, acted on by a rule, or failed through someone's fault."""

    OK = "ok"
    POLICY = "policy"
    AGENT = "agent"
    UPSTREAM = "upstream"
    GATEWAY = "gateway"


class Code(StrEnum):
    """Each refusal's code, with the outcome that it is recorded under."""

    outcome: Outcome

    def __new__(cls, value: str, outcome: Outcome) -> "Code":
        code = str.__new__(cls, value)
        code._value_ = value
        code.outcome = outcome
        return code

    VALIDATION_ERROR = "VALIDATION_ERROR", Outcome.AGENT
    FORBIDDEN = "FORBIDDEN", Outcome.POLICY
    BUDGET_EXCEEDED = "BUDGET_EXCEEDED", Outcome.POLICY
    MASKED_VALUE = "MASKED_VALUE", Outcome.POLICY
    EGRESS_DENIED = "EGRESS_DENIED", Outcome.POLICY
    STALE_STATE = "STALE_STATE", Outcome.POLICY
    READ_FIRST = "READ_FIRST", Outcome.POLICY
    STATE_BUSY = "STATE_BUSY", Outcome.POLICY
    IMMUTABLE_STATE = "IMMUTABLE_STATE", Outcome.POLICY
    HANDOFF_REQUIRED = "HANDOFF_REQUIRED", Outcome.AGENT
    HANDOFF_EXPIRED = "HANDOFF_EXPIRED", Outcome.AGENT
    HANDOFF_LIMIT = "HANDOFF_LIMIT", Outcome.POLICY
    CONTRACT_CHANGED = "CONTRACT_CHANGED", Outcome.POLICY
    APPROVAL_REQUIRED = "APPROVAL_REQUIRED", Outcome.POLICY
    LOGIN_REQUIRED = "LOGIN_REQUIRED", Outcome.POLICY
    HALTED = "HALTED", Outcome.POLICY
    UPSTREAM_UNAVAILABLE = "UPSTREAM_UNAVAILABLE", Outcome.UPSTREAM
    TIMEOUT = "TIMEOUT", Outcome.UPSTREAM
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN", Outcome.UPSTREAM
    RESPONSE_TOO_LARGE = "RESPONSE_TOO_LARGE", Outcome.UPSTREAM
    SANDBOX_TIMEOUT = "SANDBOX_TIMEOUT", Outcome.UPSTREAM
    SANDBOX_MEMORY = "SANDBOX_MEMORY", Outcome.UPSTREAM
    SCRIPT_ERROR = "SCRIPT_ERROR", Outcome.AGENT
    AUDIT_UNAVAILABLE = "AUDIT_UNAVAILABLE", Outcome.GATEWAY
    SERVER_BUSY = "SERVER_BUSY", Outcome.GATEWAY
    INTERNAL_ERROR = "INTERNAL_ERROR", Outcome.GATEWAY


class Refusal(Exception):
    """The gateway's reason for not answering a call. It tells a model what happened and what to do next."""

    def __init__(
        self,
        code: Code,
        message: str,
        recovery: str,
        *,
        actions: Sequence[str] = (),
        details: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.recovery = recovery
        self.actions = actions
        self.details = details or {}
        self.retry_after = retry_after

    def copy(self) -> "Refusal":
        return Refusal(
            self.code,
            self.message,
            self.recovery,
            actions=self.actions,
            details=self.details,
            retry_after=self.retry_after,
        )

    def text(self) -> str:
        return envelope(self.code, self.message, self.recovery, self.actions, self.details, self.retry_after)

    def to_result(self) -> Json:
        """Return a tool's error result. It is text only, as clients check `structuredContent` even on errors."""
        return {"content": [text_block(self.text())], "isError": True, "_meta": {eras.ERROR: self.code.value}}

    def to_error(self) -> RpcError:
        """Return a JSON-RPC error, for resources and prompts, whose results cannot carry an error."""
        return RpcError(REFUSED, f"{self.message} {self.recovery}", {eras.ERROR: self.code.value})


def busy(why: str) -> Refusal:
    return Refusal(Code.SERVER_BUSY, why, "Nothing was changed. Try again in a few seconds.", retry_after=2)


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def escape_text(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;")


def envelope(
    code: str,
    message: str,
    recovery: str | None = None,
    actions: Sequence[str] = (),
    details: Mapping[str, str] | None = None,
    retry_after: float | None = None,
    severity: str = "error",
) -> str:
    """Write the `<tool_error>` element in which a model reads an error."""
    lines = [f'<tool_error code="{escape(code)}" severity="{severity}">', f"<message>{escape_text(message)}</message>"]
    if recovery:
        lines.append(f"<recovery>{escape_text(recovery)}</recovery>")
    if actions:
        items = (f"  <action>{escape_text(action)}</action>" for action in actions)
        lines += ["<available_actions>", *items, "</available_actions>"]
    if details:
        items = (f'  <detail key="{escape(key)}">{escape_text(value)}</detail>' for key, value in details.items())
        lines += ["<details>", *items, "</details>"]
    if retry_after is not None:
        lines.append(f"<retry_after>{max(1, ceil(retry_after))} seconds</retry_after>")
    return "\n".join([*lines, "</tool_error>"])
