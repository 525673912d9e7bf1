"""Keeps the store's epoch in the records, so that a replica which starts after Redis has lost its data can tell."""

from sqlalchemy import Connection, delete, insert, select

from swarmgate.storage.records.tables import settings

_NAME = "shared_state_epoch"


def stored_epoch(connection: Connection) -> int:
    return int(connection.scalar(select(settings.c.value).where(settings.c.name == _NAME)) or 0)


def store_epoch(connection: Connection, epoch: int) -> None:
    if epoch > stored_epoch(connection):
        connection.execute(delete(settings).where(settings.c.name == _NAME))
        connection.execute(insert(settings).values(name=_NAME, value=str(epoch)))
