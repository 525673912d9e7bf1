"""Tracks who holds or waits for which keys. A claim is granted whole or not at all, so there is no deadlock."""

import asyncio
from collections.abc import Iterator
from math import inf

from msgspec import Struct

from swarmgate.clock import Timer
from swarmgate.guards.shared_state.keys import Key
from swarmgate.guards.shared_state.store.index import KeyIndex
from swarmgate.guards.shared_state.store.interface import Write


class Claim(Struct, eq=False):
    """A request for keys: either a write's holds, or a turn that reserves them for a writer that is reading again."""

    ticket: int  # Waiting claims are served in this order.
    write: Write
    is_turn: bool = False
    is_late: bool = False  # The write's turn ran out. It passes the turns of others, so that slow agents get through.
    granted: bool = False
    wake: asyncio.Event | None = None
    timer: Timer | None = None
    doubt_ends: float | None = None


class Claims:
    def __init__(self) -> None:
        # For each key, this has its claims and whether each wants it exclusively.
        self._index: KeyIndex[dict[Claim, bool]] = KeyIndex()

    def add(self, claim: Claim) -> None:
        for key, exclusive in claim.write.wants.items():
            if claims := self._index.values.get(key):
                claims[claim] = exclusive
            else:
                self._index.put(key, {claim: exclusive})

    def remove(self, claim: Claim) -> list[Claim]:
        """Remove a claim, and return in order the waiting claims that may now be granted."""
        for key in claim.write.wants:
            claims = self._index.values[key]
            del claims[claim]
            if not claims:
                self._index.remove(key)
        waiting: set[Claim] = set()
        for key in claim.write.wants:
            for held in self._index.overlapping(key):
                others = self._index.values[held]
                # Whoever stands behind the first exclusive claim is still blocked by that one.
                front = min(
                    (o.ticket for o, alone in others.items() if alone and o.ticket > 0 and not o.granted), default=inf
                )
                waiting.update(other for other in others if other.ticket <= front and not other.granted)
        return sorted(waiting, key=lambda other: other.ticket) if waiting else []

    def conflicting(self, claim: Claim) -> Iterator[tuple[Key, Claim]]:
        """Yield each claim that cannot be held together with this one, and the key on which they conflict."""
        for key, exclusive in claim.write.wants.items():
            for held in self._index.overlapping(key):
                for other, other_exclusive in self._index.values[held].items():
                    if other is not claim and (exclusive or other_exclusive):
                        yield key, other

    def blocker(self, claim: Claim) -> tuple[Key, Claim] | None:
        """Return a conflicting claim that is granted or ahead of this one, if there is any."""
        for key, other in self.conflicting(claim):
            if claim.is_late and (other.is_turn or not other.granted):
                continue
            if other.granted or other.ticket < claim.ticket:
                return key, other
        return None
