"""Bounding what is kept alive between calls, such as children, upstream sessions and isolates."""

from typing import Protocol

from swarmgate.clock import Clock
from swarmgate.protocol.refusal import Code, Refusal


class PooledResource(Protocol):
    """Something that a connector keeps alive, and that can be closed when it is not in use."""

    last_used: float

    @property
    def busy(self) -> bool:
        """Whether a call is using it. A busy resource is never evicted."""

    @property
    def watched(self) -> bool:
        """Whether someone is listening to it. If so, being idle does not end it."""

    def evict(self) -> None:
        """Start closing, and call `ResourcePool.leave` at once."""

    async def close(self) -> None:
        """Close it, and return once its memory is free."""


class ResourcePool:
    """Holds one kind of resource, of all connectors, under the limit that `setting` names."""

    def __init__(self, clock: Clock, setting: str, cap: int) -> None:
        self._clock = clock
        self._setting = setting
        self._cap = cap
        self._all: set[PooledResource] = set()

    def __len__(self) -> int:
        return len(self._all)

    def admit(self, resource: PooledResource) -> None:
        """Add a resource. A full pool evicts an idle one, or refuses the call if there is none."""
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
        self._all.add(resource)

    def leave(self, resource: PooledResource) -> None:
        self._all.discard(resource)

    def idle(self) -> list[PooledResource]:
        """The idle resources in the order of eviction: the longest idle first, and watched ones last."""
        return sorted((each for each in self._all if not each.busy), key=lambda each: (each.watched, each.last_used))

    def sweep(self, idle_for: float) -> None:
        """Evict what nobody has used for `idle_for` seconds, unless it is watched."""
        oldest = self._clock.now() - idle_for
        for resource in self.idle():
            if resource.last_used <= oldest and not resource.watched:
                resource.evict()
