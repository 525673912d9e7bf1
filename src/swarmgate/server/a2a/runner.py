"""Runs one A2A task's call, and publishes its progress to the task store."""

import asyncio
import logging
from dataclasses import replace
from itertools import count

from swarmgate.a2a_tasks.store import StoredTask
from swarmgate.connectors.base import Answers
from swarmgate.gateway import Gateway
from swarmgate.guards.flow.guard import Brought
from swarmgate.pipeline.call import Call, SilentChannel
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.a2a import State
from swarmgate.protocol.a2a_parts import parts_of
from swarmgate.protocol.jsonrpc import Json, RpcError, encode, meta_of
from swarmgate.protocol.refusal import Outcome
from swarmgate.server.a2a import views
from swarmgate.server.a2a.requests import HOW_TO_CALL, how_to_answer

log = logging.getLogger(__name__)

# An A2A client can be asked only for these kinds of input.
CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}}


class TaskRunner:
    """Runs a task. It is the call's `ClientChannel`, and reaches the caller only through the store."""

    def __init__(self, gateway: Gateway, call: Call, task: StoredTask, is_new_agent: bool) -> None:
        self.present = False  # This is true while the request that began the task waits for its result.
        self._gateway = gateway
        self._store = gateway.a2a_tasks
        self._call = call
        self._task = task
        self._is_new_agent = is_new_agent
        self._unpublished: list[StoredTask] = []
        self._publishing = asyncio.Lock()  # This lock keeps updates in order.
        self._asking = asyncio.Lock()  # A task has one status, so it asks one set of questions at a time.
        self._questions: dict[str, asyncio.Future[Json]] = {}
        self._numbers = count(1)  # No key is used twice, so an answer sent twice cannot settle a later question.

    async def run(self) -> None:
        gateway, call = self._gateway, self._call
        call.client, commands = self, gateway.tasks.spawn(self._take_commands())
        last = None
        try:
            self._queue_update(State.WORKING)
            last = self._final_state(await gateway.pipeline.run(call))
        finally:
            commands.cancel()
            call.client = SilentChannel()  # This breaks a reference cycle, which would wait for the garbage collector.
            self._unpublished.append(last or self._task.lost(gateway.clock.now()))
            await self._publish()

    async def _take_commands(self) -> None:
        """Pass the caller's answers to the call. Cancel it when told to, or when commands can no longer be read."""
        try:
            while (answers := (await self._store.next_command(self._task)).answers) is not None:
                for key, answer in jsonrpc.decode(answers, self._gateway.limits.json_depth).items():
                    if (waiting := self._questions.get(key)) and not waiting.done():
                        waiting.set_result(answer)
        except Exception:
            log.exception("The task store failed, so a task is cancelled")
        self._call.cancel()

    def _in_state(self, state: State, parts: list[Json] | None = None, metadata: Json | None = None) -> StoredTask:
        """Return the task in a new state."""
        message = views.message(self._task, parts, metadata) if parts else b""
        flow = tuple(brought.tags) if (brought := self._call.state.get(Brought)) else ()
        return replace(self._task, updated=self._gateway.clock.now(), state=state, message=message, flow=flow)

    def _queue_update(
        self, state: State, parts: list[Json] | None = None, metadata: Json | None = None, asked: tuple[str, ...] = ()
    ) -> None:
        """Queue an update for publishing. If the queue is full, the update replaces the newest one in it."""
        if not self._unpublished:
            self._gateway.tasks.spawn(self._publish())
        elif len(self._unpublished) >= self._gateway.limits.stream_backlog:
            self._unpublished.pop()
        self._unpublished.append(replace(self._in_state(state, parts, metadata), asked=asked))

    async def _publish(self) -> None:
        async with self._publishing:
            updates, self._unpublished = self._unpublished, []
            for update in updates:
                await self._store.publish(update)

    def notify(self, method: str, params: Json) -> None:
        if method == eras.PROGRESS and not self._questions:
            steps = {key: params[key] for key in ("progress", "total") if key in params}
            text = params.get("message")
            self._queue_update(State.WORKING, [*([{"text": text}] if isinstance(text, str) else []), {"data": steps}])

    async def ask(self, requests: dict[str, Json]) -> Answers:
        if not requests:
            return {}
        async with self._asking:
            keys = {key: str(next(self._numbers)) for key in requests}
            self._questions = {shown: asyncio.Future() for shown in keys.values()}
            asked = tuple(self._questions)
            prose = [str((request.get("params") or {}).get("message", "")) for request in requests.values()]
            data = {"inputRequests": {keys[key]: request for key, request in requests.items()}}
            parts: list[Json] = [{"text": text} for text in (*prose, how_to_answer(asked))]
            self._queue_update(State.INPUT_REQUIRED, [*parts, {"data": data}], asked=asked)
            try:
                return {key: await self._questions[shown] for key, shown in keys.items()}
            except asyncio.CancelledError:  # The questions are withdrawn.
                self._queue_update(State.WORKING)
                raise
            finally:
                self._questions = {}

    def _final_state(self, answer: Json | RpcError) -> StoredTask:
        """Return the task's final state for the pipeline's answer."""
        call = self._call
        if isinstance(answer, RpcError):
            return self._error_state(answer)
        parts, metadata = parts_of(answer), meta_of(answer)
        if call.record.code and call.record.code.outcome in (Outcome.POLICY, Outcome.AGENT):
            if self._is_new_agent:
                advice = "Send this task's contextId with your next calls: a message without one begins a new agent."
                parts.append({"text": advice})
            return self._in_state(State.REJECTED, parts, metadata)
        if answer.get("isError"):
            last = self._in_state(State.FAILED, parts, metadata)
        else:
            artifact: Json = {"artifactId": "result", "parts": parts, **({"metadata": metadata} if metadata else {})}
            last = replace(self._in_state(State.COMPLETED), artifact=encode(artifact))
        # A refused call has no reads, and the pipeline has counted those of a call whose caller is still waiting.
        if call.record.code or (self.present and not call.cancelled):
            return last
        return replace(last, reads=tuple(call.reads))

    def _error_state(self, error: RpcError) -> StoredTask:
        call = self._call
        if call.cancelled:
            text = "The call had been sent, so it may have taken effect." if call.may_have_written else None
            return self._in_state(State.CANCELED, [{"text": text or "Nothing was changed."}])
        parts: list[Json] = [{"text": error.message}, {"data": {"error": error.to_json()}}]
        if call.sent:
            return self._in_state(State.FAILED, parts)
        return self._in_state(State.REJECTED, [*parts, {"text": HOW_TO_CALL}])
