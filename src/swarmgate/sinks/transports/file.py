"""Appends to a JSON Lines file. The file is opened for each batch, so it can be rotated by renaming."""

import fcntl
import os
import stat
from pathlib import Path

from swarmgate.audit.lines import closing_checkpoint
from swarmgate.config.sinks import FileSink
from swarmgate.sinks.batch import SinkBatch
from swarmgate.sinks.transports.base import SinkTransport
from swarmgate.storage.folder import sync_to_disk
from swarmgate.telemetry.posting import Undelivered

_FILE_STARTS = '{"type":"key","certificate":', '{"type":"handover","payload":'
_CHUNK = 65536


class FileTransport(SinkTransport[FileSink]):
    async def send(self, batch: SinkBatch) -> None:
        path, data_dir = self.config.path(self.sink.file), self.config.path(self.config.data_dir)
        await self.run_in_thread(lambda: _append(path, data_dir, batch))


def _append(path: Path, data_dir: Path, batch: SinkBatch) -> None:
    # If the path named the database, closing it here would drop the database's locks.
    if Path(os.path.realpath(path)).is_relative_to(data_dir.resolve()):
        raise Undelivered(f"{path} is in the data folder; name a file outside it")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600), "ab") as file:
            descriptor = file.fileno()
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise Undelivered(f"{path} is not a regular file")
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # A write that timed out may still be under way.
            found = os.pread(descriptor, 64, 0).decode("utf-8-sig", "replace")
            if not any(start.startswith(found[: len(start)]) for start in _FILE_STARTS):
                raise Undelivered(f"{path} holds something other than audit records, and is left as it is")
            is_new = _drop_torn_line(descriptor) == 0
            if (held := closing_checkpoint(descriptor)) and not batch.can_follow(held.heads):
                raise Undelivered(
                    f"{path} holds another history than these records continue, as after a restore, and is left as "
                    "it is; give the sink a new name and a new file"
                )
            file.write(batch.json_lines())
            file.flush()
            os.fsync(descriptor)
        if is_new:
            sync_to_disk(path.parent)
    except OSError as error:
        raise Undelivered(f"{path} cannot be written: {error.strerror or error}") from None


def _drop_torn_line(descriptor: int) -> int:
    """Cut off the half line that a crash or a full disk can leave, and return the new size.

    That line's batch is sent again.
    """
    size = end = os.fstat(descriptor).st_size
    while end:
        start = max(0, end - _CHUNK)
        found = os.pread(descriptor, end - start, start).rfind(b"\n")
        end = start + found + 1
        if found >= 0:
            break
    if end < size:
        os.ftruncate(descriptor, end)
    return end
