"""The store of each agent's state in each workflow, and its version in memory."""

import asyncio
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Protocol

from swarmgate.capacity.calls import Waiting
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.protocol.workflow import GateSpec

# At most this many states are kept, over all agents and workflows.
WORKFLOWS = 100_000


@dataclass(frozen=True, slots=True)
class WorkflowLease:
    """The permission for one call to pass a gate, which lasts until `leave`."""

    token_id: str
    label: str
    workflow: str  # This is the connector's name and the workflow's id.
    leads_to: str | None  # This is the state after a success, or None if the call does not change it.
    id: str = ""  # Only the Redis store gives a lease an id.


@dataclass(frozen=True, slots=True)
class WrongState:
    state: str


class WorkflowStore(Protocol):
    async def enter(
        self, token_id: str, label: str, workflow: str, gate: GateSpec, waiting: Waiting = nullcontext
    ) -> WorkflowLease | WrongState | None:
        """Check the agent's state, which then holds until `leave`, because a call that would change it runs alone.

        Calls are admitted in order. Return None if this one is not admitted within `limits.state_wait`.
        """

    async def leave(self, lease: WorkflowLease, succeeded: bool) -> None:
        """End a call, and move the agent to the next state if the call succeeded."""

    async def forget(self, token_id: str, label: str) -> None: ...

    async def close(self) -> None:
        """Close the store's file, if it has one."""


@dataclass(slots=True)
class _Activity:
    """An agent's gated calls in one workflow, for as long as there are any."""

    calls: int = 0  # This counts both waiting and running calls.
    running: int = 0
    moving: bool = False
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    idle: asyncio.Event = field(default_factory=asyncio.Event)  # This is set when the last running call leaves.


class MemoryWorkflows:
    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        # States are listed by token, then by label and workflow, oldest first.
        self._states: dict[str, dict[tuple[str, str], str]] = {}
        self._count = 0
        self._activity: dict[tuple[str, str, str], _Activity] = {}

    async def enter(
        self, token_id: str, label: str, workflow: str, gate: GateSpec, waiting: Waiting = nullcontext
    ) -> WorkflowLease | WrongState | None:
        key = token_id, label, workflow
        activity = self._activity.get(key) or self._activity.setdefault(key, _Activity())
        activity.calls += 1
        try:
            async with self._clock.timeout(self._limits.state_wait), AsyncExitStack() as stack:
                if activity.moving or activity.queue.locked():
                    stack.enter_context(waiting())
                await stack.enter_async_context(activity.queue)
                if activity.moving:
                    await activity.idle.wait()
                state = self._states.get(token_id, {}).get((label, workflow))
                if state is None or state not in gate.workflow.states:  # The connector's workflow may have changed.
                    state = gate.workflow.initial
                if state not in gate.states:
                    return WrongState(state)
                moves = gate.after(state) != state
                if moves and activity.running:
                    with waiting():
                        await activity.idle.wait()
            activity.calls += 1
            activity.running += 1
            activity.moving = moves
            activity.idle.clear()
            return WorkflowLease(*key, gate.after(state) if moves else None)
        except TimeoutError:
            return None
        finally:
            self._end_call(key)

    def _end_call(self, key: tuple[str, str, str]) -> None:
        self._activity[key].calls -= 1
        if not self._activity[key].calls:
            del self._activity[key]

    async def leave(self, lease: WorkflowLease, succeeded: bool) -> None:
        key = lease.token_id, lease.label, lease.workflow
        if succeeded and lease.leads_to is not None:
            self._put(lease.token_id, key[1:], lease.leads_to)
        activity = self._activity[key]
        activity.running -= 1
        if not activity.running:
            activity.moving = False
            activity.idle.set()
        self._end_call(key)

    async def close(self) -> None:
        """This store keeps no file."""

    def _put(self, token_id: str, key: tuple[str, str], state: str) -> None:
        self._drop(token_id, key)
        # Evicting from the token with the most states keeps it from pushing out other tokens' states.
        if self._count >= WORKFLOWS:
            fullest = max(self._states, key=lambda each: len(self._states[each]))
            self._drop(fullest, next(iter(self._states[fullest])))
        self._states.setdefault(token_id, {})[key] = state
        self._count += 1

    def _drop(self, token_id: str, key: tuple[str, str]) -> None:
        if self._states.get(token_id, {}).pop(key, None) is not None:
            self._count -= 1
            if not self._states[token_id]:
                del self._states[token_id]

    async def forget(self, token_id: str, label: str) -> None:
        for key in [key for key in self._states.get(token_id, ()) if key[0] == label]:
            self._drop(token_id, key)
