"""Statements that write many rows at once, in SQL that both SQLite and PostgreSQL accept.

Every call's audit record is written this way, so it bypasses SQLAlchemy, which costs more per statement than the
database does. `executemany` would also work, but it releases the interpreter lock for every row.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

from sqlalchemy import Column, Connection, Table

Statement = tuple[str, Sequence[object]]  # The SQL has a `?` for each parameter.
ROWS = 64  # This many rows per statement bounds its parameters and its prepared size.


def inserts(table: Table, rows: Sequence[tuple[object, ...]]) -> Iterator[Statement]:
    """Yield the statements that insert rows. Each row holds all of the table's columns, in order."""
    for start in range(0, len(rows), ROWS):
        part = rows[start : start + ROWS]
        yield _insert(table, len(part)), tuple(chain.from_iterable(part))


def deletes(column: Column[str], values: Sequence[str]) -> Iterator[Statement]:
    for start in range(0, len(values), ROWS):
        part = values[start : start + ROWS]
        yield f'DELETE FROM {column.table.name} WHERE "{column.name}" IN {_row(len(part))}', part


def execute(connection: Connection, statements: Sequence[Statement]) -> None:
    """Run statements in the caller's transaction. On PostgreSQL they share one round trip."""
    if connection.dialect.name == "sqlite":
        for sql, parameters in statements:
            connection.exec_driver_sql(sql, tuple(parameters))
    elif statements:
        sql = ";".join(sql for sql, _ in statements).replace("?", "%s")
        connection.exec_driver_sql(sql, tuple(chain.from_iterable(parameters for _, parameters in statements)))


@cache
def _insert(table: Table, rows: int) -> str:
    names = ",".join(f'"{column.name}"' for column in table.columns)
    return f"INSERT INTO {table.name} ({names}) VALUES {','.join([_row(len(table.columns))] * rows)}"


def _row(width: int) -> str:
    return f"({','.join('?' * width)})"
