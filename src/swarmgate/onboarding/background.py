"""Finding the gateway that owns a data folder, and starting one that outlives whoever asked for it."""

import asyncio
import fcntl
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.entry import TOKEN_VARIABLE, command_line
from swarmgate.storage.folder import DataFolder, FolderTaken, Owner

POLL_INTERVAL = 0.05  # The data folder's owner is checked this many seconds apart.
_LAST_LINES = 5


class BackgroundGateway:
    """The gateway process that serves one configuration, whether or not it is running yet."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._folder = config.path(config.data_dir)
        self._started: subprocess.Popen[bytes] | None = None
        self.log: Path = self._folder / "gateway.log"

    def owner(self) -> Owner | None:
        if self._started:
            self._started.poll()  # Polling removes a process that has ended from the process table.
        try:
            DataFolder(self._folder).release()
        except FolderTaken as taken:
            return taken.owner
        return None

    def url(self) -> str | None:
        return owner.url if (owner := self.owner()) else None

    async def start(self) -> str:
        """Start a gateway if none runs, and return its URL. If several processes ask at once, only one starts it."""
        while not (url := self.url()):
            with open(self._folder / "starting", "w") as turn, suppress(BlockingIOError):
                fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if self.owner() is None:
                    return await self._launch()
            await asyncio.sleep(POLL_INTERVAL)
        return url

    async def _launch(self) -> str:
        with suppress(FileNotFoundError):
            self.log.replace(f"{self.log}.old")
        with self.log.open("wb") as log:
            process = self._started = subprocess.Popen(
                command_line(self._config, "serve"),
                cwd=self._config.file.parent,
                env={name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # A client ends its server's whole process group.
            )
        while True:
            ended = process.poll() is not None
            if url := self.url():
                return url
            if ended:
                said = self.log.read_text(errors="replace").strip().splitlines()[-_LAST_LINES:]
                raise SwarmgateError(f"The gateway did not start. {' '.join(said)} (from {self.log})")
            await asyncio.sleep(POLL_INTERVAL)
