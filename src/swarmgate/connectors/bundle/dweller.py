"""One share's isolate. When it is idle or has crashed there is only its state, from which the next call wakes it."""

import asyncio
import logging

from swarmgate.config.connectors import BundleConfig
from swarmgate.connectors.base import Connector, NotSent
from swarmgate.connectors.bundle.fetching import guarded_fetch
from swarmgate.errors import SwarmgateError
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.effects import Fetch, Fetched
from swarmgate.sandbox.isolate import Isolate
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)


class Kept:
    """What outlasts an isolate, and the effects that every isolate of the share is lent."""

    def __init__(self, connector: Connector, config: BundleConfig) -> None:
        self.state: str | None = None
        self._connector = connector
        self._config = config

    async def fetch(self, request: Fetch) -> Fetched:
        return await guarded_fetch(self._connector.name, self._config, self._connector.host, request)

    def log(self, level: str, text: str) -> None:
        line = self._connector.host.scrub(text)[:500].replace("\n", "\\n")
        self._connector.stderr.append(line)
        log.info("%s: %s", self._connector.name, line)

    def keep_state(self, state: str) -> None:
        self.state = state


class Dweller:
    """One isolate, from boot to its end."""

    watched = False

    def __init__(self, connector: Connector, config: BundleConfig, bundle: Bundle, kept: Kept, tasks: Tasks) -> None:
        host = self._host = connector.host
        try:
            secrets = {name: host.vault.fill(template) for name, template in config.secrets.items()}
        except SwarmgateError as error:
            raise NotSent(f"cannot start, as {error}") from None
        self.bundle = bundle
        self.retired = False
        self.last_used = host.clock.now()
        self._users = 0
        self._tasks = tasks
        self._closing: asyncio.Task[None] | None = None
        host.isolates.admit(self)
        self._booting = asyncio.create_task(host.sandbox.start(bundle, secrets, kept.state, kept))
        self._booting.add_done_callback(self._booted)

    def _booted(self, booting: asyncio.Task[Isolate]) -> None:
        if booting.cancelled() or booting.exception() or booting.result().fault:
            self.evict()
        else:
            booting.result().on_end = self.evict

    @property
    def busy(self) -> bool:
        return self._users > 0

    async def __aenter__(self) -> Isolate:
        self._users += 1
        try:
            return self._booting.result() if self._booting.done() else await asyncio.shield(self._booting)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *exc_info: object) -> None:
        self._users -= 1
        self.last_used = self._host.clock.now()
        if self.retired:
            self.evict()

    def evict(self) -> None:
        """It takes no new calls, and ends when the running ones have."""
        self.retired = True
        if not self._users:
            self._start_closing()

    def _start_closing(self) -> asyncio.Task[None]:
        self._host.isolates.leave(self)
        self._closing = self._closing or self._tasks.spawn(self._close())
        return self._closing

    async def _close(self) -> None:
        self._booting.cancel()
        await asyncio.wait([self._booting])
        if not self._booting.cancelled() and not self._booting.exception():
            await self._booting.result().close()

    async def close(self) -> None:
        self.retired = True
        await self._start_closing()
