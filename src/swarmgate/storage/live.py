"""Where live state is kept: budgets in use, open sessions, handoffs, workflows, shared state and the like.

Each feature has an `open_store` that takes a `LiveStorage`. A store offers whole atomic operations, and never get and
set, so that each operation can be one function in memory and one Lua script on Redis. The Redis version is imported
only in a fleet, because its driver is an extra.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits

if TYPE_CHECKING:
    from swarmgate.storage.redis.link import RedisLink


@dataclass(frozen=True)
class LiveStorage:
    clock: Clock
    limits: Limits
    redis: "RedisLink | None" = None  # Without it, live state is in this process's memory.
