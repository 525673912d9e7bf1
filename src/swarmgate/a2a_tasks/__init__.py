"""The tasks that A2A callers have started, in memory and a file, or in Redis. `server/a2a` runs and serves them."""

from swarmgate.a2a_tasks.saved_store import SavedTasks
from swarmgate.a2a_tasks.store import MemoryTasks, TaskStore
from swarmgate.storage.live import LiveStorage
from swarmgate.storage.saved import SavedValues


def open_store(live: LiveStorage, saved: SavedValues | None = None) -> TaskStore:
    """With a file, a single gateway's tasks outlast a restart."""
    if live.redis is None:
        return SavedTasks(live.clock, live.limits, saved) if saved else MemoryTasks(live.clock, live.limits)
    from swarmgate.a2a_tasks.redis_store import RedisTasks
    from swarmgate.storage.redis.heartbeat import keep_renewing
    from swarmgate.storage.redis.notifier import Notifier

    notifier = Notifier(live.redis)
    store = RedisTasks(live.redis, notifier, live.limits)
    keep_renewing(live.redis, live.limits, store.renew, notifier)
    return store
