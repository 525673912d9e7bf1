"""The stage that keeps an agent to the order of a connector's workflow."""

import asyncio

from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.guards.handoff.refusals import CALL
from swarmgate.guards.workflows.store import WorkflowLease, WorkflowStore, WrongState
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.protocol.workflow import GateSpec
from swarmgate.tasks import Tasks

_MOST_NAMED = 50  # tools in one refusal


class WorkflowGuard:
    def __init__(self, store: WorkflowStore, catalogue: Catalogue, tasks: Tasks) -> None:
        self._store = store
        self._catalogue = catalogue
        self._tasks = tasks

    async def enter(self, call: Call, gate: GateSpec) -> None:
        workflow = f"{call.connector}/{gate.workflow.id or ''}"
        found = await self._store.enter(call.agent.token_id, call.agent.label, workflow, gate)
        if found is None:
            raise Refusal(
                Code.STATE_BUSY,
                f"An earlier step of yours in the workflow of {call.connector} is still running. Nothing was sent.",
                "Wait for its answer, then call again.",
                retry_after=2,
            )
        if isinstance(found, WrongState):
            raise self._forbidden(call, gate, found.state)
        call.passage = found

    def _forbidden(self, call: Call, gate: GateSpec, state: str) -> Refusal:
        permitted = self._catalogue.permitted("tools", call.token.scopes)
        tools = [each for each in permitted if each.connector == call.connector]
        steps = [
            each.name
            for each in tools
            if each.gate and each.gate.workflow.id == gate.workflow.id and state in each.gate.states
        ]
        allowed = [*steps, *(each.name for each in tools if each.gate is None)][:_MOST_NAMED]
        through = f", through {CALL}" if call.target.by_handoff else ""
        return Refusal(
            Code.FORBIDDEN,
            f"{call.target.name} is not allowed while your workflow is in the state {state}. Nothing was sent.",
            f"Go on with one of the tools allowed in this state{through}."
            if steps
            else "None of your tools leads on from this state. Do not retry.",
            actions=allowed,
        )

    async def leave(self, call: Call, passage: WorkflowLease) -> None:
        """Advance if the tool succeeded: now, or when the upstream has finished."""
        if call.unfinished:
            self._tasks.spawn(self._leave_late(passage, call.unfinished))
        else:
            await self._store.leave(passage, call.succeeded)

    async def _leave_late(self, passage: WorkflowLease, unfinished: asyncio.Task[Json]) -> None:
        await asyncio.wait([unfinished])
        failed = unfinished.cancelled() or unfinished.exception() or unfinished.result().get("isError")
        await self._store.leave(passage, not failed)
