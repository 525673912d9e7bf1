"""Backup and restore. A backup is one SQLite file with every table at one moment, from either kind of database.

The data folder's record of the connected clients travels in an extra table, encrypted as it is on disk.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, delete, func, inspect, select

from swarmgate.auth.master_key import VARIABLE, MasterKey, WrongKey
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.storage.folder import CLIENTS_FILE, sync_to_disk
from swarmgate.storage.records import Records, moving, snapshot_of, sqlite
from swarmgate.storage.records.tables import audit_records, metadata

_HEADER = b"SQLite format 3\0"


def back_up(config: Config, target: Path) -> None:
    """Write a backup, blocking the thread. It holds up no gateway, and the file appears only when it is complete."""
    if os.path.lexists(target):
        raise SwarmgateError(f"{target} exists, and a backup overwrites nothing. Choose another name.")
    try:
        with _draft(target.parent) as draft:
            if config.database:
                _from_postgres(config, draft)
            else:
                _from_sqlite(config.path(config.data_dir) / sqlite.FILE_NAME, draft)
            _pack_clients(config.path(config.data_dir) / CLIENTS_FILE, draft)
            _publish(draft, target)
    except (OSError, sqlite3.Error) as error:
        raise SwarmgateError(f"Cannot back up to {target}: {getattr(error, 'strerror', None) or error}.") from None


def restore(config: Config, source: Path, master: MasterKey, secure: Callable[[Connection], None]) -> int:
    """Restore all of a backup or nothing, blocking the thread, and return the number of audit records.

    `secure` is applied to the records before they are put in place, so no crash leaves them open to calls. The caller
    must own the data folder.
    """
    folder = config.path(config.data_dir)
    if not config.database and (present := sorted(folder.glob(f"{sqlite.FILE_NAME}*"))):
        raise SwarmgateError(
            f"{present[0]} exists, and a restore overwrites nothing. Move {folder} aside, or set another data_dir."
        )
    try:
        with _draft(folder) as draft:
            _copy_file(source, draft)
            with closing(Records(sqlite.engine_for(draft, writable=True), str(source))) as records:
                count = _check_and_migrate(records, master)
                with records.transaction(writes=True) as connection:
                    secure(connection)
                    has_clients = _unpack_clients(connection, clients := draft.with_name(CLIENTS_FILE))
                if config.database:
                    with closing(Records.of(config)) as database:
                        moving.copy(records, database)
            if not config.database:
                _publish(draft, folder / sqlite.FILE_NAME)
            if has_clients and not (folder / CLIENTS_FILE).exists():  # One that has survived is at least as new.
                _publish(clients, folder / CLIENTS_FILE)
    except OSError as error:
        raise SwarmgateError(f"Cannot restore {source}: {error.strerror}.") from None
    return count


@contextmanager
def _draft(folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as drafts:
        sqlite.make_private(draft := Path(drafts, sqlite.FILE_NAME))
        yield draft


def _publish(draft: Path, target: Path) -> None:
    """Give a finished draft its name. A link, unlike a rename, fails if the target has appeared meanwhile."""
    sync_to_disk(draft)
    os.link(draft, target)
    sync_to_disk(target.parent)


def _from_sqlite(file: Path, draft: Path) -> None:
    """Copy a database of any schema, so that a backup can precede an upgrade.

    Free pages and their old data are not copied.
    """
    if not file.is_file():
        raise SwarmgateError(f"There are no records in {file.parent} to back up.")
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        connection.execute("VACUUM INTO ?", (str(draft),))


def _from_postgres(config: Config, draft: Path) -> None:
    with closing(Records.in_folder(draft.parent)) as records:
        records.migrate()
        with snapshot_of(config) as old, records.transaction(writes=True) as new:
            for table in metadata.sorted_tables:
                new.execute(delete(table))  # A migration may have given the table its first row.
                moving.copy_rows(table, old, new)


def _pack_clients(file: Path, draft: Path) -> None:
    if file.exists():
        with closing(sqlite3.connect(draft)) as connection, connection:
            connection.execute("CREATE TABLE clients_file (content BLOB NOT NULL)")
            connection.execute("INSERT INTO clients_file VALUES (?)", (file.read_bytes(),))


def _unpack_clients(connection: Connection, file: Path) -> bool:
    """Move the record of the clients out of a backup's copy into `file`, and say whether there was one."""
    if not inspect(connection).has_table("clients_file"):
        return False
    file.touch(0o600)
    file.write_bytes(connection.exec_driver_sql("SELECT content FROM clients_file").scalar_one())
    connection.exec_driver_sql("DROP TABLE clients_file")
    return True


def _copy_file(source: Path, draft: Path) -> None:
    with source.open("rb") as file, draft.open("wb") as copy:
        if file.read(len(_HEADER)) != _HEADER:
            raise SwarmgateError(f"{source} is not a backup. If it was compressed or encrypted, undo that first.")
        if (log := Path(f"{source}-wal")).exists() and log.stat().st_size:
            raise SwarmgateError(f"{source} is a database in use, and part of it is in {log}. Use: swarmgate backup")
        copy.write(_HEADER)
        shutil.copyfileobj(file, copy)


def _check_and_migrate(records: Records, master: MasterKey) -> int:
    """Check that a backup is sound and has this master key, migrate it, and return its number of audit records."""
    damaged = SwarmgateError(f"The backup {records.name} is damaged or cut short. Nothing was restored.")
    try:
        with records.transaction() as connection:
            is_sound = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() == "ok"
            is_ours = inspect(connection).has_table(audit_records.name)
    except SwarmgateError as error:
        raise damaged if sqlite.is_damage(getattr(error.__cause__, "orig", None)) else error from None
    if not is_sound:
        raise damaged
    if not is_ours:
        raise SwarmgateError(f"{records.name} is a database, but not a backup of Swarmgate.")
    records.migrate()
    with records.transaction(writes=True) as connection:
        try:
            master.claim(connection)
        except WrongKey:
            raise SwarmgateError(
                f"The backup was made with another master key than the one in {master.source}. Set {VARIABLE} to it. "
                "If that key has been rotated since, give the present one first, and then a space and the backup's."
            ) from None
        return connection.execute(select(func.count()).select_from(audit_records)).scalar_one()
