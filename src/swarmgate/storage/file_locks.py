"""Named locks between the processes that use one data folder. The system frees a lock when its holder dies."""

import asyncio
import fcntl
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from swarmgate.config.atomic_file import writing

_POLL_SECONDS = 0.05


class FileLocks:
    def __init__(self, data_folder: Path) -> None:
        self._folder = data_folder / "locks"

    @asynccontextmanager
    async def hold(self, purpose: str) -> AsyncIterator[None]:
        path = self._folder / hashlib.sha256(purpose.encode()).hexdigest()[:32]
        with writing(path):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            file = path.open("ab")
        with file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    await asyncio.sleep(_POLL_SECONDS)
            yield
