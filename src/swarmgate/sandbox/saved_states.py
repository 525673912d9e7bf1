"""Saves bundles' states in the data folder, so that they outlast a restart. Each replica of a fleet saves its own.

A connector's `ShareStore` decides which states to keep, and tells its `ConnectorStates`. This module adds what must
work while a connector has not been called, or no longer exists: dropping the states that nobody may have again.
"""

from collections.abc import Callable, Collection
from contextlib import suppress

from swarmgate.config.connectors import BundleConfig
from swarmgate.config.models import Config
from swarmgate.storage.saved import Name, SavedValues, UnusableFile
from swarmgate.tasks import Tasks

_Owner = tuple[str, str]  # This is a connector's name and its `sharing`. Under another `sharing` it begins anew.


class ConnectorStates:
    """One connector's states, by share, the least recently changed first."""

    def __init__(self, owner: _Owner, saved: SavedValues | None) -> None:
        self.by_share: dict[str, str] = {}
        self.on_release: Callable[[str], None] = lambda share: None
        self._owner = owner
        self._saved = saved

    def put(self, share: str, state: str | None) -> None:
        """Note a share's new state, or with None that it has none."""
        had_state = self.by_share.pop(share, None) is not None
        if state is not None:
            self.by_share[share] = state
        if self._saved and (had_state or state is not None):
            self._saved.put((*self._owner, share), None if state is None else state.encode())

    def release(self, share: str) -> None:
        """Drop an agent's state, or a token's and those of its agents."""
        for each in [share] if "/" in share else [name for name in self.by_share if name.partition("/")[0] == share]:
            self.put(each, None)
        self.on_release(share)

    def discard(self) -> None:
        """Drop every state, and save none that the connector's last calls leave."""
        for share in list(self.by_share):
            self.put(share, None)
        self._saved = None


class SavedStates:
    def __init__(self, saved: SavedValues | None) -> None:
        """Without a file, as in a process that does not own the data folder, states are only kept in memory."""
        self._saved = saved
        self._states: dict[_Owner, ConnectorStates] = {}
        self._configured: set[_Owner] = set()
        self._is_loaded = saved is None
        # These connectors and shares were dropped before the file had been read.
        self._discarded: set[_Owner] = set()
        self._released: set[str] = set()
        self._tasks = Tasks()

    async def of(self, connector: str, config: BundleConfig) -> ConnectorStates:
        """Return a connector's states. Raises `UnusableFile`."""
        await self._load()
        return self._states_of(_owner(connector, config))

    def _states_of(self, owner: _Owner) -> ConnectorStates:
        return self._states.get(owner) or self._states.setdefault(owner, ConnectorStates(owner, self._saved))

    async def _load(self) -> None:
        if self._saved:
            await self._saved.load(self._restore)

    def _restore(self, values: list[tuple[Name, bytes]]) -> None:
        for (connector, sharing, share), state in values:
            self._states_of((connector, sharing)).by_share[share] = state.decode()
        self._is_loaded = True
        self._discard(self._discarded)
        while self._released:
            self.release(self._released.pop())

    def configure(self, config: Config) -> None:
        before = self._configured
        self._configured = {
            _owner(name, each) for name, each in config.connectors.items() if isinstance(each, BundleConfig)
        }
        self._discard(before - self._configured)

    def discard(self, connectors: Collection[str]) -> None:
        """Have these connectors begin with no state."""
        self._discard({owner for owner in self._configured if owner[0] in connectors})

    def _discard(self, owners: set[_Owner]) -> None:
        if not self._is_loaded:
            self._discarded |= owners
        for owner in owners & self._states.keys():
            self._states.pop(owner).discard()
        if owners:
            self.save_soon()

    def release(self, share: str) -> None:
        """Drop what every bundle holds for a token or an agent."""
        if not self._is_loaded:
            self._released.add(share)
        for states in self._states.values():
            states.release(share)
        self.save_soon()

    async def erase(self, token_ids: Collection[str]) -> None:
        """Drop the tokens' own states, and leave no trace of them in the file. Raises `UnusableFile`."""
        if token_ids:
            await self._load()
            for token_id in token_ids:
                self.release(token_id)
            if self._saved:
                await self._saved.wipe_dropped()

    async def require_writable(self) -> None:
        """Raise `UnusableFile` if an earlier change still cannot be written."""
        if self._saved and self._saved.failure:
            await self._saved.save()

    async def save(self) -> None:
        """Write the changes so far. A failure is logged, and each later save tries again."""
        try:
            await self._load()
            if self._saved:
                await self._saved.save()
        except UnusableFile:
            # Sessions go on ending while the file is unreadable, and it holds the state of none of this process's.
            self._released = {share for share in self._released if "/" not in share}

    def save_soon(self) -> None:
        self._tasks.spawn(self.save())

    async def sweep(self) -> None:
        """Drop the states of connectors that were removed while no gateway ran, and the file once it is empty."""
        with suppress(UnusableFile):  # It has been logged once, which is enough.
            await self._load()
            self._discard(self._states.keys() - self._configured)
            if self._saved:
                await self._saved.remove_if_empty()

    async def close(self) -> None:
        await self._tasks.wait()
        if self._saved:
            await self._saved.close()


def _owner(connector: str, config: BundleConfig) -> _Owner:
    return connector, config.sharing or "shared"
