"""Whatever a replica holds in Redis is a lease, which it renews for as long as it lives."""

from collections.abc import Callable

from swarmgate.config.limits import Limits
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.notifier import Notifier

_BEATS_PER_LEASE = 5


def keep_renewing(link: RedisLink, limits: Limits, renew: Callable[[], None], notifier: Notifier | None = None) -> None:
    """Renew a store's leases until the link closes. Its waiters also ask again, as a subscription can die silently."""

    async def beat() -> None:
        while True:
            renew()
            await link.clock.sleep(limits.replica_lease / _BEATS_PER_LEASE)
            if notifier:
                notifier.notify_all()

    link.tasks.spawn(beat())
