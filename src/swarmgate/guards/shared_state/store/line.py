"""The writers that were refused and are expected back, and how long a turn lasts on each key."""

from bisect import bisect_left, insort
from collections import OrderedDict
from dataclasses import dataclass

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.keys import Key
from swarmgate.guards.shared_state.store.interface import Place, Write

# A turn lasts MARGIN times the longest that an agent has lately taken. Each write multiplies that longest time by
# FADING, so that one slow agent does not lengthen the turns for good.
MARGIN, FADING = 1.5, 0.95
# This is added to every ticket but a script's. A script needs milliseconds, so it does not wait behind models' turns.
BEHIND_SCRIPTS = 2**44


@dataclass(slots=True)
class Waiter:
    """An agent in line. It has one place, for the write that was last refused as stale."""

    ticket: int
    write: Write
    key: Key  # It is told its position in this key's line, and its turn has this key's length.
    wants_turn: bool  # Its next read waits for a turn. That is not so for a writer that only found the keys busy.
    seen: float = 0.0
    turn_began: float | None = None


class Line:
    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._waiters: OrderedDict[str, Waiter] = OrderedDict()  # The one that has stayed away longest comes first.
        self._tickets: dict[Key, list[int]] = {}  # Each key's are sorted.
        self._longest: OrderedDict[Key, float] = OrderedDict()

    def get(self, agent: str) -> Waiter | None:
        return self._waiters.get(agent)

    def join(self, waiter: Waiter) -> None:
        self.leave(waiter.write.agent)
        self._waiters[waiter.write.agent] = waiter
        insort(self._tickets.setdefault(waiter.key, []), waiter.ticket)
        self.keep(waiter)
        if len(self._waiters) > self._limits.calls_waiting:
            self.leave(next(iter(self._waiters)))

    def keep(self, waiter: Waiter, expected_in: float = 0.0) -> None:
        """Note that the agent is here, or need not be back before `expected_in` has passed."""
        if self._waiters.get(waiter.write.agent) is waiter:
            waiter.seen = self._clock.now() + expected_in
            self._waiters.move_to_end(waiter.write.agent)

    def leave(self, agent: str) -> None:
        if waiter := self._waiters.pop(agent, None):
            tickets = self._tickets[waiter.key]
            del tickets[bisect_left(tickets, waiter.ticket)]
            if not tickets:
                del self._tickets[waiter.key]

    def place(self, waiter: Waiter) -> Place:
        position = bisect_left(self._tickets.get(waiter.key, ()), waiter.ticket) + 1
        return Place(waiter.key, position, self.turn_length(waiter.key))

    def turn_length(self, key: Key) -> float:
        return min(max(self._longest.get(key, 0) * MARGIN, self._limits.turn_length), self._limits.turn_max)

    def learn(self, key: Key, taken: float) -> None:
        """Note how long an agent took from the start of its turn to its write."""
        longest = min(max(taken, self._longest.pop(key, 0) * FADING), self._limits.turn_max)
        if longest * MARGIN > self._limits.turn_length:
            self._longest[key] = longest
        if len(self._longest) > self._limits.calls_waiting:
            self._longest.popitem(last=False)

    def sweep(self) -> None:
        oldest = self._clock.now() - self._limits.line_wait
        for agent in [agent for agent, waiter in self._waiters.items() if waiter.seen < oldest]:
            self.leave(agent)
