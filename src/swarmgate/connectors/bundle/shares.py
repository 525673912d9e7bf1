"""What outlasts an isolate: each share's state, under one bound for the connector."""

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swarmgate.connectors.bundle.isolate_handle import IsolateHandle

log = logging.getLogger(__name__)

_OVERHEAD = 1024  # bytes counted for a share itself, so that empty ones are bounded too


@dataclass(eq=False, slots=True)
class Share:
    """The agents that use one isolate: see `Agent.share`."""

    state: str | None = None
    version: int = 0  # counts changes to the state
    counted: int = 0  # bytes
    dwellers: list["IsolateHandle"] = field(
        default_factory=list
    )  # the last serves; any before it are finishing their calls

    @property
    def has_state(self) -> bool:
        return self.state not in (None, "{}")

    @property
    def serving(self) -> "IsolateHandle | None":
        return self.dwellers[-1] if self.dwellers and not self.dwellers[-1].retired else None

    def retire(self) -> None:
        for dweller in list(self.dwellers):
            dweller.evict()


class Shares:
    def __init__(self, connector: str, most: int) -> None:
        self._connector = connector
        self._most = most
        self._tokens: dict[str, dict[str, Share]] = {}  # the longest unused first
        self._sizes: dict[str, int] = {}  # by token
        self._size = 0

    def get(self, name: str) -> Share | None:
        return self._tokens.get(_token(name), {}).get(name)

    def retire(self) -> None:
        for shares in self._tokens.values():
            for share in shares.values():
                share.retire()

    def used(self, name: str, share: Share) -> None:
        """Keep a share as the newest, at its present size."""
        token = _token(name)
        self._remove(name)
        self._tokens.setdefault(token, {})[name] = share
        share.counted = _OVERHEAD + len(share.state or "")
        self._sizes[token] = self._sizes.get(token, 0) + share.counted
        self._size += share.counted
        while self._size > self._most and (oldest := self._oldest(share)) is not None:
            if (dropped := self._remove(oldest)) and dropped.has_state:
                log.warning("%s dropped the state of %s (limits.bundle_states).", self._connector, oldest)
            if dropped:
                dropped.retire()

    def _oldest(self, spared: Share) -> str | None:
        """From the token that holds most, so that it cannot push out the others'."""
        for token in sorted(self._sizes, key=self._sizes.__getitem__, reverse=True):
            for name, share in self._tokens[token].items():
                if share is not spared and not any(dweller.busy for dweller in share.dwellers):
                    return name
        return None

    def _remove(self, name: str) -> Share | None:
        token = _token(name)
        if share := self._tokens.get(token, {}).pop(name, None):
            self._size -= share.counted
            self._sizes[token] -= share.counted
            if not self._tokens[token]:
                del self._tokens[token], self._sizes[token]
        return share

    def release(self, name: str) -> None:
        """Drop an agent's share, or a token's and those of its agents."""
        for each in [name] if "/" in name else list(self._tokens.get(name, ())):
            if each and (share := self._remove(each)):
                share.retire()


def _token(share: str) -> str:
    return share.partition("/")[0]
