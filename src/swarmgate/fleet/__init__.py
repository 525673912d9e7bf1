"""Lets the replicas of a fleet act as one gateway.

The records are the truth, and each replica holds in memory a copy of whatever a call must not wait for. `peers` carries
messages about changes over a `broadcast`, and `replica_sync` reads the changed part again. A replica that may have
missed a message reads everything again.
"""

from swarmgate.fleet.broadcast import Broadcast, NoBroadcast
from swarmgate.storage.live import LiveStorage


def open_broadcast(live: LiveStorage) -> Broadcast:
    if live.redis is None:
        return NoBroadcast()
    from swarmgate.fleet.redis_broadcast import RedisBroadcast

    return RedisBroadcast(live.redis, live.limits)
