"""Files of the data folder in which live state outlasts a restart: workflows, A2A tasks and bundles' states.

A store works in memory, and notes each change in its `SavedValues`, which writes the changes in batches. Each file is a
small SQLite database. A row holds one value with its name, encrypted together, so a file shows no label or result, and
an altered row is noticed.

A file is made at the first change, and read when its store is first used. So a damaged file fails only what needs it,
and moving it aside takes effect without a restart.
"""

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import (
    Column,
    Connection,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    delete,
    insert,
    inspect,
    select,
    update,
)

from swarmgate.errors import SwarmgateError
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.storage.records import Records, RecordsError, sqlite

log = logging.getLogger(__name__)

Name = tuple[str, ...]
KEY_PURPOSE = "saved-state"  # The key of every such file is derived from the master key with this label.
_NONCE_BYTES = 12

_rows = Table(
    "saved",
    MetaData(),
    Column("id", Integer, primary_key=True),  # It orders the values by their latest change.
    Column("digest", LargeBinary, nullable=False, unique=True),  # This is the hash of the name.
    Column("encrypted", LargeBinary, nullable=False),
)


@dataclass(frozen=True)
class SavedFile:
    name: str
    way_out: str  # This says what becomes of the state if the file is moved aside.


WORKFLOWS = SavedFile("workflows.db", "Every agent then begins its workflows again.")
A2A_TASKS = SavedFile("tasks.db", "Earlier A2A tasks are then forgotten.")
BUNDLE_STATES = SavedFile("bundle-states.db", "Every bundle then begins with an empty state.")


class UnusableFile(SwarmgateError):
    """A file of saved state cannot be read or written. The message is for the operator."""

    def __init__(self, message: str, file_name: str) -> None:
        super().__init__(message)
        self.file_name = file_name

    def refusal(self) -> Refusal:
        """What an agent is told, which leaves out where the data folder is."""
        return Refusal(
            Code.INTERNAL_ERROR,
            f"The gateway cannot use the file {self.file_name} in its data folder. This request was not carried out.",
            "Tell a person. The gateway's log names the cause and the way out.",
        )


class _Altered(Exception):
    """SQLite reads the file, but it does not hold what was written."""


