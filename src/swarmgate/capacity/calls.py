"""The places for running calls and for waiting ones."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager

from swarmgate.capacity.shares import OPEN_PART, Holder, has_place
from swarmgate.config.limits import Limits
from swarmgate.protocol.refusal import Refusal, busy

Waiting = Callable[[], AbstractContextManager[None]]  # A store that makes a call wait does so inside this.


class CallPlaces:
    """Counts each call either as running or as waiting."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._running: dict[Hashable, Holder] = {}
        self._waiting: dict[Hashable, Holder] = {}

    def enter(self, call: Hashable, holder: Holder) -> None:
        """Give a call its place among the running ones, or raise `SERVER_BUSY`."""
        running, limit = self._running, self._limits.calls_in_flight
        if len(running) >= limit * OPEN_PART and not has_place(running.values(), limit, holder):
            raise _full(f"running {len(running)} calls", len(running) >= limit, "calls_in_flight")
        running[call] = holder

    def leave(self, call: Hashable) -> None:
        if not self._running.pop(call, None):
            self._waiting.pop(call, None)

    @contextmanager
    def waiting(self, call: Hashable) -> Iterator[None]:
        """Count a call as waiting inside the block. It then gets its place back, even if others have filled the rest.

        Refusing it at that point would waste the turn, the lock or the approval that it has waited for.
        """
        if (holder := self._running.get(call)) is None:  # It is waiting already, or has ended.
            yield
            return
        waiting, limit = self._waiting, self._limits.calls_waiting
        if not has_place(waiting.values(), limit, holder):
            raise _full(f"holding {len(waiting)} calls that wait", len(waiting) >= limit, "calls_waiting")
        waiting[call] = self._running.pop(call)
        try:
            yield
        finally:
            if waiting.pop(call, None):
                self._running[call] = holder


def _full(state: str, is_full: bool, limit: str) -> Refusal:
    rest = "" if is_full else ", and keeps the rest of its room for tokens and connectors that hold little"
    return busy(f"The gateway is {state}{rest} (limits.{limit}).")
