"""Things kept alive between calls, such as children and upstream sessions, under one cap across connectors."""

from typing import Protocol

from swarmgate.clock import Clock
from swarmgate.protocol.refusal import Code, Refusal


class PooledResource(Protocol):
    last_used: float

    @property
    def busy(self) -> bool:
        """A busy resident is never evicted."""

    @property
    def watched(self) -> bool:
        """Someone is listening to it, so time alone does not end it."""

    def evict(self) -> None:
        """Start closing, and call `Residents.leave` at once."""

    async def close(self) -> None:
        """Returns once its memory is free."""


class ResourcePool:
    def __init__(self, clock: Clock, setting: str, cap: int) -> None:
        self._clock = clock
        self._setting = setting
        self._cap = cap
        self._all: set[PooledResource] = set()

    def __len__(self) -> int:
        return len(self._all)

    def admit(self, resident: PooledResource) -> None:
        if len(self._all) >= self._cap:
            if not (idle := self.idle()):
                raise Refusal(
                    Code.SERVER_BUSY,
                    f"All {self._cap} of the gateway's {self._setting} are in use (limits.{self._setting}). "
                    "The call was not sent.",
                    "Try again in a few seconds.",
                    retry_after=2,
                )
            idle[0].evict()
        self._all.add(resident)

    def leave(self, resident: PooledResource) -> None:
        self._all.discard(resident)

    def idle(self) -> list[PooledResource]:
        """In the order of eviction: the longest idle first, and watched ones last."""
        return sorted((each for each in self._all if not each.busy), key=lambda each: (each.watched, each.last_used))

    def sweep(self, idle_for: float) -> None:
        oldest = self._clock.now() - idle_for
        for resident in self.idle():
            if resident.last_used <= oldest and not resident.watched:
                resident.evict()
