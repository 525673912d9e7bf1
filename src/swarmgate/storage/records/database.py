"""The connection to the records, used from threads so that a slow disk never stalls the event loop."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from sqlalchemy import Connection, Engine, PoolProxiedConnection, inspect
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from swarmgate.config.fleet import require_drivers, shown
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.storage.records import sqlite
from swarmgate.storage.records.bulk import Statement
from swarmgate.storage.records.options import LONG, WRITES
from swarmgate.storage.records.tables import REVISION
from swarmgate.storage.records.writer import Writer

T = TypeVar("T")
_READERS = 4


class RecordsError(SwarmgateError):
    pass


class Records:
    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self.name = name
        self._writer = Writer()
        self._readers = ThreadPoolExecutor(_READERS, "records")  # their own, as a frozen database keeps them all
        self._kept: PoolProxiedConnection | None = None  # for `apply`, and used by the writer alone
        self._outage: RecordsError | None = None  # the latest

    @classmethod
    def in_folder(cls, folder: Path, file_name: str = sqlite.FILE_NAME) -> "Records":
        file = folder / file_name
        try:
            sqlite.make_private(file)
        except OSError as error:
            raise RecordsError(f"Cannot use the records database {file}: {error.strerror}.") from None
        return cls(sqlite.engine_for(file, writable=True), str(file))

    @classmethod
    def of(cls, config: Config) -> "Records":
        """A fleet's PostgreSQL, or else the data folder's SQLite."""
        if config.database is None:
            return cls.in_folder(config.path(config.data_dir))
        require_drivers()
        from swarmgate.storage.records import postgres

        engine = postgres.engine_for(config.database.get_secret_value(), config.limits.database_timeout)
        return cls(engine, shown(config.database))

    @contextmanager
    def transaction(self, writes: bool = False, long: bool = False) -> Iterator[Connection]:
        """Blocks. All that is read inside one transaction is from the same moment."""
        try:
            with (
                self._engine.connect() as connection,
                connection.execution_options(**{WRITES: writes, LONG: long}).begin(),
            ):
                yield connection
        except SQLAlchemyError as error:
            failure = self._failed(getattr(error, "orig", None) or error)
            if isinstance(error, OperationalError) and self._engine.name == "postgresql":
                self._outage = failure
            raise failure from error

    def _failed(self, cause: BaseException) -> RecordsError:
        if sqlite.is_damage(cause):
            return RecordsError(
                f"The records database {self.name} is damaged ({cause}). Restore the data folder from a backup, "
                "or move it aside to start without its tokens, secrets and audit records."
            )
        reason = str(cause).partition("\n")[0]  # further lines may quote a row
        return RecordsError(f"The records database {self.name} failed: {reason}")

    def _run(self, work: Callable[[Connection], T], writes: bool, known_outage: RecordsError | None) -> T:
        if self._outage is not known_outage:  # it stood in line behind that, and the waits must not add up
            raise RecordsError(str(self._outage))
        with self.transaction(writes) as connection:
            return work(connection)

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._readers, self._run, work, False, self._outage)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Run one transaction, which is durable on return. Writes run one at a time, across a fleet too."""
        return await self._writer.submit(partial(self._run, work, True, self._outage))

    def apply(self, statements: Sequence[Statement]) -> asyncio.Future[None]:
        """A `write` of statements from `bulk`, on SQLite."""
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

    async def rewrite(self) -> None:
        """Leave nothing that was deleted in SQLite's file or its log. Writes wait meanwhile."""
        await self._writer.submit(self._rewrite)

    def _rewrite(self) -> None:
        try:
            with closing(self._engine.raw_connection()) as connection:
                cursor = connection.cursor()
                cursor.execute("VACUUM")
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                is_read = cursor.fetchall()[0][0]
        except Exception as error:
            raise self._failed(error) from error
        if is_read:
            raise RecordsError("Another command, such as an export or a backup, is still reading it")

    def _let_go(self) -> None:
        kept, self._kept = self._kept, None
        if kept:
            kept.close()  # the pool rolls it back, or else discards it

    def revision(self) -> str | None:
        """Blocks. None for a database that has never been used."""
        with self.transaction() as connection:
            return _revision(connection)

    def migrate(self) -> None:
        """Of replicas that start together one migrates, and the others then find nothing left to do."""
        if self.revision() != REVISION:
            upgrade = upgrader()
            with self.transaction(writes=True, long=True) as connection:
                upgrade(connection)

    def close(self) -> None:
        self._writer.close()
        self._readers.shutdown(cancel_futures=True)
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
    with _snapshot(Records(sqlite.engine_for(file, writable=False), str(file)), missing) as connection:
        yield connection


def snapshot_of(config: Config) -> AbstractContextManager[Connection]:
    """A `snapshot` of a fleet's records or of the data folder's, whichever the configuration uses."""
    if config.database is None:
        return snapshot(config.path(config.data_dir))
    missing = f"There are no records in {shown(config.database)}. They begin when a replica first runs on it."
    return _snapshot(Records.of(config), RecordsError(missing))


@contextmanager
def _snapshot(records: Records, missing: RecordsError) -> Iterator[Connection]:
    with closing(records), records.transaction(long=True) as connection:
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


def upgrader() -> Callable[[Connection], None]:
    """Alembic is slow to import and seldom needed, so that happens here, before the write lock is taken."""
    from alembic import command, config

    def upgrade(connection: Connection) -> None:
        if _revision(connection) != REVISION:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "swarmgate.storage.records:migrations")
            command.upgrade(settings, REVISION)

    return upgrade
