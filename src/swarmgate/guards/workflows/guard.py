"""Refuses a tool that the agent's workflow does not allow in its present state, and moves the workflow on."""

import asyncio

from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.connectors.base import Agent
from swarmgate.guards.handoff.refusals import CALL
from swarmgate.guards.workflows.store import WorkflowLease, WorkflowStore, WrongState
from swarmgate.pipeline.call import Call
from swarmgate.pipeline.guard import Guard
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.protocol.workflow import GateSpec
from swarmgate.tasks import Tasks

_MOST_NAMED = 50  # A refusal names at most this many tools.


class WorkflowGuard(Guard):
    def __init__(self, store: WorkflowStore, catalogue: Catalogue, tasks: Tasks) -> None:
        self.store = store
        self._catalogue = catalogue
        self._tasks = tasks
        self._unfinished: set[asyncio.Task[None]] = set()  # Each waits for a step whose caller has left.

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return tool.gate is not None

    async def admit(self, call: Call) -> None:
        gate = call.tool.gate
        assert gate is not None
        workflow = f"{call.tool.connector}/{gate.workflow.id or ''}"
        found = await self.store.enter(call.agent.token_id, call.agent.label, workflow, gate, call.waiting)
        if found is None:
            raise Refusal(
                Code.STATE_BUSY,
                f"An earlier step of yours in the workflow of {call.tool.connector} is still running. "
                "Nothing was sent.",
                "Wait for its answer, then call again.",
                retry_after=2,
            )
        if isinstance(found, WrongState):
            raise self._forbidden(call, gate, found.state)
        call.state[WorkflowLease] = found
        call.must_finish |= found.leads_to is not None

    def _forbidden(self, call: Call, gate: GateSpec, state: str) -> Refusal:
        permitted = self._catalogue.permitted("tools", call.token.scopes, call.token.id)
        tools = [each for each in permitted if each.connector == call.tool.connector]
        steps = [
            each.name
            for each in tools
            if each.gate and each.gate.workflow.id == gate.workflow.id and state in each.gate.states
        ]
        allowed = [*steps, *(each.name for each in tools if each.gate is None)][:_MOST_NAMED]
        through = f", through {CALL}" if call.tool.by_handoff or call.tool.by_search else ""
        return Refusal(
            Code.FORBIDDEN,
            f"{call.tool.name} is not allowed while your workflow is in the state {state}. Nothing was sent.",
            f"Go on with one of the tools allowed in this state{through}."
            if steps
            else "None of your tools leads on from this state. Do not retry.",
            actions=allowed,
        )

    def is_at_work(self) -> bool:
        return bool(self._unfinished)

    async def close(self) -> None:
        await self.store.close()

    async def forget(self, agent: Agent) -> None:
        await self.store.forget(agent.token_id, agent.label)

    async def release(self, call: Call, ending: Json | BaseException) -> None:
        """Advance if the tool succeeded: now, or when the upstream has finished."""
        if (lease := call.state.get(WorkflowLease)) is None:
            return
        if call.unfinished:
            self._unfinished.add(task := self._tasks.spawn(self._leave_late(lease, call.unfinished)))
            task.add_done_callback(self._unfinished.discard)
        else:
            await self.store.leave(lease, call.succeeded)

    async def _leave_late(self, lease: WorkflowLease, unfinished: asyncio.Task[Json]) -> None:
        await asyncio.wait([unfinished])
        failed = unfinished.cancelled() or unfinished.exception() or unfinished.result().get("isError")
        await self.store.leave(lease, not failed)
