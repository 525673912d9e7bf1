"""The live stores on Redis or Valkey. Each operation is one run of a Lua script.

Whatever a replica holds there is a lease, which it renews for as long as it lives.
"""

from swarmgate.config.limits import Limits
from swarmgate.stores.live import Live
from swarmgate.stores.live.redis.bells import Bells
from swarmgate.stores.live.redis.broadcast import RedisBroadcast
from swarmgate.stores.live.redis.budgets import RedisBudgets
from swarmgate.stores.live.redis.gates import RedisGates
from swarmgate.stores.live.redis.handoffs import RedisHandoffs
from swarmgate.stores.live.redis.sessions import RedisSessions
from swarmgate.stores.live.redis.stash import RedisStash
from swarmgate.stores.live.redis.state import RedisState
from swarmgate.stores.live.redis.tasks import RedisTasks
from swarmgate.stores.redis.link import Link

_BEATS_PER_LEASE = 5


def on_redis(link: Link, limits: Limits) -> Live:
    bells = Bells(link)
    state, gates = RedisState(link, bells, limits), RedisGates(link, bells, limits)
    handoffs, tasks = RedisHandoffs(link, limits), RedisTasks(link, bells, limits)

    async def beat() -> None:
        while True:
            for store in (state, gates, handoffs, tasks):
                store.renew()
            await link.clock.sleep(limits.replica_lease / _BEATS_PER_LEASE)
            bells.ring_all()  # a subscription can die without a word

    link.tasks.spawn(beat())
    return Live(
        budgets=RedisBudgets(link),
        sessions=RedisSessions(link, limits),
        state=state,
        handoffs=handoffs,
        gates=gates,
        pages=RedisStash(link, "pages"),
        references=RedisStash(link, "references"),
        tasks=tasks,
        broadcast=RedisBroadcast(link, limits),
    )
