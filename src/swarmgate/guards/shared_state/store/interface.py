"""The operations of the shared-state store, each of which is atomic, and the values that they exchange."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from swarmgate.capacity.calls import Waiting
from swarmgate.guards.shared_state.keys import Key
from swarmgate.pipeline.call import Seen


class Author(Struct, frozen=True):
    """The agent and the tool that made a change, as other agents are told of them."""

    name: str
    tool: str
    spellings: tuple[str, ...] = ()  # Keys ignore case. These are some of the changed keys in their own case.
    # These lead from the record of a stale write to the record of this one.
    call_id: str = ""
    trace_id: str = ""

    def spell(self, shown: str) -> str:
        return next((each for each in self.spellings if each.casefold() == shown), shown)


class Read(Struct, frozen=True, order=True, gc=False):
    """One read of one key."""

    order: int  # A later reply has a higher one.
    version: int
    stamp: str


class Write(Struct, dict=True):
    """A write that asks for holds on its keys."""

    agent: str
    author: Author
    exclusive: Sequence[Key]
    shared: Sequence[Key]
    changes: Sequence[Key]  # These are the keys that it writes, and all that depend on them.
    basis: Mapping[Key, int]  # This maps each key to check to the version at which the agent read it.
    files: Sequence[Key] = ()  # These keys are checked too, but by the disk and not by the store.
    call_id: str = ""
    doubt: float = 0  # If it is never answered, its holds last this many seconds more.
    to_child: bool = False  # Its upstream dies with the gateway.
    # Only a script's write has these. They are the writers that wait for the script, so it takes over their turns.
    script_of: Sequence[str] = ()

    def __post_init__(self) -> None:
        # This maps each key to whether it is wanted exclusively.
        self.wants = dict.fromkeys(self.shared, False) | dict.fromkeys(self.exclusive, True)

    @property
    def checked(self) -> list[Key]:
        return [*self.basis, *self.files]


class Hold(Struct, frozen=True):
    """The locks that were granted to one write."""

    ticket: int
    version: int  # This is the counter's value when the hold was granted.


class Conflict(Struct, frozen=True):
    """A key that another write has changed or holds."""

    key: Key
    author: Author | None  # This is None if the change is too old to be remembered.


@dataclass(frozen=True, slots=True)
class Place:
    """Where an agent stands in the line for a key."""

    key: Key
    position: int  # The first in line has 1.
    turn: float  # A turn on this key now lasts up to this many seconds.


@dataclass(frozen=True, slots=True)
class Doubt:
    """A write that keeps its holds because it may still be running upstream."""

    call_id: str
    author: Author
    keys: Sequence[Key]
    seconds_left: float


@dataclass(frozen=True, slots=True)
class Stale:
    """A write was refused because keys have changed since its agent read them."""

    conflicts: Sequence[Conflict]
    place: Place | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Busy:
    """A write was refused because another claim blocked it for all of `limits.state_wait`."""

    conflict: Conflict
    place: Place | None = field(default=None, compare=False)
    doubt_left: float | None = None  # If a write in doubt is in the way, it is for this many seconds more.


class StateStore(Protocol):
    async def begin_read(self, agent: str, keys: Sequence[Key], waiting: Waiting = nullcontext) -> int | Place:
        """Return the version to remember a read by. An agent in line for one of the keys first waits for its turn.

        If that does not come within `limits.turn_wait`, return its place, which it keeps.
        """

    async def recall(self, name: str, keys: Sequence[Key], earliest: bool = False) -> dict[Key, Read]:
        """Return the last or the earliest read of each key, by an agent or under a name given to `remember`."""

    async def remember(self, name: str, seen: Sequence[Seen]) -> None:
        """Keep reads under a name that is no agent's. Each key keeps its earliest read, and brings no notices."""

    async def hold(self, write: Write, waiting: Waiting = nullcontext) -> Hold | Stale | Busy:
        """Take all of a write's holds in one step, or wait holding none. A refused writer is put in line."""

    async def join_line(self, write: Write, changed: Mapping[Key, int]) -> Stale:
        """Put in line a writer whose files have changed since it read them at these versions."""

    def is_held(self, hold: Hold) -> bool:
        """Return whether the holds are certainly still in force. It does no I/O, so it can run just before sending."""

    async def release(self, hold: Hold, sent: bool, changes: Sequence[Key] | None = None) -> int | None:
        """End the holds, and if the write was sent, give the keys that it changes a new version.

        Return that version, or None if the write was not sent or lost its holds meanwhile. `changes` names the keys
        that did change, where that is known to be fewer than the write announced.
        """

    async def doubt(self, hold: Hold) -> None:
        """Keep the holds for the write's `doubt`, and then release them as written."""

    async def doubts(self) -> list[Doubt]:
        """Return the writes that are in doubt now."""

    async def end_doubt(self, call_id: str) -> bool:
        """Release a write in doubt as written, and return whether there was one."""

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
        """Remove the agents that have stayed away from the line for longer than `limits.line_wait`."""

    async def make_durable(self, call_id: str) -> None:
        """Return once the holds that a call has been granted would outlast a power cut."""

    async def load(self) -> None:
        """Take up what earlier processes left, so that their unanswered writes keep their keys."""

    def close(self) -> None:
        """Stop the timers. A doubt that is still open is left for the next process, or for the other replicas."""
