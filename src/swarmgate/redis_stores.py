"""The live stores on Redis or Valkey. Each operation is one run of a Lua script.

Whatever a replica holds there is a lease, which it renews for as long as it lives.
"""

from swarmgate.config.limits import Limits
from swarmgate.fleet.redis_broadcast import RedisBroadcast
from swarmgate.guards.budgets.redis_store import RedisBudgets
from swarmgate.guards.handoff.redis_store import RedisHandoffs
from swarmgate.guards.shared_state.redis_store import RedisState
from swarmgate.guards.workflows.redis_store import RedisWorkflows
from swarmgate.live_stores import LiveStores
from swarmgate.server.a2a.redis_store import RedisTasks
from swarmgate.server.sessions.redis_store import RedisSessions
from swarmgate.storage.expiring.redis_store import RedisExpiringStore
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.notifier import Notifier

_BEATS_PER_LEASE = 5


def on_redis(link: RedisLink, limits: Limits) -> LiveStores:
    bells = Notifier(link)
    state, gates = RedisState(link, bells, limits), RedisWorkflows(link, bells, limits)
    handoffs, tasks = RedisHandoffs(link, limits), RedisTasks(link, bells, limits)

    async def beat() -> None:
        while True:
            for store in (state, gates, handoffs, tasks):
                store.renew()
            await link.clock.sleep(limits.replica_lease / _BEATS_PER_LEASE)
            bells.notify_all()  # a subscription can die without a word

    link.tasks.spawn(beat())
    return LiveStores(
        budgets=RedisBudgets(link),
        sessions=RedisSessions(link, limits),
        state=state,
        handoffs=handoffs,
        gates=gates,
        pages=RedisExpiringStore(link, "pages"),
        references=RedisExpiringStore(link, "references"),
        tasks=tasks,
        broadcast=RedisBroadcast(link, limits),
    )
