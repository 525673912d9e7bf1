"""A bundle's isolates, and the state that outlives them.

Each share has at most one isolate that takes new calls. When that has been idle or has crashed, only the share's state
remains, and the next call boots a new isolate from it.

Two isolates' changes to one state cannot be merged. So if a share has a state, the isolate that a deploy or a reload
replaces finishes its calls before the next one boots. A share without a state does not wait. If both of its isolates
then make one, the first is kept and the other isolate's writes fail.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from swarmgate.config.connectors import BundleConfig
from swarmgate.connectors.base import Connector, NotSent
from swarmgate.connectors.bundle.fetching import guarded_fetch
from swarmgate.connectors.output import MaskedLog
from swarmgate.errors import SwarmgateError
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.effects import Fetch, Fetched
from swarmgate.sandbox.isolate import Isolate
from swarmgate.sandbox.saved_states import ConnectorStates
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_SHARE_OVERHEAD = 1024  # Each share counts for this many bytes besides its state, so that empty ones are bounded too.

# Each message is one line of the log, whatever line breaks it holds. The space before the newline tells the end of a
# message from those breaks.
_MESSAGE_END = " \n"


@dataclass(eq=False, slots=True)
class Share:
    """The state and the isolates of one group of agents. `Agent.share` names the group."""

    state: str | None = None
    version: int = 0  # It goes up with each change to the state.
    size: int = 0  # This many bytes are counted for it in the `ShareStore`.
    # The last handle takes new calls. Any before it are finishing theirs.
    handles: list["IsolateHandle"] = field(default_factory=list)
    on_change: Callable[["Share"], None] | None = None  # The `ShareStore` saves a new state with this.

    @property
    def has_state(self) -> bool:
        return self.state not in (None, "{}")

    @property
    def serving(self) -> "IsolateHandle | None":
        return self.handles[-1] if self.handles and not self.handles[-1].retired else None

    @property
    def finishing(self) -> "IsolateHandle | None":
        """A replaced isolate whose running calls may still change the state, and for which a new one must wait."""
        replaced = (each for each in self.handles if each.retired and not each.closing and not each.is_outdated)
        return next(replaced, None) if self.has_state else None

    def retire(self) -> None:
        for handle in list(self.handles):
            handle.evict()


class ShareStore:
    """The shares of one connector, under one limit on the size of their states."""

    def __init__(self, connector: str, max_size: int) -> None:
        self._connector = connector
        self._max_size = max_size
        self._tokens: dict[str, dict[str, Share]] = {}  # Each token's least recently used share comes first.
        self._sizes: dict[str, int] = {}  # These are the bytes that each token holds.
        self._size = 0
        self.saved: ConnectorStates | None = None

    def restore(self, saved: ConnectorStates) -> None:
        """Begin with the states that an earlier process saved, and save each change from now on."""
        if self.saved is None:
            self.saved, saved.on_release = saved, self._release
            for name, state in list(saved.by_share.items()):
                self.touch(name, Share(state))

    def _save(self, name: str, share: Share) -> None:
        if self.saved and self.get(name) is share:  # A call may outlast the release of its share.
            self.saved.put(name, share.state if share.has_state else None)

    def get(self, name: str) -> Share | None:
        return self._tokens.get(_token_of(name), {}).get(name)

    def retire(self) -> None:
        for shares in self._tokens.values():
            for share in shares.values():
                share.retire()

    def touch(self, name: str, share: Share) -> None:
        """Mark a share as the most recently used and count its size. Drop other shares if the store is too full."""
        token = _token_of(name)
        self._remove(name)
        self._tokens.setdefault(token, {})[name] = share
        share.on_change = share.on_change or partial(self._save, name)
        share.size = _SHARE_OVERHEAD + len(share.state or "")
        self._sizes[token] = self._sizes.get(token, 0) + share.size
        self._size += share.size
        while self._size > self._max_size and (oldest := self._next_to_drop(share)) is not None:
            if (dropped := self._remove(oldest)) and dropped.has_state:
                log.warning("%s dropped the state of %s (limits.bundle_states).", self._connector, oldest)
            if dropped:
                dropped.retire()
            if self.saved:
                self.saved.put(oldest, None)

    def _next_to_drop(self, spared: Share) -> str | None:
        """Choose the oldest idle share of the token that holds most, so that no token pushes out the others' state."""
        for token in sorted(self._sizes, key=self._sizes.__getitem__, reverse=True):
            for name, share in self._tokens[token].items():
                if share is not spared and not any(handle.busy for handle in share.handles):
                    return name
        return None

    def _remove(self, name: str) -> Share | None:
        token = _token_of(name)
        if share := self._tokens.get(token, {}).pop(name, None):
            self._size -= share.size
            self._sizes[token] -= share.size
            if not self._tokens[token]:
                del self._tokens[token], self._sizes[token]
        return share

    def _release(self, name: str) -> None:
        """Drop an agent's share, or a token's and those of its agents."""
        for each in [name] if "/" in name else list(self._tokens.get(name, ())):
            if each and (share := self._remove(each)):
                share.retire()


