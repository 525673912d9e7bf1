"""Each sink's row in the database: its position, its lease and its last failure. Each function is one transaction."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import msgspec
from sqlalchemy import Connection, delete, func, insert, select, update

from swarmgate.audit.lines import ChainHead
from swarmgate.config.models import Config
from swarmgate.storage.records.tables import audit_records, sink_cursors

_column = sink_cursors.c
_RESTORE = "restore"  # A restore stops a sink for good by putting this in the place of its lease's holder.
STOPPED = (
    "it was stopped by a restore, since it may hold records that the backup lacks, whose numbers are now used again; "
    "give it a new name under audit.sinks, and a new file or index, to send it the restored history from the start"
)


class Cursor(msgspec.Struct, frozen=True):
    position: int = 0
    heads: dict[str, ChainHead] = {}
    holder: str = ""
    until: float = 0.0  # The holder's lease ends at this time.
    failures: int = 0  # This counts consecutive failures.
    error: str | None = None
    delivered: float | None = None

    @property
    def is_stopped(self) -> bool:
        return self.holder == _RESTORE


class Batch(Protocol):
    """What a worker delivers in one step. The cursor then moves to `end`, where the chains have these `heads`."""

    @property
    def end(self) -> int: ...
    @property
    def heads(self) -> dict[str, ChainHead]: ...
    @property
    def time(self) -> float: ...
    @property
    def is_full(self) -> bool: ...


def holder_for(config: Config) -> str:
    """Only one process owns a data folder, so its successor need not wait for the old lease to expire."""
    return os.urandom(8).hex() if config.database else "embedded"


def exists(connection: Connection, name: str) -> bool:
    return connection.scalar(select(_column.name).where(_column.name == name)) is not None


def names(connection: Connection, prefix: str) -> list[str]:
    return list(connection.scalars(select(_column.name).where(_column.name.startswith(prefix))))


def _create(connection: Connection, name: str, position: int) -> None:
    if not exists(connection, name):
        connection.execute(insert(sink_cursors).values(name=name, **msgspec.to_builtins(Cursor(position))))


def start_at_end(connection: Connection, name: str) -> None:
    """Make a cursor that skips the records so far, unless there is one already."""
    _create(connection, name, last_record(connection))


def stop_restored(connection: Connection, configured: Iterable[str]) -> None:
    """Stop every sink that records being restored know of, and those configured, which may be newer than the backup."""
    for name in configured:
        _create(connection, name, 0)
    is_sink = ~_column.name.contains(":")  # The services under `notify` have cursors too, but keep no history.
    connection.execute(update(sink_cursors).where(is_sink).values(holder=_RESTORE, failures=0, error=None))


def remove(connection: Connection, name: str) -> None:
    connection.execute(delete(sink_cursors).where(_column.name == name))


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
        _create(connection, self.name, 0)
        free = (_column.holder == self.holder) | (_column.until <= now)
        change = update(sink_cursors).where(_column.name == self.name, free).values(holder=self.holder, until=until)
        return read(connection, self.name) if connection.execute(change).rowcount else None

    def advance(self, connection: Connection, batch: Batch, until: float) -> None:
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
