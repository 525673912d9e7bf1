"""The workflow store in Redis, for a fleet."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import count
from typing import Any

from swarmgate.capacity.calls import Waiting
from swarmgate.config.limits import Limits
from swarmgate.guards.workflows import store
from swarmgate.guards.workflows.store import WorkflowLease, WrongState
from swarmgate.protocol.workflow import GateSpec
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.notifier import Notifier
from swarmgate.storage.redis.script import Script, key_hash, micros

_SCRIPT = Script(__package__, "workflows", uses=("leases", "shares"))
_PLACES_PER_STEP = 1000


class RedisWorkflows:
    def __init__(self, link: RedisLink, notifier: Notifier, limits: Limits) -> None:
        self._link = link
        self._notifier = notifier
        self._limits = limits
        self._lease_length = micros(limits.replica_lease)
        self._numbers = count(1)
        self._leased: set[str] = set()

    def renew(self) -> None:
        self._link.run(_SCRIPT, "renew", list(self._leased), self._lease_length, urgent=False)

    async def enter(
        self, token_id: str, label: str, workflow: str, gate: GateSpec, waiting: Waiting = nullcontext
    ) -> WorkflowLease | WrongState | None:
        id, agent = f"gate:{self._link.replica}:{next(self._numbers)}", key_hash(token_id, label)
        after = {state: state in gate.states and gate.after(state) for state in gate.workflow.states}

        def ask(is_last: bool = False) -> asyncio.Future[Any]:
            rules = gate.workflow.initial, after, self._lease_length
            return self._link.run(_SCRIPT, "enter", id, agent, workflow, *rules, is_last)

        self._leased.add(id)
        try:
            reply = await self._notifier.wait(id, self._limits.state_wait, ask, ask, waiting)
        except BaseException:
            self._leased.discard(id)
            self._link.run(_SCRIPT, "drop", id)  # If this fails too, the lease expires.
            raise
        if reply and reply[0]:
            state = reply[1].decode()
            return WorkflowLease(token_id, label, workflow, None if after[state] == state else gate.after(state), id)
        self._leased.discard(id)
        return WrongState(reply[1].decode()) if reply else None

    async def leave(self, lease: WorkflowLease, succeeded: bool) -> None:
        self._leased.discard(lease.id)
        run = lease.token_id, key_hash(lease.token_id, lease.label), lease.workflow
        leads_to = lease.leads_to if succeeded and lease.leads_to is not None else False
        await self._link.run_or_defer(_SCRIPT, "leave", lease.id, *run, leads_to, store.WORKFLOWS)

    async def forget(self, token_id: str, label: str) -> None:
        await self._link.run_or_defer(_SCRIPT, "forget", token_id, key_hash(token_id, label))

    async def restore(self, places: Sequence[tuple[str, str, str, str]]) -> None:
        """Take over a single gateway's places, each as its token, label, workflow and state."""
        rows = [(token_id, key_hash(token_id, label), *rest) for token_id, label, *rest in places]
        for start in range(0, len(rows), _PLACES_PER_STEP):
            await self._link.run(_SCRIPT, "restore", rows[start : start + _PLACES_PER_STEP], store.WORKFLOWS)

    async def close(self) -> None:
        """The link is closed by its owner."""
