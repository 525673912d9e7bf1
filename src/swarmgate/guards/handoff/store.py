"""The store of open handoffs, and its version in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.protocol.jsonrpc import Json

Full = Literal["handoffs", "handoffs_per_token"]  # This names the limit that was reached.
# This replaces a list of keys that is too long, since a shortened list would pass the rest off as unchanged.
EVERY_KEY = "**"


@dataclass(slots=True)
class OpenHandoff:
    id: str  # The audit record and the specialist see the id. Unlike the handle, it gives no access.
    handle: str
    token_id: str
    label: str
    specialist: str
    source: str  # This connector gave the intent and the state, so its masking rules still apply to them.
    intent: str
    state: Json
    trace_id: str
    span_id: str
    listed: bool  # This is true if the agent is a legacy session, which sees the specialist's tools in its list.
    # These keys were written through the handoff, in this order.
    invalidated: dict[str, None] = field(default_factory=dict)
    last_used: float = 0.0
    running: int = 0


class HandoffStore(Protocol):
    async def open(self, handoff: OpenHandoff) -> Full | None:
        """Store a new handoff, or return the limit that prevents it."""

    async def enter(self, token_id: str, handle: str) -> OpenHandoff | None:
        """Begin a call, during which the handoff cannot expire."""

    async def leave(self, handoff: OpenHandoff, invalidated: Sequence[str]) -> None:
        """End a call, and note the keys that it wrote."""

    async def close(self, token_id: str, handle: str) -> OpenHandoff | None: ...

    async def of_token(self, token_id: str) -> list[OpenHandoff]:
        """Return a token's open handoffs, oldest first."""

    async def take_expired(self) -> list[OpenHandoff]:
        """Remove and return the handoffs that have been idle for `limits.handoff_idle`."""


class MemoryHandoffs:
    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._open: dict[str, OpenHandoff] = {}

    def _is_live(self, handoff: OpenHandoff) -> bool:
        return handoff.running > 0 or self._clock.now() - handoff.last_used < self._limits.handoff_idle

    def _find(self, token_id: str, handle: str) -> OpenHandoff | None:
        handoff = self._open.get(handle)
        return handoff if handoff and handoff.token_id == token_id and self._is_live(handoff) else None

    async def open(self, handoff: OpenHandoff) -> Full | None:
        live = [each for each in self._open.values() if self._is_live(each)]
        if len(live) >= self._limits.handoffs:
            return "handoffs"
        if sum(each.token_id == handoff.token_id for each in live) >= self._limits.handoffs_per_token:
            return "handoffs_per_token"
        handoff.last_used = self._clock.now()
        self._open[handoff.handle] = handoff
        return None

    async def enter(self, token_id: str, handle: str) -> OpenHandoff | None:
        if handoff := self._find(token_id, handle):
            handoff.running += 1
        return handoff

    async def leave(self, handoff: OpenHandoff, invalidated: Sequence[str]) -> None:
        handoff.running -= 1
        handoff.last_used = self._clock.now()
        handoff.invalidated |= dict.fromkeys(invalidated)
        if len(handoff.invalidated) > self._limits.keys_per_call or EVERY_KEY in handoff.invalidated:
            handoff.invalidated = {EVERY_KEY: None}

    async def close(self, token_id: str, handle: str) -> OpenHandoff | None:
        return self._open.pop(handle) if self._find(token_id, handle) else None

    async def of_token(self, token_id: str) -> list[OpenHandoff]:
        return [each for each in self._open.values() if each.token_id == token_id and self._is_live(each)]

    async def take_expired(self) -> list[OpenHandoff]:
        return [self._open.pop(handle) for handle, each in list(self._open.items()) if not self._is_live(each)]