def _token_of(share: str) -> str:
    return share.partition("/")[0]


class IsolateHandle:
    """Owns one isolate from its boot to its end, and provides its `fetch`, its log and its saved state.

    A call enters the handle with `async with`, which waits for the boot and keeps the isolate from being evicted.
    """

    watched = False

    def __init__(self, connector: Connector, config: BundleConfig, bundle: Bundle, share: Share, tasks: Tasks) -> None:
        context = self._context = connector.context
        try:
            secrets = {name: context.vault.fill(template) for name, template in config.secrets.items()}
        except SwarmgateError as error:
            raise NotSent(f"cannot start, as {error}") from None
        self.retired = False
        self.lost_change = False  # This is set once a state that the isolate sent has not been kept.
        self.drained = asyncio.Event()  # This is set once the isolate is retired and has no calls left.
        self.last_used = context.clock.now()
        self._connector = connector
        self._config = config
        self._share = share
        self._version = share.version  # This is the version of the state that the isolate works from.
        self._users = 0
        self._log = MaskedLog(partial(context.mask, connector.name), self._show, line_end=_MESSAGE_END)
        self._tasks = tasks
        self._closing: asyncio.Task[None] | None = None
        context.isolates.admit(self)
        share.handles.append(self)
        self._booting = asyncio.create_task(context.sandbox.start(bundle, secrets, share.state, self))
        self._booting.add_done_callback(self._booted)

    async def fetch(self, request: Fetch) -> Fetched:
        return await guarded_fetch(self._connector.name, self._config, self._context, request)

    def log(self, level: str, text: str) -> None:
        self._log.add(text.replace(_MESSAGE_END, "\t\n"))

    def _show(self, shown: str) -> None:
        line = "".join(each if each.isprintable() else repr(each)[1:-1] for each in shown)
        self._connector.stderr.append(line)
        log.info("%s: %s", self._connector.name, line)

    def keep_state(self, state: str) -> None:
        """Save the isolate's state in its share, unless that would undo another isolate's change."""
        share = self._share
        if not self._booting.done():
            return  # A change made during the boot is not saved, because the bundle repeats it at every boot.
        if self.is_outdated:
            log.warning("Two isolates of %s changed one state at once. The first change is kept.", self._connector.name)
            self.lost_change = True
            return
        share.state = state
        self._version = share.version = share.version + 1
        if share.on_change:
            share.on_change(share)
            self._context.bundle_states.save_soon()
        for successor in share.handles[share.handles.index(self) + 1 :]:
            successor.evict()  # It booted from a state that is now out of date.

    def _booted(self, booting: asyncio.Task[Isolate]) -> None:
        if booting.cancelled() or booting.exception() or booting.result().fault:
            self.evict()
        else:
            booting.result().on_end = self.evict

    @property
    def is_outdated(self) -> bool:
        """Whether another isolate has changed the state that this one works from."""
        return self._version != self._share.version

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
        self.last_used = self._context.clock.now()
        if self.retired:
            self.evict()

    def evict(self) -> None:
        """Stop taking new calls, and close once the running calls have finished."""
        self.retired = True
        if not self._users:
            self._start_closing()

    def _start_closing(self) -> asyncio.Task[None]:
        self._context.isolates.leave(self)
        self.drained.set()
        self._closing = self._closing or self._tasks.spawn(self._close())
        return self._closing

    async def _close(self) -> None:
        self._booting.cancel()
        await asyncio.wait([self._booting])
        if not self._booting.cancelled() and not self._booting.exception():
            await self._booting.result().close()
        self._log.flush()
        self._share.handles.remove(self)

    async def close(self) -> None:
        self.retired = True
        await self._start_closing()
