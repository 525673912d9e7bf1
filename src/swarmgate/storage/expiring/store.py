"""Values that a caller comes back for: the pages of a long result, and the values behind masked references."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from swarmgate.clock import Clock

OVERHEAD = 250  # An entry takes this many bytes besides its value.


class ExpiringStore(Protocol):
    async def put(self, token: str, values: Mapping[str, bytes], lifetime: float, max_bytes: int) -> None:
        """Store the values, or renew them. A key that already has a different value becomes empty.

        While the store holds more than `max_bytes`, it drops the oldest entry of the token that uses the most.
        """

    async def get(self, token: str, keys: Sequence[str]) -> dict[str, bytes]:
        """Return the token's values. Keys that are missing or expired are left out."""

    async def sweep(self) -> None:
        """Delete the expired entries."""


@dataclass(slots=True)
class _TokenEntries:
    # Each value is paired with its expiry time, and the oldest comes first.
    values: OrderedDict[str, tuple[bytes, float]] = field(default_factory=OrderedDict)
    size: int = 0

    def drop(self, key: str) -> None:
        self.size -= len(self.values.pop(key)[0]) + OVERHEAD


class MemoryExpiringStore:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._by_token: dict[str, _TokenEntries] = {}

    async def put(self, token: str, values: Mapping[str, bytes], lifetime: float, max_bytes: int) -> None:
        entries, expires = self._by_token.setdefault(token, _TokenEntries()), self._clock.now() + lifetime
        for key, value in values.items():
            kept = value
            if old := entries.values.get(key):
                kept = value if old[0] == value else b""
                entries.drop(key)
            entries.values[key] = kept, expires
            entries.size += len(kept) + OVERHEAD
        while (excess := sum(each.size for each in self._by_token.values()) - max_bytes) > 0:
            fullest = max(self._by_token.values(), key=lambda each: each.size)
            goal = max(fullest.size - excess, fullest.size // 2)
            while fullest.size > goal:
                fullest.drop(next(iter(fullest.values)))

    async def get(self, token: str, keys: Sequence[str]) -> dict[str, bytes]:
        values, now = self._by_token.get(token, _TokenEntries()).values, self._clock.now()
        return {key: found[0] for key in keys if (found := values.get(key)) and found[1] > now}

    async def sweep(self) -> None:
        now = self._clock.now()
        for token, entries in list(self._by_token.items()):
            while (oldest := next(iter(entries.values.items()), None)) and oldest[1][1] <= now:
                entries.drop(oldest[0])
            if not entries.values:
                del self._by_token[token]
