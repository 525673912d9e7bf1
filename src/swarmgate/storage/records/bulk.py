"""Many rows in one statement, in SQL that SQLite and PostgreSQL share.

This is the one path that every call takes, so it goes past SQLAlchemy, whose work per statement is more than the
database's. `executemany` would do too, but it gives up the interpreter lock for every row.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

from sqlalchemy import Column, Connection, Table

Statement = tuple[str, Sequence[object]]  # its parameters are written `?`
ROWS = 64  # per statement, which bounds its parameters and its size once prepared


def inserts(table: Table, rows: Sequence[tuple[object, ...]]) -> Iterator[Statement]:
    """Each row holds all the table's columns, in order."""
    for start in range(0, len(rows), ROWS):
        part = rows[start : start + ROWS]
        yield _insert(table, len(part)), tuple(chain.from_iterable(part))


def deletes(column: Column[str], values: Sequence[str]) -> Iterator[Statement]:
    for start in range(0, len(values), ROWS):
        part = values[start : start + ROWS]
        yield f'DELETE FROM {column.table.name} WHERE "{column.name}" IN {_row(len(part))}', part


def execute(connection: Connection, statements: Sequence[Statement]) -> None:
    """On PostgreSQL, in one round trip."""
    if statements:
        sql = ";".join(sql for sql, _ in statements).replace("?", "%s")
        connection.exec_driver_sql(sql, tuple(chain.from_iterable(parameters for _, parameters in statements)))


@cache
def _insert(table: Table, rows: int) -> str:
    names = ",".join(f'"{column.name}"' for column in table.columns)
    return f"INSERT INTO {table.name} ({names}) VALUES {','.join([_row(len(table.columns))] * rows)}"


def _row(width: int) -> str:
    return f"({','.join('?' * width)})"
