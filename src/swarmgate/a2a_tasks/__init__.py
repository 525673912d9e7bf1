"""The tasks that A2A callers have started, in memory or in Redis. `server/a2a` runs and serves them."""

from swarmgate.a2a_tasks.store import MemoryTasks, TaskStore
from swarmgate.storage.live import LiveStorage


def open_store(live: LiveStorage) -> TaskStore:
    if live.redis is None:
        return MemoryTasks(live.clock, live.limits)
    from swarmgate.a2a_tasks.redis_store import RedisTasks
    from swarmgate.storage.redis.heartbeat import keep_renewing
    from swarmgate.storage.redis.notifier import Notifier

    notifier = Notifier(live.redis)
    store = RedisTasks(live.redis, notifier, live.limits)
    keep_renewing(live.redis, live.limits, store.renew, notifier)
    return store
