"""The connection to the records, used from threads so that a slow disk never stalls the event loop."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, Engine, PoolProxiedConnection, inspect
from sqlalchemy.exc import SQLAlchemyError

from swarmgate.errors import SwarmgateError
from swarmgate.stores.records import sqlite
from swarmgate.stores.records.bulk import Statement
from swarmgate.stores.records.tables import REVISION
from swarmgate.stores.records.writer import Writer

T = TypeVar("T")


class RecordsError(SwarmgateError):
    pass


class Records:
    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self._writing = engine.execution_options(**{sqlite.WRITES: True})
        self._name = name
        self._writer = Writer()
        self._kept: PoolProxiedConnection | None = None  # for `apply`, and used by the writer alone

    @classmethod
    def in_folder(cls, folder: Path) -> "Records":
        file = folder / sqlite.FILE_NAME
        try:
            sqlite.make_private(file)
        except OSError as error:
            raise RecordsError(f"Cannot use the records database {file}: {error.strerror}.") from None
        return cls(sqlite.engine_for(file, writable=True), str(file))

    @contextmanager
    def transaction(self, writes: bool = False) -> Iterator[Connection]:
        """Blocks. All that is read inside one transaction is from the same moment."""
        try:
            with (self._writing if writes else self._engine).begin() as connection:
                yield connection
        except SQLAlchemyError as error:
            raise self._failed(getattr(error, "orig", None) or error) from error

    def _failed(self, cause: BaseException) -> RecordsError:
        if sqlite.is_damage(cause):
            return RecordsError(
                f"The records database {self._name} is damaged ({cause}). Restore the data folder from a backup, "
                "or move it aside to start without its tokens, secrets and audit records."
            )
        return RecordsError(f"The records database {self._name} failed: {cause}")

    def _run(self, work: Callable[[Connection], T], writes: bool) -> T:
        with self.transaction(writes) as connection:
            return work(connection)

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.to_thread(self._run, work, writes=False)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Run one transaction, which is durable on return. Writes run one at a time, in order."""
        return await self._writer.submit(partial(self._run, work, writes=True))

    def apply(self, statements: Sequence[Statement]) -> asyncio.Future[None]:
        """A `write` of statements from `bulk`."""
        return self._writer.submit(partial(self._apply, statements))

    def _apply(self, statements: Sequence[Statement]) -> None:
        try:
            self._kept = self._kept or self._engine.raw_connection()
            cursor = self._kept.cursor()
            cursor.execute(sqlite.BEGIN_WRITE)
            for sql, parameters in statements:
                cursor.execute(sql, parameters)
            cursor.execute("COMMIT")
        except Exception as error:
            self._let_go()
            raise self._failed(error) from error

    def _let_go(self) -> None:
        kept, self._kept = self._kept, None
        if kept:
            kept.close()  # the pool rolls it back, or else discards it

    def migrate(self) -> None:
        with self.transaction() as connection:
            current = _revision(connection) == REVISION
        if not current:
            with self.transaction(writes=True) as connection:
                _upgrade(connection)

    def close(self) -> None:
        self._writer.close()
        self._let_go()
        self._engine.dispose()


@contextmanager
def snapshot(folder: Path) -> Iterator[Connection]:
    """The records at one moment, read-only. It neither takes the folder nor holds up a gateway that has it."""
    file = folder / sqlite.FILE_NAME
    missing = RecordsError(f"There are no records in {folder}. They begin when a gateway first runs on that data_dir.")
    try:
        file.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise missing from None
    except OSError as error:
        raise RecordsError(f"Cannot read the records database {file}: {error.strerror}.") from None
    records = Records(sqlite.engine_for(file, writable=False), str(file))
    with closing(records), records.transaction() as connection:
        if (found := _revision(connection)) is None:
            raise missing
        if found != REVISION:
            raise RecordsError(f"The records have an older schema ({found}). Run `swarmgate serve` to migrate them.")
        yield connection


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if found is not None and found > REVISION:
        raise RecordsError(
            f"The records were written by a newer Swarmgate (schema {found}; this one knows {REVISION}). "
            "Upgrade Swarmgate to open them."
        )
    return found


def _upgrade(connection: Connection) -> None:
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "swarmgate.stores.records:migrations")
    command.upgrade(config, REVISION)
