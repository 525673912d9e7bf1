"""The connection to the records, used from threads so that a slow disk never stalls the event loop."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect
from sqlalchemy.exc import SQLAlchemyError

from swarmgate.errors import SwarmgateError
from swarmgate.stores.records.tables import REVISION

T = TypeVar("T")
FILE_NAME = "records.db"


class RecordsError(SwarmgateError):
    pass


class Records:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._writer = ThreadPoolExecutor(1, "records")

    @classmethod
    def in_folder(cls, folder: Path) -> "Records":
        engine = create_engine(URL.create("sqlite", database=str(folder / FILE_NAME)), hide_parameters=True)
        event.listen(engine, "connect", _configure_sqlite)
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        return cls(engine)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Blocks. All that is read inside one transaction is from the same moment."""
        try:
            with self._engine.begin() as connection:
                yield connection
        except SQLAlchemyError as error:
            raise RecordsError(f"The records database failed: {getattr(error, 'orig', None) or error}") from error

    def _run(self, work: Callable[[Connection], T]) -> T:
        with self.transaction() as connection:
            return work(connection)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Run one transaction, which is durable on return. Writes run one at a time, in order."""
        return await asyncio.get_running_loop().run_in_executor(self._writer, self._run, work)

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.to_thread(self._run, work)

    def migrate(self) -> None:
        with self.transaction() as connection:
            found = None
            if inspect(connection).has_table("alembic_version"):
                found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
            if found is not None and found > REVISION:
                raise RecordsError(
                    f"The records were written by a newer Swarmgate (schema {found}; this one knows {REVISION}). "
                    "Upgrade Swarmgate to open them."
                )
            if found != REVISION:
                _upgrade(connection)

    def close(self) -> None:
        self._writer.shutdown()
        self._engine.dispose()


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # the driver would leave reads and schema changes outside the transaction
    for pragma in ("busy_timeout=5000", "journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "secure_delete=FAST"):
        connection.execute(f"PRAGMA {pragma}")


def _upgrade(connection: Connection) -> None:
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "swarmgate.stores.records:migrations")
    command.upgrade(config, REVISION)
