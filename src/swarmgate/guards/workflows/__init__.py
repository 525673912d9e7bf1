"""Keeps each agent to the order of a connector's workflow.

A tool's *gate* names the states in which it may be called, and the state that its success leads to. The store knows
each agent's state, and lets a call that would change it run alone.
"""

from swarmgate.guards.workflows.saved_store import SavedWorkflows
from swarmgate.guards.workflows.store import MemoryWorkflows, WorkflowStore
from swarmgate.storage.live import LiveStorage
from swarmgate.storage.saved import SavedValues


def open_store(live: LiveStorage, saved: SavedValues | None = None) -> WorkflowStore:
    """With a file, a single gateway's states outlast a restart."""
    if live.redis is None:
        clock, limits = live.clock, live.limits
        return SavedWorkflows(clock, limits, saved) if saved else MemoryWorkflows(clock, limits)
    from swarmgate.guards.workflows.redis_store import RedisWorkflows
    from swarmgate.storage.redis.heartbeat import keep_renewing
    from swarmgate.storage.redis.notifier import Notifier

    notifier = Notifier(live.redis)
    store = RedisWorkflows(live.redis, notifier, live.limits)
    keep_renewing(live.redis, live.limits, store.renew, notifier)
    return store
