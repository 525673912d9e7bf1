"""Values that are kept for a caller for a limited time, in memory or in Redis."""

from swarmgate.storage.expiring.store import ExpiringStore, MemoryExpiringStore
from swarmgate.storage.live import LiveStorage


def open_store(live: LiveStorage, name: str) -> ExpiringStore:
    if live.redis is None:
        return MemoryExpiringStore(live.clock)
    from swarmgate.storage.expiring.redis_store import RedisExpiringStore

    return RedisExpiringStore(live.redis, name)
