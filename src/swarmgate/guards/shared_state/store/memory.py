"""The shared-state store in one process. No operation yields except to wait for a claim, so each is atomic."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import count

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.keys import Key
from swarmgate.guards.shared_state.store.changes import ChangeLog
from swarmgate.guards.shared_state.store.claims import Claim, Claims
from swarmgate.guards.shared_state.store.index import KeyIndex
from swarmgate.guards.shared_state.store.interface import Busy, Conflict, Hold, Stale, Write
from swarmgate.guards.shared_state.store.views import Views
from swarmgate.pipeline.call import Seen


class MemoryState:
    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._changes = ChangeLog(limits.state_keys)
        self._views = Views(limits.reads_per_agent, limits.state_reads)
        self._claims = Claims()
        self._tickets = count(1)
        self._holds: dict[int, Claim] = {}
        # These agents were refused as stale, and have not read again yet.
        self._line: OrderedDict[str, tuple[float, Claim]] = OrderedDict()
        self._turns: dict[str, Claim] = {}  # These turns are either waiting or granted.

    async def begin_read(self, agent: str, keys: Sequence[Key]) -> int:
        turn = self._turns.get(agent)
        if (place := self._line.get(agent)) and _any_overlap(keys, place[1].write.basis):
            del self._line[agent]
            self._end_turn(agent)
            turn = self._turns[agent] = place[1]
            self._claims.add(turn)
            self._try_grant(turn)
        if turn and not turn.granted and _any_overlap(keys, turn.write.basis):
            try:
                await self._wait(turn, self._limits.turn_wait)
            finally:
                if not turn.granted and self._turns.get(agent) is turn:
                    self._end_turn(agent)
        return self._changes.version

    async def basis(self, agent: str, keys: Sequence[Key]) -> dict[Key, int]:
        return {key: version for key in keys if (version := self._views.version_read(agent, key)) is not None}

    async def hold(self, write: Write) -> Hold | Stale | Busy:
        claim = Claim(next(self._tickets), write)
        self._claims.add(claim)
        if (turn := self._turns.get(write.agent)) and _any_overlap(claim.wants(), turn.wants()):
            # The write takes its turn's place in one step. A granted turn is ahead even of those who joined earlier.
            claim.ticket = -turn.ticket if turn.granted else turn.ticket
            self._end_turn(write.agent)
        kept = False
        try:
            self._try_grant(claim)
            if not claim.granted and not self._conflicts(write):
                await self._wait(claim, self._limits.state_wait)
            if conflicts := self._conflicts(write):
                self._join_line(write)
                return Stale(conflicts)
            if not claim.granted and (blocker := self._claims.blocker(claim)):
                return Busy(Conflict(blocker[0], blocker[1].write.author))
            claim.granted = kept = True
            self._holds[claim.ticket] = claim
            if (place := self._line.get(write.agent)) and _any_overlap(write.basis, place[1].write.basis):
                del self._line[write.agent]
            return Hold(claim.ticket, self._changes.version)
        finally:
            if not kept:
                self._drop(claim)

    def is_held(self, hold: Hold) -> bool:
        return hold.ticket in self._holds

    async def release(self, hold: Hold, sent: bool) -> int | None:
        claim, version = self._holds.pop(hold.ticket), None
        if sent:
            version = self._changes.bump(claim.write.changes, claim.write.author)
            for key in claim.write.changes:
                self._views.changed(key, claim.write.author)
        self._drop(claim)
        return version

    async def observe(self, agent: str, seen: Sequence[Seen]) -> None:
        for each in seen:
            self._views.observe(agent, each, self._changes.since(each.key, each.version))

    def prefetch_notices(self, agent: str) -> Callable[[], bool]:
        return lambda: True

    async def take_notices(self, agent: str, refreshed: Collection[Key]) -> list[Conflict]:
        return self._views.take_notices(agent, refreshed)

    async def stale(self, agent: str, latest: int) -> list[Conflict]:
        reads = self._views.latest(agent, latest)
        return [found for key, version in reads if (found := self._changes.since(key, version))]

    async def forget(self, agent: str) -> None:
        self._views.forget(agent)
        self._line.pop(agent, None)
        self._end_turn(agent)

    async def sweep(self) -> None:
        oldest = self._clock.now() - self._limits.line_wait
        while self._line and next(iter(self._line.values()))[0] < oldest:
            self._line.popitem(last=False)

    def _conflicts(self, write: Write) -> list[Conflict]:
        return [found for key, version in write.basis.items() if (found := self._changes.since(key, version))]

    def _join_line(self, write: Write) -> None:
        self._line.pop(write.agent, None)
        self._line[write.agent] = self._clock.now(), Claim(next(self._tickets), write, is_turn=True)
        if len(self._line) > self._limits.calls_in_flight:
            self._line.popitem(last=False)

    async def _wait(self, claim: Claim, timeout: float) -> None:
        claim.wake = claim.wake or asyncio.Event()
        with suppress(TimeoutError):
            async with self._clock.timeout(timeout):
                await claim.wake.wait()

    def _try_grant(self, claim: Claim) -> None:
        """Grant a claim if nothing blocks it.

        A waiting write that has gone stale is woken, so that it can be refused.
        """
        if not self._claims.blocker(claim):
            claim.granted = True
            if claim.is_turn:
                claim.timer = self._clock.call_later(
                    self._limits.turn_length, lambda: self._end_turn(claim.write.agent)
                )
        if claim.wake and (claim.granted or (not claim.is_turn and self._conflicts(claim.write))):
            claim.wake.set()

    def _drop(self, claim: Claim) -> None:
        for waiting in self._claims.remove(claim):
            self._try_grant(waiting)

    def _end_turn(self, agent: str) -> None:
        if turn := self._turns.pop(agent, None):
            if turn.timer:
                turn.timer.cancel()
            if turn.wake:
                turn.wake.set()
            self._drop(turn)


def _any_overlap(some: Collection[Key], others: Collection[Key]) -> bool:
    index: KeyIndex[None] = KeyIndex()
    for key in others:
        index.put(key, None)
    return any(index.overlapping(key) for key in some)
