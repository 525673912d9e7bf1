"""Deletes the bodies and salts that are older than `audit.retention`."""

from bisect import bisect_right
from functools import partial

from sqlalchemy import Connection, delete, select

from swarmgate.audit import stored
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import audit_bodies, audit_records

_ROWS_PER_TRANSACTION = 1000  # The records of running calls wait behind each transaction.
_id, _record = audit_bodies.c.record_id, audit_records.c


async def expire(records: Records, before: float) -> None:
    """Delete the bodies older than `before`. It reads only the oldest, so the work is in proportion to what expires."""
    while last := await records.read(partial(_last_expired, before=before)):
        await records.write(partial(_delete, last=last))


def _delete(connection: Connection, last: int) -> None:
    connection.execute(delete(audit_bodies).where(_id <= last))


def _last_expired(connection: Connection, before: float) -> int | None:
    oldest = connection.scalars(select(_id).order_by(_id).limit(_ROWS_PER_TRANSACTION)).all()
    count = bisect_right(oldest, before, key=partial(_time_of, connection))
    return oldest[count - 1] if count else None


def _time_of(connection: Connection, id: int) -> float:
    """Return a record's time.

    A damaged or missing record takes the time of the next sound one, so that it neither stops expiry nor hastens it.
    """
    following = select(_record.id, _record.payload).order_by(_record.id).limit(1)
    while row := connection.execute(following.where(_record.id >= id)).first():
        if (time := stored.time_of(row.payload)) is not None:
            return time
        id = row.id + 1
    return float("inf")
