"""The processes that have joined a fleet and not left it in good order, each as a row of `settings`.

A process spools just when it cannot reach Redis, so nobody else can know what its data folder holds. The sealer
therefore records a gap for every process on this list that falls silent.
"""

from sqlalchemy import Connection

from swarmgate.storage.records import bulk, named_values

_PREFIX = "audit_source:"
_HEARD, _SILENT = "heard", "silent"


def add(connection: Connection, source: str) -> None:
    named_values.put(connection, _PREFIX + source, _HEARD)


def remove(connection: Connection, source: str) -> None:
    named_values.remove(connection, _PREFIX + source)


def read(connection: Connection) -> tuple[set[str], set[str]]:
    """Return the sources that were last known to be alive, and those whose silence has been recorded."""
    states = named_values.under(connection, _PREFIX)
    silent = {source for source, state in states.items() if state == _SILENT}
    return states.keys() - silent, silent


def mark(source: str, is_silent: bool) -> bulk.Statement:
    return "UPDATE settings SET value = ? WHERE name = ?", (_SILENT if is_silent else _HEARD, _PREFIX + source)
