"""Shared state for a whole fleet. The Lua files follow the memory store's modules of the same names."""

from swarmgate.guards.shared_state.redis_store.store import RedisState

__all__ = ["RedisState"]
