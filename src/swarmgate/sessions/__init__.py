"""The sessions of clients that speak the legacy era of MCP, in memory or in Redis."""

from swarmgate.sessions.store import MemorySessions, SessionStore
from swarmgate.storage.live import LiveStorage


def open_store(live: LiveStorage) -> SessionStore:
    if live.redis is None:
        return MemorySessions(live.clock, live.limits)
    from swarmgate.sessions.redis_store import RedisSessions

    return RedisSessions(live.redis, live.limits)
