"""What is true now: budgets in use, open sessions, handoffs, workflows and shared state.

Each part offers whole atomic operations and never get and set, so that a shared store can stand in for memory.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.stores.live.broadcast import Alone, Broadcast
from swarmgate.stores.live.budgets import BudgetStore, MemoryBudgets
from swarmgate.stores.live.gates import GateStore, MemoryGates
from swarmgate.stores.live.handoffs import HandoffStore, MemoryHandoffs
from swarmgate.stores.live.sessions import MemorySessions, SessionStore
from swarmgate.stores.live.stash import MemoryStash, Stash
from swarmgate.stores.live.state import MemoryState, StateStore
from swarmgate.stores.live.tasks import MemoryTasks, TaskStore

if TYPE_CHECKING:
    from swarmgate.stores.redis.link import Link


@dataclass(frozen=True)
class Live:
    budgets: BudgetStore
    sessions: SessionStore
    state: StateStore
    handoffs: HandoffStore
    gates: GateStore
    tasks: TaskStore
    pages: Stash
    references: Stash
    broadcast: Broadcast

    @classmethod
    def in_memory(cls, clock: Clock, limits: Limits) -> "Live":
        return cls(
            MemoryBudgets(clock),
            MemorySessions(clock, limits),
            MemoryState(clock, limits),
            MemoryHandoffs(clock, limits),
            MemoryGates(clock, limits),
            MemoryTasks(clock, limits),
            MemoryStash(clock),
            MemoryStash(clock),
            Alone(),
        )

    @staticmethod
    def on_redis(link: "Link", limits: Limits) -> "Live":
        from swarmgate.stores.live.redis import on_redis  # its driver is an extra

        return on_redis(link, limits)
