"""Tells every replica of the latest Redis primary through PostgreSQL, which both sides of a failover still share.

A primary that was replaced may go on answering the replicas that are connected to it. They hear of its successor
within two heartbeats, which is before the successor grants its first hold, and dial the address again. If that still
leads to the old server, they treat it as one more failover. The two sides then keep each other's guarded writes
waiting until all replicas reach the same server.
"""

import asyncio
from contextlib import suppress
from functools import partial

from swarmgate.errors import SwarmgateError
from swarmgate.storage.records import Records, named_values
from swarmgate.storage.redis.primary import Primary

_NAME = "redis_primary_since"


async def share_primary(primary: Primary, records: Records, interval: float) -> None:
    while True:
        with suppress(SwarmgateError):  # Other parts report that the database is down.
            stored = await records.read(partial(named_values.number, name=_NAME))
            if primary.since > stored:
                await records.write(partial(named_values.raise_to, name=_NAME, least=primary.since))
            primary.hear_of(stored)
        await asyncio.sleep(interval)
