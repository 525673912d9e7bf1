"""The shared-state store in one process. No operation yields except to wait for a claim, so each is atomic."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from itertools import count

from swarmgate.capacity.calls import Waiting
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.keys import Key
from swarmgate.guards.shared_state.store.changes import ChangeLog
from swarmgate.guards.shared_state.store.claims import Claim, Claims
from swarmgate.guards.shared_state.store.index import any_overlap
from swarmgate.guards.shared_state.store.interface import (
    Busy,
    Conflict,
    Doubt,
    Hold,
    Place,
    Read,
    Stale,
    Write,
)
from swarmgate.guards.shared_state.store.journal import Journal
from swarmgate.guards.shared_state.store.line import BEHIND_SCRIPTS, Line, Waiter
from swarmgate.guards.shared_state.store.views import Views
from swarmgate.pipeline.call import Seen


class MemoryState:
    def __init__(self, clock: Clock, limits: Limits, journal: Journal | None = None) -> None:
        self._clock = clock
        self._limits = limits
        self._journal = journal
        self._changes = ChangeLog(limits.state_keys)
        self._views = Views(limits.reads_per_agent, limits.state_reads)
        self._claims = Claims()
        self._tickets = count(1)
        self._holds: dict[int, Claim] = {}
        self._doubts: dict[str, Hold] = {}  # These are by the id of the call.
        self._line = Line(clock, limits)
        self._turns: dict[str, Claim] = {}  # These turns are either waiting or granted.

    async def begin_read(self, agent: str, keys: Sequence[Key], waiting: Waiting = nullcontext) -> int | Place:
        gives_up = self._clock.now() + self._limits.turn_wait
        # An agent's parallel reads share one claim. When one of them leaves and ends it, the others ask again.
        while (waiter := self._line.get(agent)) and waiter.wants_turn and any_overlap(keys, waiter.write.checked):
            if (left := gives_up - self._clock.now()) <= 0:
                return self._line.place(waiter)
            if await self._await_turn(waiter, left, waiting):
                break
        return self._changes.version

    async def _await_turn(self, waiter: Waiter, timeout: float, waiting: Waiting) -> bool:
        self._line.keep(waiter, timeout)
        if (turn := self._turns.get(agent := waiter.write.agent)) is None:
            turn = self._turns[agent] = Claim(waiter.ticket, waiter.write, is_turn=True)
            self._claims.add(turn)
            self._try_grant(turn)
        try:
            if not turn.granted:
                await self._wait(turn, timeout, waiting)
        finally:
            if not turn.granted and self._turns.get(agent) is turn:
                self._end_turn(agent)
                self._line.keep(waiter)
        return turn.granted

    async def recall(self, name: str, keys: Sequence[Key], earliest: bool = False) -> dict[Key, Read]:
        return {key: read for key in keys if (read := self._views.recall(name, key, earliest))}

    async def remember(self, name: str, seen: Sequence[Seen]) -> None:
        for each in seen:
            self._views.remember(name, each)

    async def hold(self, write: Write, waiting: Waiting = nullcontext) -> Hold | Stale | Busy:
        claim, kept = self._claim(write), False
        try:
            self._try_grant(claim)
            if not claim.granted and not self._conflicts(write):
                await self._wait(claim, self._limits.state_wait, waiting)
            if conflicts := self._conflicts(write):
                return Stale(conflicts, self._join_line(write, conflicts[0].key))
            if not claim.granted and (blocker := self._claims.blocker(claim)):
                key, other = blocker
                left = None if other.doubt_ends is None else other.doubt_ends - self._clock.now()
                return Busy(Conflict(key, other.write.author), self._keep_place(claim, key), left)
            self._write_down(write)
            claim.granted = kept = True
            if self._waiter_for(write):
                self._line.leave(write.agent)
            return self._new_hold(claim)
        finally:
            if not kept:
                self._drop(claim)

    async def join_line(self, write: Write, changed: Mapping[Key, int]) -> Stale:
        claim = self._claim(write)
        conflicts = [self._changes.since(key, version) or Conflict(key, None) for key, version in changed.items()]
        place = self._join_line(write, conflicts[0].key)
        self._drop(claim)
        return Stale(conflicts, place)

    def is_held(self, hold: Hold) -> bool:
        return hold.ticket in self._holds

    async def release(self, hold: Hold, sent: bool, changes: Sequence[Key] | None = None) -> int | None:
        return self._release(hold, sent, changes)

    async def doubt(self, hold: Hold) -> None:
        write = self._holds[hold.ticket].write
        self._doubt(hold, ends := self._clock.now() + write.doubt)
        with suppress(OSError):  # The line that was written before the write was sent still stands.
            self._write_down(write, ends)

    async def doubts(self) -> list[Doubt]:
        claims, now = [self._holds[hold.ticket] for hold in self._doubts.values()], self._clock.now()
        return [
            Doubt(each.write.call_id, each.write.author, list(each.write.wants), (each.doubt_ends or now) - now)
            for each in claims
        ]

    async def end_doubt(self, call_id: str) -> bool:
        return self._end_doubt(call_id)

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
        self._line.leave(agent)
        self._end_turn(agent)

    async def sweep(self) -> None:
        self._line.sweep()
        if self._journal:
            await self._journal.beat()

    async def make_durable(self, call_id: str) -> None:
        if self._journal:
            await self._journal.flush(call_id)

    async def load(self) -> None:
        for write, ends in self._journal.recover() if self._journal else ():
            self._claims.add(claim := Claim(next(self._tickets), write, granted=True))
            self._doubt(self._new_hold(claim), ends)

    def close(self) -> None:
        for claim in (*self._holds.values(), *self._turns.values()):
            if claim.timer:
                claim.timer.cancel()
        if self._journal:
            self._journal.close()

    def _new_hold(self, claim: Claim) -> Hold:
        self._holds[ticket := next(self._tickets)] = claim
        return Hold(ticket, self._changes.version)

    def _write_down(self, write: Write, doubt_ends: float | None = None) -> None:
        if self._journal and not write.to_child:
            self._journal.put(write, doubt_ends)

    def _release(self, hold: Hold, sent: bool, changes: Sequence[Key] | None = None) -> int | None:
        claim, version = self._holds.pop(hold.ticket), None
        write = claim.write
        if sent:
            changes = write.changes if changes is None else changes
            version = self._changes.bump(changes, write.author)
            for key in changes:
                self._views.changed(key, write.author)
            for _, other in self._claims.conflicting(claim):
                if other.wake and not other.is_turn and self._conflicts(other.write):
                    other.wake.set()  # A waiting write that has gone stale is refused at once.
        self._drop(claim)
        if self._journal:
            self._journal.remove(write.call_id)
        return version

    def _doubt(self, hold: Hold, ends: float) -> None:
        claim = self._holds[hold.ticket]
        self._doubts[call_id := claim.write.call_id], claim.doubt_ends = hold, ends
        claim.timer = self._clock.call_later(ends - self._clock.now(), lambda: self._end_doubt(call_id))

    def _end_doubt(self, call_id: str) -> bool:
        if hold := self._doubts.pop(call_id, None):
            if timer := self._holds[hold.ticket].timer:
                timer.cancel()
            self._release(hold, True)
        return hold is not None

    def _conflicts(self, write: Write) -> list[Conflict]:
        return [found for key, version in write.basis.items() if (found := self._changes.since(key, version))]

    def _waiter_for(self, write: Write) -> Waiter | None:
        """The writer's place in line, if it has one for these keys."""
        waiter = self._line.get(write.agent)
        return waiter if waiter and any_overlap(write.wants, waiter.write.wants) else None

    def _ticket(self, write: Write) -> int:
        return next(self._tickets) + (0 if write.script_of else BEHIND_SCRIPTS)

    def _claim(self, write: Write) -> Claim:
        """Ask for a write's keys. The claim takes over the writer's place and its turn in one step."""
        waiter, turn = self._waiter_for(write), self._turns.get(write.agent)
        self._claims.add(claim := Claim(waiter.ticket if waiter else self._ticket(write), write))
        if waiter and waiter.turn_began is not None:
            if not write.script_of:  # A script's speed says nothing about how long a model needs.
                self._line.learn(waiter.key, self._clock.now() - waiter.turn_began)
            # A writer that was given a turn gets a negative ticket, which puts it ahead of those who joined earlier.
            claim.ticket, claim.is_late, waiter.turn_began = -waiter.ticket, turn is None, None
            if claim.is_late:  # It has had its chance, so if it fails it starts again at the back.
                self._line.leave(write.agent)
        if turn and any_overlap(write.wants, turn.write.wants):
            self._end_turn(write.agent)
        for owner in write.script_of:
            if (owned := self._turns.get(owner)) and owned.granted and any_overlap(write.wants, owned.write.wants):
                self._line.leave(owner)
                self._end_turn(owner)
        return claim

    def _join_line(self, write: Write, key: Key) -> Place:
        before = self._waiter_for(write)
        self._end_turn(write.agent)
        self._line.join(waiter := Waiter(before.ticket if before else self._ticket(write), write, key, wants_turn=True))
        return self._line.place(waiter)

    def _keep_place(self, claim: Claim, key: Key) -> Place | None:
        """Let a writer that found its keys busy come back to the same place, unless it is in line for other keys."""
        if self._line.get(claim.write.agent) is None:
            self._line.join(Waiter(abs(claim.ticket), claim.write, key, wants_turn=False))
        if waiter := self._waiter_for(claim.write):
            self._line.keep(waiter)
        return self._line.place(waiter) if waiter else None

    async def _wait(self, claim: Claim, timeout: float, waiting: Waiting) -> None:
        claim.wake = claim.wake or asyncio.Event()
        with waiting(), suppress(TimeoutError):
            async with self._clock.timeout(timeout):
                await claim.wake.wait()

    def _try_grant(self, claim: Claim) -> None:
        if self._claims.blocker(claim):
            return
        claim.granted, agent = True, claim.write.agent
        if claim.is_turn:
            length = self._limits.turn_length
            if waiter := self._line.get(agent):
                waiter.wants_turn, waiter.turn_began = False, self._clock.now()
                self._line.keep(waiter, length := self._line.turn_length(waiter.key))
            claim.timer = self._clock.call_later(length, lambda: self._end_turn(agent))
        if claim.wake:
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
