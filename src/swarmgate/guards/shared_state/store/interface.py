"""The operations on shared state. Each is atomic."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from swarmgate.guards.shared_state.keys import Key


@dataclass(frozen=True, slots=True)
class Author:
    """Who a change is attributed to, in words for another agent."""

    name: str
    tool: str


@dataclass(slots=True)
class Write:
    agent: str
    author: Author
    exclusive: Sequence[Key]
    shared: Sequence[Key]
    changes: Sequence[Key]  # what it writes, and all that depends on that
    basis: Mapping[Key, int]  # each key to check, and the version at which the agent had read it


@dataclass(frozen=True, slots=True)
class Hold:
    ticket: int
    version: int  # the counter when it was granted


@dataclass(frozen=True, slots=True)
class Conflict:
    key: Key
    author: Author | None  # None if the change is too old to be remembered


@dataclass(frozen=True, slots=True)
class Stale:
    conflicts: Sequence[Conflict]


@dataclass(frozen=True, slots=True)
class Busy:
    conflict: Conflict


@dataclass(frozen=True, slots=True)
class Seen:
    key: Key
    version: int
    complete: bool = False  # it covers the keys under its wildcards


class StateStore(Protocol):
    async def begin_read(self, agent: str, keys: Sequence[Key]) -> int:
        """The version to remember this read by. An agent that is in line for one of the keys first waits its turn."""

    async def basis(self, agent: str, keys: Sequence[Key]) -> dict[Key, int]:
        """The version at which the agent last read each key. Keys that it has not read are left out."""

    async def hold(self, write: Write) -> Hold | Stale | Busy:
        """Take all of a write's holds in one step, or wait holding none. A stale writer is put in line."""

    def is_held(self, hold: Hold) -> bool:
        """Whether the holds are sure not to have ended. It asks nobody, so it can be the last thing before sending."""

    async def release(self, hold: Hold, sent: bool) -> int | None:
        """End the holds, and if the write was sent, bump what it changes. Returns the new version, if it was whole."""

    async def observe(self, agent: str, seen: Sequence[Seen]) -> None:
        """Remember what a reply shows the agent."""

    def foresee_notices(self, agent: str) -> Callable[[], bool]:
        """Ask along with the next operation. The function returned says whether `take_notices` is worth a call."""

    async def take_notices(self, agent: str, refreshed: Collection[Key]) -> list[Conflict]:
        """The keys that the agent read, that have changed, and that it has not been told of."""

    async def stale(self, agent: str, latest: int) -> list[Conflict]:
        """Those of the agent's `latest` reads that have changed since, told or not. It changes nothing."""

    async def forget(self, agent: str) -> None: ...

    async def sweep(self) -> None: ...
