"""What a running gateway does by the clock: it ends what is idle or expired, and what a token may no longer do."""

import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from swarmgate.errors import SwarmgateError
from swarmgate.pipeline.refusals import token_ended
from swarmgate.retention.expiry import expire

if TYPE_CHECKING:
    from swarmgate.app import Gateway

log = logging.getLogger(__name__)

Chore = Callable[[], Awaitable[None]]
_TOKEN_CHECK = 0.25  # seconds between looks at the tokens of open streams and running calls


class Scheduler:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway

    def start(self) -> None:
        gateway = self._gateway
        gateway.tasks.spawn(self._every(_TOKEN_CHECK, self.cut_ended_tokens))
        for chore in (self.sweep, self._expire_bodies, gateway.follower.maintain):  # the last two can take long
            gateway.tasks.spawn(self._every(gateway.limits.sweep_interval, chore))

    async def _every(self, interval: float, chore: Chore) -> None:
        while True:
            await self._gateway.clock.sleep(interval)
            await _attempt(chore)

    async def sweep(self) -> None:
        """A store that is away fails its own part, and the others still run."""
        gateway, live = self._gateway, self._gateway.live
        stored = (
            gateway.following,
            live.budgets,
            live.state,
            live.pages,
            live.tasks,
            live.references,
            gateway.handoffs,
        )
        for chore in (*(each.sweep for each in stored), self._end_idle, gateway.approvals.sweep):
            await _attempt(chore)

    async def _end_idle(self) -> None:
        gateway, host, limits = self._gateway, self._gateway.host, self._gateway.limits
        host.children.sweep(limits.connection_idle)
        host.upstream_sessions.sweep(limits.connection_idle)
        host.isolates.sweep(limits.isolate_idle)
        await host.egress.sweep()
        await gateway.memory.climb()
        gateway.catalogue.refresh_due()
        await gateway.live.sessions.sweep(gateway.memory.session_idle)

    async def _expire_bodies(self) -> None:
        gateway = self._gateway
        if retention := gateway.config.audit.retention:
            await expire(gateway.installation.records, gateway.clock.now() - retention)

    async def cut_ended_tokens(self) -> None:
        gateway, now = self._gateway, self._gateway.clock.now()
        for call in list(gateway.pipeline.running):
            if fault := call.token.fault(now):
                call.cancel(token_ended(fault))
            elif halted := gateway.stops.refusal(call.token.id, call.connector):
                call.cancel(halted)
        for listener in list(gateway.listeners.open):
            if listener.token.fault(now) or listener.token.expired(now):
                listener.end()


async def _attempt(chore: Chore) -> None:
    try:
        await chore()
    except SwarmgateError as error:  # a store is away, which a traceback would not explain
        log.error("Upkeep failed, and will run again. %s", error)
    except Exception:
        log.exception("Upkeep failed, and will run again")
