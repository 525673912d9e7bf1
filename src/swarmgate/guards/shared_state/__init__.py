"""Keeps agents from overwriting each other's work.

A tool declares the *keys* that it reads and writes, as `templates` over its arguments. For each call, `rules` works out
which keys to lock and which the agent must have read. The `guard` locks them, and refuses a write whose reads have gone
stale. The `store` keeps the versions, the reads and the locks, and `refusals` words what agents are told.

`notices` counts a read once its agent has it. `receipts` ties a write to one particular read, and `disk` lets a local
file, and not its version, say whether a read is stale. `scripts` keeps the reads of a script apart from its agent's.
"""

from swarmgate.auth.master_key import MasterKey
from swarmgate.guards.shared_state.store import MemoryState, StateStore
from swarmgate.guards.shared_state.store.journal import Journal
from swarmgate.storage.folder import DataFolder
from swarmgate.storage.live import LiveStorage
from swarmgate.storage.records import Records


def open_store(
    live: LiveStorage, folder: DataFolder | None = None, master: MasterKey | None = None, records: Records | None = None
) -> StateStore:
    """With a data folder and its key, a single gateway's writes in doubt outlast a restart.

    With the records, a replica notices a loss of Redis's data from before its start.
    """
    if live.redis is None:
        journal = Journal(folder.path, master.derive("holds"), live.clock, live.limits) if folder and master else None
        return MemoryState(live.clock, live.limits, journal)
    from swarmgate.guards.shared_state.redis_store import RedisState
    from swarmgate.storage.redis.heartbeat import keep_renewing

    store = RedisState(live.redis, live.limits, records)
    keep_renewing(live.redis, live.limits, store.renew)
    return store
