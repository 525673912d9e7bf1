"""Migrates a fleet's database, but only once no process of an older release uses the fleet.

Both stores are asked. PostgreSQL knows of a replica that is paused or cut off from Redis, and Redis of one that is
cut off from PostgreSQL. What stops a replica that neither knew of is in migration 0009 and first_release.lua.
"""

import asyncio
from functools import partial

from sqlalchemy import Connection

from swarmgate.errors import SwarmgateError
from swarmgate.fleet.redis_broadcast import count_present
from swarmgate.storage.records import Records, postgres
from swarmgate.storage.records.tables import REVISION
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink

_POLL_SECONDS = 0.25


class OlderReleaseRuns(SwarmgateError):
    pass


async def migrate_fleet(records: Records, link: RedisLink, lease: float) -> None:
    """Raises `OlderReleaseRuns` after one lease, which is how long Redis remembers a replica that was killed."""
    time = asyncio.get_running_loop().time
    gives_up = time() + lease + _POLL_SECONDS
    while records.revision() not in (None, REVISION):
        is_last_try = time() > gives_up
        try:
            # A replica joins Redis only after it has migrated. So while the schema is old, all that are there are old.
            records.migrate(partial(_refuse_older, await count_present(link)))
        except StoreUnavailable as error:
            raise SwarmgateError(
                f"The database was not migrated, since only Redis can tell whether an older release runs. {error}"
            ) from None
        except OlderReleaseRuns:
            if is_last_try:
                raise
            await asyncio.sleep(_POLL_SECONDS)
    records.migrate()


def _refuse_older(in_redis: int, connection: Connection) -> None:
    found = [f"{in_redis} replica(s) report to Redis"] if in_redis else []
    advice = "Stop every replica and any `audit seal`, also those that are paused, and then start this release again."
    if clients := postgres.older_clients(connection):
        listed = ", ".join(f"{pid} from {address}" for pid, address in clients)
        found.append(f"PostgreSQL has its connections, with the process ids {listed}")
        advice += " If a connection has outlived its process, end it with pg_terminate_backend."
    if found:
        raise OlderReleaseRuns(
            f"An older release of Swarmgate still uses this fleet: {', and '.join(found)}. "
            f"It would not enforce this release's rules, so the database was not migrated. {advice}"
        )
