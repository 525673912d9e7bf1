"""The ladder that the gateway climbs as memory runs short: warn, close what is idle, put sessions to sleep sooner."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from swarmgate.config.limits import Limits
from swarmgate.connectors.resource_pool import ResourcePool

log = logging.getLogger(__name__)


class MemoryPressure:
    def __init__(self, limits: Limits, gauge: Callable[[], float], pools: Sequence[ResourcePool]) -> None:
        self.gauge = gauge  # the share of the limit that is in use
        self.pressure = 0.0
        self._limits = limits
        self._pools = pools

    @property
    def session_idle(self) -> float:
        limits = self._limits
        pressed = self.pressure >= limits.memory_pressure
        return min(limits.session_idle, limits.session_idle_pressured) if pressed else limits.session_idle

    async def climb(self) -> None:
        before, self.pressure = self.pressure, await asyncio.to_thread(self.gauge)
        if before < self._limits.memory_warn <= self.pressure:
            log.warning("Memory is at %.0f%% of its limit, children included.", self.pressure * 100)
        if self.pressure >= self._limits.memory_evict:
            await self._evict()

    async def _evict(self) -> None:
        """The oldest first. Batches grow, since an upstream session frees little and measuring is slow."""
        closed = 0
        while self.pressure >= self._limits.memory_warn:
            idle = sorted((each for pool in self._pools for each in pool.idle()), key=lambda each: each.last_used)
            if not (batch := idle[: 1 + closed // 4]):
                break
            for resident in batch:
                resident.evict()
            await asyncio.gather(*(resident.close() for resident in batch))
            closed += len(batch)
            self.pressure = await asyncio.to_thread(self.gauge)
        if closed:
            log.warning("Closed %d idle children and connections. Memory is at %.0f%%.", closed, self.pressure * 100)
