"""Replacing a file all at once, so that a reader, or a crash, finds the old one or the new one and never a part."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from swarmgate.errors import SwarmgateError


@dataclass(frozen=True)
class AtomicFile:
    _path: Path
    _target: Path

    def put_in_place(self, content: Iterable[bytes]) -> None:
        """A link stays a link, and a file that exists keeps its mode."""
        with self._path.open("wb") as file:
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(self._target, self._path)
        self._path.replace(self._target)


@contextmanager
def draft_of(path: Path, mode: int = 0o666) -> Iterator[AtomicFile]:
    """Fails at once if `path` cannot be written. A draft that is not put in place is gone after the block."""
    with writing(path), tempfile.TemporaryDirectory(prefix=".swarmgate-", dir=path.resolve().parent) as folder:
        (draft := Path(folder, "draft")).touch(mode)
        yield AtomicFile(draft, path.resolve())


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SwarmgateError(f"Cannot write {path}: {error.strerror}.") from None
