"""The processes that have joined a fleet and not left it in good order, each as a row of `settings`.

A process spools just when it cannot reach Redis, so nobody else can know what its data folder holds. The sealer
therefore records a gap for every process on this list that falls silent.
"""

from sqlalchemy import Connection, delete, insert, select

from swarmgate.storage.records import bulk
from swarmgate.storage.records.tables import settings

_PREFIX = "audit_source:"
_HEARD, _SILENT = "heard", "silent"


def add(connection: Connection, source: str) -> None:
    connection.execute(insert(settings).values(name=_PREFIX + source, value=_HEARD))


def remove(connection: Connection, source: str) -> None:
    connection.execute(delete(settings).where(settings.c.name == _PREFIX + source))


def read(connection: Connection) -> tuple[set[str], set[str]]:
    """Return the sources that were last known to be alive, and those whose silence has been recorded."""
    rows = connection.execute(select(settings).where(settings.c.name.startswith(_PREFIX))).all()
    heard, silent = (
        {name.removeprefix(_PREFIX) for name, value in rows if value == each} for each in (_HEARD, _SILENT)
    )
    return heard, silent


def mark(source: str, is_silent: bool) -> bulk.Statement:
    return "UPDATE settings SET value = ? WHERE name = ?", (_SILENT if is_silent else _HEARD, _PREFIX + source)
