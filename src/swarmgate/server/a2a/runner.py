"""One task on the replica that runs it: the `Client` of its call, which speaks to the caller only through the store."""

import asyncio
import logging
from dataclasses import replace
from itertools import count

from swarmgate.a2a_tasks.store import StoredTask
from swarmgate.connectors.base import Answers
from swarmgate.gateway import Gateway
from swarmgate.pipeline.call import Call, SilentChannel
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.a2a import State
from swarmgate.protocol.a2a_parts import parts_of
from swarmgate.protocol.jsonrpc import Json, RpcError, encode, meta_of
from swarmgate.protocol.refusal import Outcome
from swarmgate.server.a2a import views
from swarmgate.server.a2a.requests import HOW_TO_CALL, how_to_answer

log = logging.getLogger(__name__)

CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}}  # what an A2A client can be asked for


class Runner:
    def __init__(self, gateway: Gateway, call: Call, task: StoredTask, is_new_agent: bool) -> None:
        self.present = False  # while the request that began the task is waiting for its result
        self._gateway = gateway
        self._store = gateway.a2a_tasks
        self._call = call
        self._task = task
        self._is_new_agent = is_new_agent
        self._unsaid: list[StoredTask] = []
        self._speaking = asyncio.Lock()  # keeps updates in order
        self._asking = asyncio.Lock()  # a task has one status, so it puts one set of questions at a time
        self._questions: dict[str, asyncio.Future[Json]] = {}
        self._numbers = count(1)  # a key is never used twice, so an answer sent twice cannot settle a later question

    async def run(self) -> None:
        gateway, call = self._gateway, self._call
        call.client, obeying = self, gateway.tasks.spawn(self._obey())
        last = None
        try:
            self._say(State.WORKING)
            last = self._ended(await gateway.pipeline.run(call))
        finally:
            obeying.cancel()
            call.client = SilentChannel()  # leaves no cycle for the garbage collector
            self._unsaid.append(last or self._task.lost(gateway.clock.now()))
            await self._speak()

    async def _obey(self) -> None:
        """A call that can no longer be commanded must not go on."""
        try:
            while (answers := (await self._store.next_command(self._task)).answers) is not None:
                for key, answer in jsonrpc.decode(answers, self._gateway.limits.json_depth).items():
                    if (waiting := self._questions.get(key)) and not waiting.done():
                        waiting.set_result(answer)
        except Exception:
            log.exception("The task store failed, so a task is cancelled")
        self._call.cancel()

    def _now(self, state: State, parts: list[Json] | None = None, metadata: Json | None = None) -> StoredTask:
        message = views.message(self._task, parts, metadata) if parts else b""
        return replace(self._task, updated=self._gateway.clock.now(), state=state, message=message)

    def _say(
        self, state: State, parts: list[Json] | None = None, metadata: Json | None = None, asked: tuple[str, ...] = ()
    ) -> None:
        if not self._unsaid:
            self._gateway.tasks.spawn(self._speak())
        elif len(self._unsaid) >= self._gateway.limits.stream_backlog:
            self._unsaid.pop()
        self._unsaid.append(replace(self._now(state, parts, metadata), asked=asked))

    async def _speak(self) -> None:
        async with self._speaking:
            updates, self._unsaid = self._unsaid, []
            for update in updates:
                await self._store.publish(update)

    def notify(self, method: str, params: Json) -> None:
        if method == eras.PROGRESS and not self._questions:
            steps = {key: params[key] for key in ("progress", "total") if key in params}
            text = params.get("message")
            self._say(State.WORKING, [*([{"text": text}] if isinstance(text, str) else []), {"data": steps}])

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
            self._say(State.INPUT_REQUIRED, [*parts, {"data": data}], asked=asked)
            try:
                return {key: await self._questions[shown] for key, shown in keys.items()}
            except asyncio.CancelledError:  # the questions are withdrawn
                self._say(State.WORKING)
                raise
            finally:
                self._questions = {}

    def _ended(self, answer: Json | RpcError) -> StoredTask:
        call = self._call
        if isinstance(answer, RpcError):
            return self._erred(answer)
        parts, metadata = parts_of(answer), meta_of(answer)
        if call.record.code and call.record.code.outcome in (Outcome.POLICY, Outcome.AGENT):
            if self._is_new_agent:
                advice = "Send this task's contextId with your next calls: a message without one begins a new agent."
                parts.append({"text": advice})
            return self._now(State.REJECTED, parts, metadata)
        if answer.get("isError"):
            last = self._now(State.FAILED, parts, metadata)
        else:
            artifact: Json = {"artifactId": "result", "parts": parts, **({"metadata": metadata} if metadata else {})}
            last = replace(self._now(State.COMPLETED), artifact=encode(artifact))
        if call.record.code or (
            self.present and not call.cancelled
        ):  # there are no reads, or the pipeline has counted them
            return last
        return replace(last, reads=tuple(call.reads))

    def _erred(self, error: RpcError) -> StoredTask:
        call = self._call
        if call.cancelled:
            text = "The call had been sent, so it may have taken effect." if call.may_have_written else None
            return self._now(State.CANCELED, [{"text": text or "Nothing was changed."}])
        parts: list[Json] = [{"text": error.message}, {"data": {"error": error.to_json()}}]
        if call.sent:
            return self._now(State.FAILED, parts)
        return self._now(State.REJECTED, [*parts, {"text": HOW_TO_CALL}])