class SavedValues:
    """One file. Every method that waits raises `UnusableFile`, and the changes that it could not write are kept."""

    def __init__(self, folder: Path, file: SavedFile, key: bytes) -> None:
        self.failure: str | None = None  # This is the message of the latest use of the file, if that failed.
        self._file = file
        self._path = folder / file.name
        self._key = key
        self._records: Records | None = None
        self._is_loaded = False
        self._unsaved: dict[Name, bytes | None] = {}  # None stands for a value that was dropped.
        self._in_order = asyncio.Lock()

    async def load(self, take: Callable[[list[tuple[Name, bytes]]], None]) -> None:
        """Pass `take` the saved values, least recently changed first. Once that has happened, this does nothing."""
        if self._is_loaded:
            return
        async with self._in_order:
            if not self._is_loaded:
                with self._failures("read"):
                    values = await self._open().read(self._read) if os.path.lexists(self._path) else []
                self._is_loaded = True
                take(values)

    def put(self, name: Name, value: bytes | None) -> None:
        """Note a value for the next `save`, or with None that it is gone."""
        self._unsaved.pop(name, None)
        self._unsaved[name] = value

    async def save(self) -> None:
        """Make the changes so far durable. Those that come during one write share the next."""
        if not self._unsaved and not self._in_order.locked():
            return
        async with self._in_order:
            saving, self._unsaved = self._unsaved, {}
            try:
                if saving:
                    with self._failures("write"):
                        await self._open().write(lambda connection: self._write(connection, saving))
            except BaseException:
                later, self._unsaved = self._unsaved, saving
                for name, value in later.items():
                    self.put(name, value)
                raise

    async def wipe_dropped(self) -> None:
        """Save, and then rewrite the file and its log so that they hold no trace of the values that are gone."""
        await self.save()
        async with self._in_order:
            if self._records:
                with self._failures("rewrite"):
                    await self._records.rewrite()

    async def remove_if_empty(self) -> None:
        """Save, and then delete the file if it holds nothing, so that a feature no longer in use costs nothing."""
        await self.save()
        async with self._in_order:
            if self._records:
                with self._failures("read"):
                    if await self._records.read(_is_empty):
                        self._close()
                        remove(self._path.parent, self._file)

    async def close(self) -> None:
        try:
            with suppress(UnusableFile):  # It has been logged, and must not keep the rest from closing.
                await self.save()
        finally:
            self._close()

    def _open(self) -> Records:
        self._records = self._records or Records.in_folder(self._path.parent, self._file.name)
        return self._records

    def _close(self) -> None:
        records, self._records = self._records, None
        if records:
            records.close()

    @contextmanager
    def _failures(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (RecordsError, _Altered, UnicodeDecodeError) as error:
            self._close()  # The next use opens whichever file has the name by then.
            message = f"Cannot {verb} {self._path}: {_cause(error)}."
            if verb == "read" or _is_damage(error):
                message += f" If it cannot be mended, move it aside. {self._file.way_out}"
            if message != self.failure:
                log.error("%s", message)
            self.failure = message
            raise UnusableFile(message, self._file.name) from None
        self.failure = None

    def _read(self, connection: Connection) -> list[tuple[Name, bytes]]:
        cipher, values = AESGCM(self._key), []
        if not _is_empty(connection):
            # A damaged index would otherwise show only at a write, when a step has already been taken.
            if connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() != "ok":
                raise _Altered
            for _, digest, encrypted in connection.execute(select(_rows).order_by(_rows.c.id)):
                name, _, value = _decrypt(cipher, digest, encrypted).partition(b"\n")
                values.append((tuple(json.loads(name)), value))
        return values

    def _write(self, connection: Connection, changes: dict[Name, bytes | None]) -> None:
        cipher = AESGCM(self._key)
        _rows.create(connection, checkfirst=True)
        for name, value in changes.items():
            text = json.dumps(name).encode()
            digest = hashlib.sha256(text).digest()[:16]
            connection.execute(delete(_rows).where(_rows.c.digest == digest))
            if value is not None:
                encrypted = _encrypt(cipher, digest, text + b"\n" + value)
                connection.execute(insert(_rows), {"digest": digest, "encrypted": encrypted})


def remove(folder: Path, file: SavedFile) -> None:
    """Delete a file that nobody has open."""
    for suffix in ("-wal", "-shm", ""):
        (folder / f"{file.name}{suffix}").unlink(missing_ok=True)


def rekey(folder: Path, old_keys: Sequence[bytes], new_key: bytes) -> None:
    """Encrypt every file's values under a new key, blocking the thread. A damaged file is left as it is."""
    old_ciphers, new = [AESGCM(key) for key in old_keys], AESGCM(new_key)
    for file in (WORKFLOWS, A2A_TASKS, BUNDLE_STATES):
        if not (folder / file.name).exists():
            continue
        try:
            with closing(Records.in_folder(folder, file.name)) as records:
                with records.transaction(writes=True) as connection:
                    _encrypt_again(connection, old_ciphers, new)
                records.rewrite_now()  # The old key would open what is left in free pages.
        except (RecordsError, _Altered, UnicodeDecodeError) as error:
            if not _is_damage(error):
                raise SwarmgateError(
                    f"Cannot put {folder / file.name} under the new master key: {_cause(error)}. "
                    f"If it cannot be mended, move it aside. {file.way_out}"
                ) from None


def _encrypt_again(connection: Connection, old_ciphers: Sequence[AESGCM], new: AESGCM) -> None:
    for id in () if _is_empty(connection) else connection.scalars(select(_rows.c.id)).all():
        for _, digest, encrypted in connection.execute(select(_rows).where(_rows.c.id == id)).all():
            for old in old_ciphers:
                with suppress(_Altered):  # A row that no old key opens is damaged, or done already.
                    again = _encrypt(new, digest, _decrypt(old, digest, encrypted))
                    connection.execute(update(_rows).where(_rows.c.id == id).values(encrypted=again))


def _is_empty(connection: Connection) -> bool:
    """A file has no table until its first write has been committed."""
    if not (tables := inspect(connection).get_table_names()):
        return True
    columns = connection.exec_driver_sql(f"SELECT name FROM pragma_table_info('{_rows.name}')").scalars().all()
    if tables != [_rows.name] or columns != _rows.c.keys():
        raise _Altered
    return connection.scalar(select(_rows.c.id).limit(1)) is None


def _encrypt(cipher: AESGCM, digest: bytes, plain: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + cipher.encrypt(nonce, plain, digest)


def _decrypt(cipher: AESGCM, digest: bytes, encrypted: bytes) -> bytes:
    try:
        return cipher.decrypt(encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:], digest)
    except (InvalidTag, ValueError, TypeError):  # SQLite lets damage put any type in any column.
        raise _Altered from None


def _is_damage(error: Exception) -> bool:
    return not isinstance(error, RecordsError) or sqlite.is_damage(getattr(error.__cause__, "orig", error.__cause__))


def _cause(error: Exception) -> str:
    if isinstance(error, RecordsError):
        return error.reason
    return "it is damaged, or was written under another master key"
