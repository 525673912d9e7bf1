"""The data folder, which one process owns at a time."""

import fcntl
import json
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from swarmgate.errors import SwarmgateError

CLIENTS_FILE = "clients"  # This file records what `init` and `connect` did, and `disconnect` needs it.
LOG = "gateway.log"


@dataclass(frozen=True)
class Owner:
    pid: int | None
    url: str | None  # This is the admin API's address, or None for a command or a gateway that is still starting.


class FolderTaken(SwarmgateError):
    def __init__(self, path: Path, owner: Owner) -> None:
        who = f"the gateway at {owner.url}" if owner.url else "another swarmgate command"
        super().__init__(
            f"The data folder {path} is in use by {who} (process {owner.pid}). Stop it, or set another data_dir."
        )
        self.owner = owner


class DataFolder:
    """A lock on the data folder, held from construction until `release`. The system frees it if the owner dies."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not path.exists():
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
                (path / ".gitignore").write_text("*\n")
            self._lock = os.open(path / "owner", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise SwarmgateError(f"Cannot use the data folder {path}: {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            owner = self._owner()
            os.close(self._lock)
            raise FolderTaken(path, owner) from None
        self.announce(None)

    def announce(self, url: str | None) -> None:
        """Write this process's id and address into the lock file, so that other commands can find it."""
        os.ftruncate(self._lock, 0)
        os.pwrite(self._lock, json.dumps({"pid": os.getpid(), "url": url}).encode(), 0)

    def _owner(self) -> Owner:
        try:
            return msgspec.json.decode(os.pread(self._lock, 4096, 0), type=Owner)
        except (ValueError, RecursionError):  # The owner has not written it yet, or it has been damaged since.
            return Owner(None, None)

    def release(self) -> None:
        os.ftruncate(self._lock, 0)
        os.close(self._lock)


def owner_of(path: Path) -> Owner | None:
    """Return the process that owns a data folder, without making the folder."""
    try:
        if os.path.exists(path / "owner"):
            DataFolder(path).release()
    except FolderTaken as taken:
        return taken.owner
    return None


def sync_to_disk(path: Path) -> None:
    """Make a file's content, or the names in a folder, outlast a power cut. This blocks the thread."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def withdraw_address(path: Path, owner: Owner) -> None:
    """Make a gateway that is about to stop look like one that is starting, so that bridges and commands wait."""
    with open(path / "owner", "r+b") as file:
        size = os.fstat(file.fileno()).st_size  # Writing over the whole text leaves no moment at which it is cut.
        file.write(json.dumps({"pid": owner.pid, "url": None}).encode().ljust(size))
