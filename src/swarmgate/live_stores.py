"""What is true now: budgets in use, open sessions, handoffs, workflows and shared state.

Each part offers whole atomic operations and never get and set, so that a shared store can stand in for memory.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.fleet.broadcast import Broadcast, NoBroadcast
from swarmgate.guards.budgets.store import BudgetStore, MemoryBudgets
from swarmgate.guards.handoff.store import HandoffStore, MemoryHandoffs
from swarmgate.guards.shared_state.store import MemoryState, StateStore
from swarmgate.guards.workflows.store import MemoryWorkflows, WorkflowStore
from swarmgate.server.a2a.store import MemoryTasks, TaskStore
from swarmgate.server.sessions.store import MemorySessions, SessionStore
from swarmgate.storage.expiring.store import ExpiringStore, MemoryExpiringStore

if TYPE_CHECKING:
    from swarmgate.storage.redis.link import RedisLink


@dataclass(frozen=True)
class LiveStores:
    budgets: BudgetStore
    sessions: SessionStore
    state: StateStore
    handoffs: HandoffStore
    gates: WorkflowStore
    tasks: TaskStore
    pages: ExpiringStore
    references: ExpiringStore
    broadcast: Broadcast

    @classmethod
    def in_memory(cls, clock: Clock, limits: Limits) -> "LiveStores":
        return cls(
            MemoryBudgets(clock),
            MemorySessions(clock, limits),
            MemoryState(clock, limits),
            MemoryHandoffs(clock, limits),
            MemoryWorkflows(clock, limits),
            MemoryTasks(clock, limits),
            MemoryExpiringStore(clock),
            MemoryExpiringStore(clock),
            NoBroadcast(),
        )

    @staticmethod
    def on_redis(link: "RedisLink", limits: Limits) -> "LiveStores":
        from swarmgate.redis_stores import on_redis  # its driver is an extra

        return on_redis(link, limits)
