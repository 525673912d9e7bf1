"""The connection to the database. All work runs on threads, so that a slow disk never stalls the event loop."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, PoolProxiedConnection, inspect
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from swarmgate.config.fleet import require_drivers, shown
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.storage.records import sqlite
from swarmgate.storage.records.bulk import Statement
from swarmgate.storage.records.options import LONG, WRITES
from swarmgate.storage.records.tables import REVISION

T = TypeVar("T")
_READERS = 4


class RecordsError(SwarmgateError):
    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message  # This is the cause alone, for the messages about files other than the records.


class OlderSchema(RecordsError):
    """A reader found records that the next gateway or admin operation will migrate."""


class NewerSchema(RecordsError):
    """A later release has migrated the records."""


class Records:
    def __init__(self, engine: Engine, name: str) -> None:
        self._engine = engine
        self.name = name
        self._writer = _WriterThread()
        # Readers have their own pool, since a frozen database would occupy every thread of a shared one.
        self._readers = ThreadPoolExecutor(_READERS, "records")
        self._raw_connection: PoolProxiedConnection | None = None  # Only the writer thread uses this, for `apply`.
        self._last_outage: RecordsError | None = None
        # `write` and `read` call these first in their transaction, and are refused by what they raise.
        self.before_write: Callable[[Connection], None] | None = None
        self.before_read: Callable[[Connection], None] | None = None

    @classmethod
    def in_folder(cls, folder: Path, file_name: str = sqlite.FILE_NAME) -> "Records":
        file = folder / file_name
        try:
            sqlite.make_private(file)
        except OSError as error:
            reason = str(error.strerror)
            raise RecordsError(f"Cannot use the records database {file}: {reason}.", reason) from None
        return cls(sqlite.engine_for(file, writable=True), str(file))

    @classmethod
    def of(cls, config: Config) -> "Records":
        """Open the configured database: a fleet's PostgreSQL, or else SQLite in the data folder."""
        if config.database is None:
            return cls.in_folder(config.path(config.data_dir))
        require_drivers()
        from swarmgate.storage.records import postgres

        engine = postgres.engine_for(config.database.get_secret_value(), config.limits.database_timeout)
        return cls(engine, shown(config.database))

    @contextmanager
    def transaction(self, writes: bool = False, long: bool = False) -> Iterator[Connection]:
        """Open a transaction, blocking the thread. All reads inside it see the same moment."""
        try:
            with (
                self._engine.connect() as connection,
                connection.execution_options(**{WRITES: writes, LONG: long}).begin(),
            ):
                yield connection
        except SQLAlchemyError as error:
            failure = self._error_for(getattr(error, "orig", None) or error)
            if isinstance(error, OperationalError) and self._engine.name == "postgresql":
                self._last_outage = failure
            raise failure from error

    def _error_for(self, cause: BaseException) -> RecordsError:
        reason = str(cause).partition("\n")[0]  # Further lines may quote a row.
        if sqlite.is_damage(cause):
            return RecordsError(
                f"The records database {self.name} is damaged ({cause}). Restore the data folder from a backup, "
                "or move it aside to start without its tokens, secrets and audit records.",
                reason,
            )
        return RecordsError(f"The records database {self.name} failed: {reason}", reason)

    def _run(self, work: Callable[[Connection], T], writes: bool, known_outage: RecordsError | None) -> T:
        # This work was queued behind an outage, so it fails at once. Otherwise the timeouts would add up.
        if self._last_outage is not known_outage:
            raise RecordsError(str(self._last_outage))
        with self.transaction(writes) as connection:
            if check := self.before_write if writes else self.before_read:
                check(connection)
            return work(connection)

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            self._readers, self._run, work, False, self._last_outage
        )

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Run one transaction, which is durable on return. Writes run one at a time, across a fleet too."""
        return await self._writer.submit(partial(self._run, work, True, self._last_outage))

    def apply(self, statements: Sequence[Statement]) -> asyncio.Future[None]:
        """Run statements from `bulk` as one write transaction. This works only on SQLite."""
        return self._writer.submit(partial(self._apply, statements))

    def _apply(self, statements: Sequence[Statement]) -> None:
        try:
            self._raw_connection = self._raw_connection or self._engine.raw_connection()
            cursor = self._raw_connection.cursor()
            cursor.execute(sqlite.BEGIN_WRITE)
            for sql, parameters in statements:
                cursor.execute(sql, parameters)
            cursor.execute("COMMIT")
        except Exception as error:
            self._close_raw_connection()
            raise self._error_for(error) from error

    async def rewrite(self) -> None:
        """Rewrite SQLite's file and log so that no deleted data is left in them. Other writes wait meanwhile."""
        await self._writer.submit(self.rewrite_now)

    def rewrite_now(self) -> None:
        """Do the work of `rewrite`, blocking the thread."""
        try:
            with closing(self._engine.raw_connection()) as connection:
                cursor = connection.cursor()
                cursor.execute("VACUUM")
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                has_readers = cursor.fetchall()[0][0]
        except Exception as error:
            raise self._error_for(error) from error
        if has_readers:
            raise RecordsError("Another command, such as an export or a backup, is still reading it")

    def _close_raw_connection(self) -> None:
        connection, self._raw_connection = self._raw_connection, None
        if connection:
            connection.close()  # The pool rolls the connection back, or else discards it.

    def revision(self) -> str | None:
        """Return the schema's revision, or None for a database that has never been used. This blocks the thread."""
        with self.transaction() as connection:
            return _revision(connection)

    def migrate(self, check: Callable[[Connection], None] = lambda connection: None) -> None:
        """Bring the schema up to date. If replicas start together, one migrates and the others find nothing to do.

        The one that migrates first calls `check` under the write lock, and is refused by what that raises.
        """
        if self.revision() != REVISION:
            upgrade = upgrader()
            with self.transaction(writes=True, long=True) as connection:
                if _revision(connection) != REVISION:
                    check(connection)
                    upgrade(connection)

    def close(self) -> None:
        self._writer.close()
        self._readers.shutdown(cancel_futures=True)
        self._close_raw_connection()
        self._engine.dispose()


