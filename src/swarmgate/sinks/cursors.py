"""Each sink's row in the database: its position, its lease and its last failure. Each function is one transaction."""

from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection, func, insert, select, update

from swarmgate.audit.lines import ChainHead
from swarmgate.sinks.batch import SinkBatch
from swarmgate.storage.records.tables import audit_records, sink_cursors

_column = sink_cursors.c


class Cursor(msgspec.Struct, frozen=True):
    position: int = 0
    heads: dict[str, ChainHead] = {}
    holder: str = ""
    until: float = 0.0  # The holder's lease ends at this time.
    failures: int = 0  # This counts consecutive failures.
    error: str | None = None
    delivered: float | None = None


def read(connection: Connection, name: str) -> Cursor:
    row = connection.execute(select(sink_cursors).where(_column.name == name)).first()
    return msgspec.convert(row, Cursor, from_attributes=True) if row else Cursor()


def last_record(connection: Connection) -> int:
    return connection.scalar(select(func.max(audit_records.c.id))) or 0


@dataclass(frozen=True)
class Lease:
    """One process's right to deliver to the sink called `name`."""

    name: str
    holder: str

    def is_open(self, cursor: Cursor, now: float) -> bool:
        return cursor.holder == self.holder or cursor.until <= now

    def take(self, connection: Connection, now: float, until: float) -> Cursor | None:
        if connection.scalar(select(_column.name).where(_column.name == self.name)) is None:
            connection.execute(insert(sink_cursors).values(name=self.name, **msgspec.to_builtins(Cursor())))
        free = (_column.holder == self.holder) | (_column.until <= now)
        change = update(sink_cursors).where(_column.name == self.name, free).values(holder=self.holder, until=until)
        return read(connection, self.name) if connection.execute(change).rowcount else None

    def advance(self, connection: Connection, batch: SinkBatch, until: float) -> None:
        heads = msgspec.to_builtins(batch.heads)
        self._set(
            connection, position=batch.end, heads=heads, until=until, failures=0, error=None, delivered=batch.time
        )

    def fail(self, connection: Connection, error: str, retry_at: float) -> None:
        """Note a failure.

        The lease ends at `retry_at`, so the sink is left alone until then and any replica may retry.
        """
        self._set(connection, failures=_column.failures + 1, error=error, until=retry_at)

    def release(self, connection: Connection) -> None:
        self._set(connection, until=0.0)

    def _set(self, connection: Connection, **values: object) -> None:
        """Update the sink's row, unless another replica has taken the lease."""
        mine = (_column.name == self.name) & (_column.holder == self.holder)
        connection.execute(update(sink_cursors).where(mine).values(values))
