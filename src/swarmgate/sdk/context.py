"""What a handler may know of its call, and do beside answering it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.trace import Trace
from swarmgate.sdk.outcomes import ToolError, sendable

if TYPE_CHECKING:
    from swarmgate.sdk.http import Http


@dataclass(frozen=True)
class Delegation:
    """On whose behalf the gateway calls. Its signature, audience and age have been checked."""

    agent: str | None
    handoff: str | None
    intent: str | None
    state: Mapping[str, Any]


class Secrets:
    def __init__(self, declared: Sequence[str], values: Mapping[str, str]) -> None:
        self._declared = declared
        self._values = values

    def __getitem__(self, name: str) -> str:
        if name not in self._declared:
            raise KeyError(f"{name} is not declared; add it to Connector(secrets=[...])")
        if name not in self._values:
            recovery = "Do not retry. Ask a person to add it to the connector's secrets."
            raise ToolError("MISSING_SECRET", f"The connector's secret {name} is not set.", recovery=recovery)
        return self._values[name]


@dataclass(frozen=True)
class Context:
    """A handler gets one by taking a parameter of this type."""

    secrets: Secrets
    trace: Trace
    delegation: Delegation | None
    tool_name: Callable[[str], str]
    """One of this connector's tools, under the name that the agent sees."""
    _report: Callable[[Json], None] = field(repr=False)
    _http: "Callable[[Trace], Http]" = field(repr=False)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Also keeps a long call alive. It may be called from any thread."""
        report = {"progress": done, "total": total, "message": message and sendable(str(message))}
        self._report({key: value for key, value in report.items() if value is not None})

    @property
    def http(self) -> "Http":
        """Requests through the egress guard."""
        return self._http(self.trace)
