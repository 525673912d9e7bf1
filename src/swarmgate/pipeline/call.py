"""One call, as a door hands it to the pipeline and as the stages fill it in."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Protocol

from msgspec import Raw

from swarmgate.auth.tokens import Token
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.connectors.base import Agent, Answers
from swarmgate.guards.handoff.store import OpenHandoff
from swarmgate.guards.shared_state.store import Seen
from swarmgate.guards.shared_state.transaction import StateTransaction
from swarmgate.guards.workflows.store import WorkflowLease
from swarmgate.masking import Masker, Tally
from swarmgate.protocol.jsonrpc import MISSING_CAPABILITY, Json, RpcError
from swarmgate.protocol.refusal import Code, Outcome, Refusal
from swarmgate.protocol.trace import Trace

if TYPE_CHECKING:
    from swarmgate.catalogue.backend import Backend

TOOL_CALL = "tools/call"
METHODS = frozenset({TOOL_CALL, "prompts/get", "resources/read", "completion/complete"})


class ClientChannel(Protocol):
    """The door's way back to its client. What passes through it is already masked."""

    @property
    def present(self) -> bool:
        """Whether an answer given now would be sent to it."""

    def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, requests: dict[str, Json]) -> Answers: ...


class SilentChannel:
    """A client that hears nothing and cannot be asked."""

    present = True

    def notify(self, method: str, params: Json) -> None:
        pass

    async def ask(self, requests: dict[str, Json]) -> Answers:
        raise RpcError(MISSING_CAPABILITY, "This client cannot answer requests for input.")


SILENT = SilentChannel()


@dataclass(slots=True, eq=False)
class Call:
    # What the door knows.
    token: Token
    agent: Agent
    method: str
    params: Json
    trace: Trace
    client: ClientChannel = SILENT
    capabilities: Json = field(default_factory=dict)
    log_level: str | None = None
    mirrored: Mapping[str, str] | None = None  # a modern request's headers, which must agree with its arguments
    has_session: bool = False  # so its list of tools may change
    by_operator: bool = False  # an administrative act, which reaches a specialist without a handoff

    # What the stages find out.
    entry: CatalogueEntry | None = None
    target: CatalogueEntry = field(init=False, repr=False)  # the same, for the stages that come after `resolve`
    connector: str | None = None
    backend: "Backend | None" = None  # which it stays with, whatever is reloaded meanwhile
    given: Json | None = None  # the arguments as the agent sent them, if references in them have been restored
    masker: Masker | None = None  # its own, which also hides what was restored
    approval: str | None = None  # which it uses
    receipt: float | None = None  # from the budget
    handoff: OpenHandoff | None = None  # which it runs in
    passage: WorkflowLease | None = None  # through a workflow's gate
    stake: StateTransaction | None = None  # in shared state
    expects_notices: Callable[[], bool] | None = None  # if the store was asked ahead
    salt: bytes = b""
    has_intent: bool = False
    sent: bool = False
    masked: Tally = field(default_factory=dict)
    has_references: bool = False  # Its result has a marker that an `unmask` rule can restore.
    round_trips: Collection[str] = ()  # The kinds of the markers in its result that can make a round trip.
    unmasked: Collection[str] = ()  # The references that an `unmask` rule restored in it.
    saved: int = 0  # estimated tokens that sizing put off; negative for a later page
    paged: Sequence[Seen] = ()  # the reads of a cut result, if this call gets its last page
    inputs: list[tuple[Json, Json | None]] = field(default_factory=list)  # what the client was asked, and its answer
    latency: dict[str, float] = field(default_factory=dict)  # milliseconds by stage

    # How it ended.
    outcome: Outcome = Outcome.OK
    code: Code | None = None
    succeeded: bool = False  # by the connector's own answer, whatever then became of it
    content_json: bytes | None = None  # of a long answer, as the record has encoded it
    cancelled: bool = False
    stopped_by: Refusal | None = None
    task: asyncio.Task[object] | None = None  # while it can still be cancelled
    unfinished: asyncio.Task[Json] | None = None  # a guarded write that the upstream is still working on
    _mark: float = field(default_factory=perf_counter)

    def aim(self, entry: CatalogueEntry) -> None:
        self.entry, self.target, self.connector = entry, entry, entry.connector

    @property
    def arguments(self) -> Json:
        return self.params.get("arguments") or {}

    @property
    def may_have_written(self) -> bool:
        return self.sent and self.target.verb != "query"

    @property
    def is_guarded(self) -> bool:
        """It holds keys or moves a workflow, so the gateway must learn how it ends even if its caller leaves."""
        return bool(self.stake and self.stake.hold) or (self.passage is not None and self.passage.leads_to is not None)

    def ready_to_encode(self, answer: Json | RpcError) -> Json | RpcError:
        """The pipeline's answer, for a door that will do nothing with its content but encode it."""
        if self.content_json is None or isinstance(answer, RpcError):
            return answer
        return {**answer, "content": Raw(self.content_json)}

    def passed(self, stage: str) -> None:
        now = perf_counter()
        self.latency[stage] = (now - self._mark) * 1e6 // 1 / 1000  # to the microsecond
        self._mark = now

    def cancel(self, reason: Refusal | None = None) -> None:
        """Stop the call, for the client or, with a reason, for the gateway. It is still recorded."""
        if not self.cancelled:
            self.cancelled, self.stopped_by = True, reason
            if self.task:
                self.task.cancel()