@contextmanager
def snapshot(folder: Path, oldest: str = REVISION) -> Iterator[Connection]:
    """Open the records read-only at one moment, without locking the folder or holding up a gateway that owns it."""
    file = folder / sqlite.FILE_NAME
    missing = RecordsError(f"There are no records in {folder}. They begin when a gateway first runs on that data_dir.")
    try:
        file.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise missing from None
    except OSError as error:
        raise RecordsError(f"Cannot read the records database {file}: {error.strerror}.") from None
    with _snapshot(Records(sqlite.engine_for(file, writable=False), str(file)), missing, oldest) as connection:
        yield connection


def snapshot_of(config: Config, oldest: str = REVISION) -> AbstractContextManager[Connection]:
    """Open a `snapshot` of whichever database the configuration uses.

    A snapshot never migrates, so `oldest` names the oldest schema that the caller can read.
    """
    if config.database is None:
        return snapshot(config.path(config.data_dir), oldest)
    missing = f"There are no records in {shown(config.database)}. They begin when a replica first runs on it."
    return _snapshot(Records.of(config), RecordsError(missing), oldest)


@contextmanager
def _snapshot(records: Records, missing: RecordsError, oldest: str) -> Iterator[Connection]:
    with closing(records), records.transaction(long=True) as connection:
        if (found := _revision(connection)) is None:
            raise missing
        if found < oldest:
            raise OlderSchema(f"The records have an older schema ({found}). Run `swarmgate serve` to migrate them.")
        yield connection


def _revision(connection: Connection) -> str | None:
    return known_revision(connection) if inspect(connection).has_table("alembic_version") else None


def known_revision(connection: Connection) -> str | None:
    """Return the revision of records that have been migrated before. Raises `NewerSchema`."""
    found: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if found is not None and found > REVISION:
        raise NewerSchema(
            f"The records were written by a newer Swarmgate (schema {found}; this one knows {REVISION}). "
            "Upgrade Swarmgate to open them."
        )
    return found


def upgrader() -> Callable[[Connection], None]:
    """Return the function that migrates a database.

    Alembic is slow to import and seldom needed, so it is imported here, before the caller takes the write lock.
    """
    from alembic import command, config

    def upgrade(connection: Connection) -> None:
        if _revision(connection) != REVISION:
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "swarmgate.storage.records:migrations")
            command.upgrade(settings, REVISION)

    return upgrade


class _WriterThread:
    """The one thread that writes. It does an executor's job at a fraction of the cost, which every commit pays."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = SimpleQueue()
        self._thread: Thread | None = None

    def submit(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Queue a job. Jobs run one at a time and in order, and cancelling the future does not withdraw one."""
        if self._thread is None:
            self._thread = Thread(target=self._run, name="records", daemon=True)
            self._thread.start()
        done = asyncio.get_running_loop().create_future()
        self._jobs.put((work, done))
        return done

    def _run(self) -> None:
        while job := self._jobs.get():
            work, done = job
            result = error = None
            try:
                result = work()
            except Exception as failure:
                error = failure
            with suppress(RuntimeError):  # The event loop has closed.
                done.get_loop().call_soon_threadsafe(_settle, done, result, error)

    def close(self) -> None:
        """Block until the jobs already submitted have run."""
        if self._thread:
            self._jobs.put(None)
            self._thread.join()
            self._thread = None


def _settle(done: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if done.cancelled():
        return
    if error is None:
        done.set_result(result)
    else:
        done.set_exception(error)
