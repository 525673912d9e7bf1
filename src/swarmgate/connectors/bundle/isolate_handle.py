"""One share's isolate. When it is idle or has crashed there is only its state, from which the next call wakes it."""

import asyncio
import logging
from functools import partial

from swarmgate.config.connectors import BundleConfig
from swarmgate.connectors.base import Connector, NotSent
from swarmgate.connectors.bundle.fetching import guarded_fetch
from swarmgate.connectors.bundle.shares import Share
from swarmgate.connectors.output import MaskedLog
from swarmgate.errors import SwarmgateError
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.effects import Fetch, Fetched
from swarmgate.sandbox.isolate import Isolate
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

# A message is one line of the log, whatever line breaks it holds. The space tells its end from those.
_MESSAGE_END = " \n"


class IsolateHandle:
    """One isolate from boot to its end, and the effects that it is lent."""

    watched = False

    def __init__(self, connector: Connector, config: BundleConfig, bundle: Bundle, share: Share, tasks: Tasks) -> None:
        host = self._host = connector.host
        try:
            secrets = {name: host.vault.fill(template) for name, template in config.secrets.items()}
        except SwarmgateError as error:
            raise NotSent(f"cannot start, as {error}") from None
        self.retired = False
        self.last_used = host.clock.now()
        self._connector = connector
        self._config = config
        self._share = share
        self._version = share.version  # of the state that it works from
        self._users = 0
        self._log = MaskedLog(partial(host.mask, connector.name), self._show, line_end=_MESSAGE_END)
        self._tasks = tasks
        self._closing: asyncio.Task[None] | None = None
        host.isolates.admit(self)
        share.dwellers.append(self)
        self._booting = asyncio.create_task(host.sandbox.start(bundle, secrets, share.state, self))
        self._booting.add_done_callback(self._booted)

    async def fetch(self, request: Fetch) -> Fetched:
        return await guarded_fetch(self._connector.name, self._config, self._host, request)

    def log(self, level: str, text: str) -> None:
        self._log.add(text.replace(_MESSAGE_END, "\t\n"))

    def _show(self, shown: str) -> None:
        line = "".join(each if each.isprintable() else repr(each)[1:-1] for each in shown)
        self._connector.stderr.append(line)
        log.info("%s: %s", self._connector.name, line)

    def keep_state(self, state: str) -> None:
        """A replaced isolate finishes its calls beside its successor. If both change the state, the successor wins."""
        share = self._share
        if not self._booting.done():
            return  # what a bundle does as it boots, it does again at every waking
        if self._version != share.version:
            log.warning("Two versions of %s changed one state at once. The newer's is kept.", self._connector.name)
            if share.dwellers[-1] is not self:
                return
        share.state = state
        self._version = share.version = share.version + 1
        for successor in share.dwellers[share.dwellers.index(self) + 1 :]:
            successor.evict()  # it booted from the state before this one

    def _booted(self, booting: asyncio.Task[Isolate]) -> None:
        if booting.cancelled() or booting.exception() or booting.result().fault:
            self.evict()
        else:
            booting.result().on_end = self.evict

    @property
    def busy(self) -> bool:
        return self._users > 0

    @property
    def closing(self) -> bool:
        return self._closing is not None

    async def __aenter__(self) -> Isolate:
        self._users += 1
        try:
            return self._booting.result() if self._booting.done() else await asyncio.shield(self._booting)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *exc_info: object) -> None:
        self._users -= 1
        self._log.flush()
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
        self._log.flush()
        self._share.dwellers.remove(self)

    async def close(self) -> None:
        self.retired = True
        await self._start_closing()
