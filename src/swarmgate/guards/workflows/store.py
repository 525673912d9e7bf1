"""Where each agent is in each workflow."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.protocol.workflow import GateSpec

WORKFLOWS = 100_000


@dataclass(frozen=True, slots=True)
class WorkflowLease:
    """A call that has been let through a gate."""

    token_id: str
    label: str
    workflow: str  # the connector's name and the workflow's id
    leads_to: str | None  # if its success changes the state
    id: str = ""  # of its lease, in a shared store


@dataclass(frozen=True, slots=True)
class WrongState:
    state: str


class WorkflowStore(Protocol):
    async def enter(
        self, token_id: str, label: str, workflow: str, gate: GateSpec
    ) -> WorkflowLease | WrongState | None:
        """Check the state, which then stands until `leave`: a call that would change it runs alone.

        Calls take their turns in order. None if this one's has not come within `limits.state_wait`.
        """

    async def leave(self, passage: WorkflowLease, succeeded: bool) -> None: ...

    async def forget(self, token_id: str, label: str) -> None: ...


@dataclass(slots=True)
class _Traffic:
    """An agent's gated calls in one workflow, for as long as there are any."""

    calls: int = 0  # waiting or running
    running: int = 0
    moving: bool = False
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    quiet: asyncio.Event = field(default_factory=asyncio.Event)  # set when the last running call leaves


class MemoryWorkflows:
    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._states: dict[str, dict[tuple[str, str], str]] = {}  # by token, then label and workflow; oldest first
        self._count = 0
        self._traffic: dict[tuple[str, str, str], _Traffic] = {}

    async def enter(
        self, token_id: str, label: str, workflow: str, gate: GateSpec
    ) -> WorkflowLease | WrongState | None:
        key = token_id, label, workflow
        traffic = self._traffic.get(key) or self._traffic.setdefault(key, _Traffic())
        traffic.calls += 1
        try:
            async with self._clock.timeout(self._limits.state_wait), traffic.queue:
                if traffic.moving:
                    await traffic.quiet.wait()
                state = self._states.get(token_id, {}).get((label, workflow))
                if state is None or state not in gate.workflow.states:  # the connector's workflow may have changed
                    state = gate.workflow.initial
                if state not in gate.states:
                    return WrongState(state)
                moves = gate.after(state) != state
                if moves and traffic.running:
                    await traffic.quiet.wait()
            traffic.calls += 1
            traffic.running += 1
            traffic.moving = moves
            traffic.quiet.clear()
            return WorkflowLease(*key, gate.after(state) if moves else None)
        except TimeoutError:
            return None
        finally:
            self._count_out(key)

    def _count_out(self, key: tuple[str, str, str]) -> None:
        self._traffic[key].calls -= 1
        if not self._traffic[key].calls:
            del self._traffic[key]

    async def leave(self, passage: WorkflowLease, succeeded: bool) -> None:
        key = passage.token_id, passage.label, passage.workflow
        if succeeded and passage.leads_to is not None:
            self._drop(passage.token_id, key[1:])
            if self._count >= WORKFLOWS:  # from the token that has most, so that it cannot push out the others'
                most = max(self._states, key=lambda token_id: len(self._states[token_id]))
                self._drop(most, next(iter(self._states[most])))
            self._states.setdefault(passage.token_id, {})[key[1:]] = passage.leads_to
            self._count += 1
        traffic = self._traffic[key]
        traffic.running -= 1
        if not traffic.running:
            traffic.moving = False
            traffic.quiet.set()
        self._count_out(key)

    def _drop(self, token_id: str, key: tuple[str, str]) -> None:
        if self._states.get(token_id, {}).pop(key, None) is not None:
            self._count -= 1
            if not self._states[token_id]:
                del self._states[token_id]

    async def forget(self, token_id: str, label: str) -> None:
        for key in [key for key in self._states.get(token_id, ()) if key[0] == label]:
            self._drop(token_id, key)
