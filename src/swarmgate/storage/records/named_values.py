"""Single values that the gateway stores under a name, for state that is too small to need a table of its own.

They are the rows of the table `settings`, and have nothing to do with the configuration. Each function runs in its
caller's transaction.
"""

from sqlalchemy import Connection, delete, insert, select

from swarmgate.storage.records.tables import settings


def get(connection: Connection, name: str) -> str | None:
    value = connection.scalar(select(settings.c.value).where(settings.c.name == name))
    return None if value is None else str(value)  # SQLite lets an edit put any type in any column.


def under(connection: Connection, prefix: str) -> dict[str, str]:
    """Return the values whose names begin with `prefix`, by the rest of their names."""
    rows = connection.execute(select(settings).where(settings.c.name.startswith(prefix, autoescape=True)))
    return {name.removeprefix(prefix): value for name, value in rows}


def put(connection: Connection, name: str, value: str) -> None:
    remove(connection, name)
    connection.execute(insert(settings).values(name=name, value=value))


def remove(connection: Connection, name: str) -> None:
    connection.execute(delete(settings).where(settings.c.name == name))


def number(connection: Connection, name: str) -> int:
    """Return a value that `raise_to` has stored, or 0."""
    return int(get(connection, name) or 0)


def raise_to(connection: Connection, name: str, least: int) -> None:
    """Store a number that only grows, whichever replica writes last."""
    if least > number(connection, name):
        put(connection, name, str(least))
