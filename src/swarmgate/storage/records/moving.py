"""Copies a single gateway's records into a fleet's database."""

from pathlib import Path

from sqlalchemy import Connection, Table, delete, func, insert, inspect, select

from swarmgate.storage.records import sqlite
from swarmgate.storage.records.database import Records, RecordsError, upgrader
from swarmgate.storage.records.tables import metadata

_ROWS = 64  # Few rows are copied at a time, since a body or a bundle can be megabytes.


def copy(source: Records, target: Records) -> dict[str, int]:
    """Copy all tables or none, blocking the thread, and return the number of rows in each."""
    upgrade = upgrader()
    with source.transaction() as old, target.transaction(writes=True, long=True) as new:
        require_empty(new, target.name)
        upgrade(new)
        for table in reversed(metadata.sorted_tables):
            new.execute(delete(table))  # A migration may have given the table its first row.
        return {table.name: _copy(table, old, new) for table in metadata.sorted_tables}


def require_empty(connection: Connection, name: str) -> None:
    if inspect(connection).get_table_names():
        raise RecordsError(
            f"The database {name} is not empty, so nothing was moved. "
            "Create a new database, and move the records before a replica or another command uses it."
        )


def retire(folder: Path) -> Path:
    """Rename the SQLite database, so that no gateway continues its chains or accepts its tokens."""
    old, new = folder / sqlite.FILE_NAME, folder / "records.moved.db"
    for log in folder.glob(f"{old.name}-*"):  # These files exist only while some command is still reading.
        log.rename(f"{new}{log.name.removeprefix(old.name)}")
    return old.rename(new)


def copy_rows(table: Table, old: Connection, new: Connection) -> int:
    count = 0
    for rows in old.execute(select(table), execution_options={"yield_per": _ROWS}).mappings().partitions():
        new.execute(insert(table), [dict(row) for row in rows])
        count += len(rows)
    return count


def _copy(table: Table, old: Connection, new: Connection) -> int:
    count = copy_rows(table, old, new)
    if (serial := table.autoincrement_column) is not None:
        new.execute(select(func.setval(func.pg_get_serial_sequence(table.name, serial.name), func.max(serial))))
    return count
