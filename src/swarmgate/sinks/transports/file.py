"""Appending to a JSON Lines file. It is opened for each batch, so it can be rotated by renaming."""

import fcntl
import os
import stat
from pathlib import Path

from swarmgate.config.sinks import FileSink
from swarmgate.sinks.batch import SinkBatch
from swarmgate.sinks.transports.base import SinkTransport
from swarmgate.telemetry.posting import Undelivered

_OPENING = '{"type":"key","certificate":'
_CHUNK = 65536


class FileTransport(SinkTransport[FileSink]):
    async def send(self, batch: SinkBatch) -> None:
        path, data_dir = self.config.path(self.sink.file), self.config.path(self.config.data_dir)
        await self.aside(lambda: _append(path, data_dir, batch.json_lines()))


def _append(path: Path, data_dir: Path, data: bytes) -> None:
    if Path(os.path.realpath(path)).is_relative_to(data_dir.resolve()):  # closing the database would drop its locks
        raise Undelivered(f"{path} is in the data folder; name a file outside it")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600), "ab") as file:
            number = file.fileno()
            if not stat.S_ISREG(os.fstat(number).st_mode):
                raise Undelivered(f"{path} is not a regular file")
            fcntl.flock(number, fcntl.LOCK_EX)  # a write that was given up on may still be under way
            if not _OPENING.startswith(os.pread(number, 64, 0).decode("utf-8-sig", "replace")[: len(_OPENING)]):
                raise Undelivered(f"{path} holds something other than audit records, and is left as it is")
            is_new = _drop_torn_line(number) == 0
            file.write(data)
            file.flush()
            os.fsync(number)
        if is_new:
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise Undelivered(f"{path} cannot be written: {error.strerror or error}") from None


def _drop_torn_line(number: int) -> int:
    """A crash or a full disk can leave half a line, whose batch is then sent again. Returns the size that is left."""
    size = end = os.fstat(number).st_size
    while end:
        start = max(0, end - _CHUNK)
        found = os.pread(number, end - start, start).rfind(b"\n")
        end = start + found + 1
        if found >= 0:
            break
    if end < size:
        os.ftruncate(number, end)
    return end
