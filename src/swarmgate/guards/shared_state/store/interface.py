"""The operations of the shared-state store, each of which is atomic, and the values that they exchange."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from swarmgate.guards.shared_state.keys import Key
from swarmgate.pipeline.call import Seen


@dataclass(frozen=True, slots=True)
class Author:
    """The agent and the tool that made a change, as other agents are told of them."""

    name: str
    tool: str


@dataclass(slots=True)
class Write:
    """A write that asks for holds on its keys."""

    agent: str
    author: Author
    exclusive: Sequence[Key]
    shared: Sequence[Key]
    changes: Sequence[Key]  # These are the keys that it writes, and all that depend on them.
    basis: Mapping[Key, int]  # This maps each key to check to the version at which the agent read it.


@dataclass(frozen=True, slots=True)
class Hold:
    """The locks that were granted to one write."""

    ticket: int
    version: int  # This is the counter's value when the hold was granted.


@dataclass(frozen=True, slots=True)
class Conflict:
    key: Key
    author: Author | None  # This is None if the change is too old to be remembered.


@dataclass(frozen=True, slots=True)
class Stale:
    """A write was refused because keys have changed since its agent read them."""

    conflicts: Sequence[Conflict]


@dataclass(frozen=True, slots=True)
class Busy:
    """A write was refused because another claim blocked it for all of `limits.state_wait`."""

    conflict: Conflict


class StateStore(Protocol):
    async def begin_read(self, agent: str, keys: Sequence[Key]) -> int:
        """Return the version to remember a read by. An agent in line for one of the keys first waits for its turn."""

    async def basis(self, agent: str, keys: Sequence[Key]) -> dict[Key, int]:
        """Return the version at which the agent last read each key. Keys that it has not read are left out."""

    async def hold(self, write: Write) -> Hold | Stale | Busy:
        """Take all of a write's holds in one step, or wait holding none. A stale writer is put in line."""

    def is_held(self, hold: Hold) -> bool:
        """Return whether the holds are certainly still in force. It does no I/O, so it can run just before sending."""

    async def release(self, hold: Hold, sent: bool) -> int | None:
        """End the holds, and if the write was sent, give the keys that it changes a new version.

        Return that version, or None if the write was not sent or lost its holds meanwhile.
        """

    async def observe(self, agent: str, seen: Sequence[Seen]) -> None:
        """Remember what a reply shows the agent."""

    def prefetch_notices(self, agent: str) -> Callable[[], bool]:
        """Check for notices in the next round trip.

        The returned function says whether `take_notices` is worth calling.
        """

    async def take_notices(self, agent: str, refreshed: Collection[Key]) -> list[Conflict]:
        """Return the changes to keys that the agent has read and has not been told about, and mark them as told."""

    async def stale(self, agent: str, latest: int) -> list[Conflict]:
        """Return those of the agent's `latest` reads that have changed since, told or not. This changes nothing."""

    async def forget(self, agent: str) -> None:
        """Drop an agent's reads, its place in line and its turn."""

    async def sweep(self) -> None:
        """Remove the agents that have been in line for longer than `limits.line_wait`."""
