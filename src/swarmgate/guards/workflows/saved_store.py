"""A single gateway's workflow store, which also saves each move, so that a restart loses no agent's place."""

from contextlib import nullcontext, suppress

from swarmgate.capacity.calls import Waiting
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.guards.workflows.store import MemoryWorkflows, WorkflowLease, WrongState
from swarmgate.protocol.workflow import GateSpec
from swarmgate.storage.saved import Name, SavedValues, UnusableFile


class SavedWorkflows(MemoryWorkflows):
    def __init__(self, clock: Clock, limits: Limits, saved: SavedValues) -> None:
        super().__init__(clock, limits)
        self._saved = saved

    def _restore(self, values: list[tuple[Name, bytes]]) -> None:
        for (token_id, label, workflow), state in values:
            super()._put(token_id, (label, workflow), state.decode())

    async def places(self) -> list[tuple[str, str, str, str]]:
        """Return the token, label, workflow and state of every place. Each token's oldest comes first."""
        await self._saved.load(self._restore)
        return [(token_id, *key, state) for token_id, states in self._states.items() for key, state in states.items()]

    async def enter(
        self, token_id: str, label: str, workflow: str, gate: GateSpec, waiting: Waiting = nullcontext
    ) -> WorkflowLease | WrongState | None:
        """No step is let through while the places cannot be read, or an earlier move cannot be written."""
        try:
            await self._saved.load(self._restore)
            if self._saved.failure:
                await self._saved.save()
        except UnusableFile as error:
            raise error.refusal() from None
        return await super().enter(token_id, label, workflow, gate, waiting)

    async def leave(self, lease: WorkflowLease, succeeded: bool) -> None:
        """The agent's next step waits until this move is on disk."""
        try:
            if succeeded and lease.leads_to is not None:
                self._put(lease.token_id, (lease.label, lease.workflow), lease.leads_to)
                self._saved.put((lease.token_id, lease.label, lease.workflow), lease.leads_to.encode())
                await self._saved.save()
        finally:
            await super().leave(lease, succeeded=False)

    async def forget(self, token_id: str, label: str) -> None:
        """Only a session's agent is forgotten. A session ends with its process, so its places are in memory."""
        if token_id in self._states:
            await super().forget(token_id, label)
            with suppress(UnusableFile):  # The session ends all the same, and the next step tries again.
                await self._saved.save()

    async def close(self) -> None:
        await self._saved.close()

    def _drop(self, token_id: str, key: tuple[str, str]) -> None:
        if key in self._states.get(token_id, ()):
            self._saved.put((token_id, *key), None)
        super()._drop(token_id, key)
