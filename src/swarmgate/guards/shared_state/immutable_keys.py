"""Immutable keys that have been written. They are in the records, so they outlast a restart."""

import hashlib
from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select

from swarmgate.clock import Clock
from swarmgate.guards.shared_state.keys import Key
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import seals


def _digests(keys: Sequence[Key]) -> dict[str, Key]:
    """A key is made of arguments, which may be personal data."""
    return {hashlib.sha256(".".join(key).encode()).hexdigest(): key for key in keys}


class ImmutableKeys:
    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock

    async def mark_written(self, keys: Sequence[Key], call_id: str) -> Key | None:
        """Mark all of the keys as written, or return one that is marked already.

        It is done before the write is sent, so that a crash leaves marked what may have been written.
        """
        digests, now = _digests(keys), self._clock.now()

        def add(connection: Connection) -> Key | None:
            if taken := connection.scalar(select(seals.c.digest).where(seals.c.digest.in_(digests))):
                return digests[taken]
            connection.execute(insert(seals), [{"digest": each, "call_id": call_id, "time": now} for each in digests])
            return None

        return await self._records.write(add)

    async def unmark(self, keys: Sequence[Key], call_id: str) -> None:
        """Take back this call's own marks, as its write certainly did not happen."""
        own = delete(seals).where(seals.c.digest.in_(_digests(keys)), seals.c.call_id == call_id)
        await self._records.write(lambda connection: connection.execute(own))
