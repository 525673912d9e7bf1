"""Keeps agents from overwriting each other's work.

A tool declares the *keys* that it reads and writes, as `templates` over its arguments. For each call, `rules` works out
which keys to lock and which the agent must have read. The `guard` locks them, and refuses a write whose reads have gone
stale. The `store` keeps the versions, the reads and the locks, and `refusals` words what agents are told.
"""

from swarmgate.guards.shared_state.store import MemoryState, StateStore
from swarmgate.storage.live import LiveStorage


def open_store(live: LiveStorage) -> StateStore:
    if live.redis is None:
        return MemoryState(live.clock, live.limits)
    from swarmgate.guards.shared_state.redis_store import RedisState
    from swarmgate.storage.redis.heartbeat import keep_renewing
    from swarmgate.storage.redis.notifier import Notifier

    notifier = Notifier(live.redis)
    store = RedisState(live.redis, notifier, live.limits)
    keep_renewing(live.redis, live.limits, store.renew, notifier)
    return store
