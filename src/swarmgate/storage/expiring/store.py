"""Values kept for a caller to come back for: the pages of a cut result, and what masked references stand for."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from swarmgate.clock import Clock

OVERHEAD = 250  # bytes that an entry takes beside its value


class ExpiringStore(Protocol):
    async def keep(self, token: str, values: Mapping[str, bytes], lifetime: float, room: int) -> None:
        """Store the values, or renew them. A key that is given another value than it has becomes empty.

        Past `room` bytes in all, the token that has most loses its oldest.
        """

    async def get(self, token: str, keys: Sequence[str]) -> dict[str, bytes]:
        """Keys that the token does not have, or no longer has, are left out."""

    async def sweep(self) -> None: ...


@dataclass(slots=True)
class _Shelf:
    values: OrderedDict[str, tuple[bytes, float]] = field(default_factory=OrderedDict)  # with expiry, oldest first
    size: int = 0

    def drop(self, key: str) -> None:
        self.size -= len(self.values.pop(key)[0]) + OVERHEAD


class MemoryExpiringStore:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._shelves: dict[str, _Shelf] = {}

    async def keep(self, token: str, values: Mapping[str, bytes], lifetime: float, room: int) -> None:
        shelf, expires = self._shelves.setdefault(token, _Shelf()), self._clock.now() + lifetime
        for key, value in values.items():
            kept = value
            if old := shelf.values.get(key):
                kept = value if old[0] == value else b""
                shelf.drop(key)
            shelf.values[key] = kept, expires
            shelf.size += len(kept) + OVERHEAD
        while (excess := sum(each.size for each in self._shelves.values()) - room) > 0:
            fullest = max(self._shelves.values(), key=lambda each: each.size)
            goal = max(fullest.size - excess, fullest.size // 2)
            while fullest.size > goal:
                fullest.drop(next(iter(fullest.values)))

    async def get(self, token: str, keys: Sequence[str]) -> dict[str, bytes]:
        values, now = self._shelves.get(token, _Shelf()).values, self._clock.now()
        return {key: found[0] for key in keys if (found := values.get(key)) and found[1] > now}

    async def sweep(self) -> None:
        now = self._clock.now()
        for token, shelf in list(self._shelves.items()):
            while (oldest := next(iter(shelf.values.items()), None)) and oldest[1][1] <= now:
                shelf.drop(oldest[0])
            if not shelf.values:
                del self._shelves[token]
