"""Sends one message to an agent, and follows its task until that ends or needs the caller."""

from contextlib import aclosing
from dataclasses import replace
from itertools import count
from uuid import uuid4

from swarmgate.clock import Clock
from swarmgate.connectors.a2a.card import Card
from swarmgate.connectors.a2a.progress import Progress
from swarmgate.connectors.a2a.remote import A2aRequest, RemoteAgent
from swarmgate.connectors.base import Caller, ConnectionLost
from swarmgate.protocol import eras
from swarmgate.protocol.a2a import Event, Task
from swarmgate.protocol.jsonrpc import Json

# A task that is not streamed is polled at intervals that double between these seconds.
_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.05, 2.0


class A2aTurn:
    def __init__(
        self, remote: RemoteAgent, card: Card, a2a_request: A2aRequest, caller: Caller, clock: Clock, progress: Progress
    ) -> None:
        self.progress = progress
        self.is_accepted = False  # The agent has begun to work on the message.
        self._remote = remote
        self._interface = card.interface()
        self._streams = card.capabilities.streaming
        self._a2a_request = a2a_request
        self._caller = caller
        self._clock = clock
        self._steps = count(1)

    async def run(self, parts: list[Json], waits: bool) -> None:
        progress = self.progress
        ids = {"taskId": progress.task_id, "contextId": progress.context_id}
        message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": parts}
        params: Json = {"message": message | {name: id for name, id in ids.items() if id}}
        if waits and self._streams:
            await self._stream(params)
        else:
            # A new task returns at once, because its id is needed to cancel it. An existing task does not, because it
            # would still show its last question.
            params["configuration"] = {"returnImmediately": not (waits and progress.task_id), "historyLength": 0}
            self._on_event(await self._remote.call(self._interface, "SendMessage", params, Event, self._a2a_request))
        if not self.is_accepted:
            raise ConnectionLost("answered with neither a task nor a message")
        if waits:
            await self._poll()

    async def _stream(self, params: Json) -> None:
        progress, is_answer = self.progress, self.progress.task_id is not None
        events = self._remote.stream(self._interface, "SendStreamingMessage", params, Event, self._a2a_request)
        try:
            async with aclosing(events):
                async for event in events:
                    # When the message answers a question, the stream may begin with the task as it was before the
                    # answer.
                    may_be_old = is_answer and not event.status_update
                    self._on_event(event)
                    if progress.status.state.is_final or (progress.status.state.is_settled and not may_be_old):
                        return
        except ConnectionLost:
            if not self.is_accepted:
                raise
        if self.is_accepted:  # The task goes on after its stream has ended.
            await self._get_task()

    async def _poll(self) -> None:
        pause = _MIN_POLL_INTERVAL
        while not self.progress.status.state.is_settled:
            await self._clock.sleep(pause)
            pause = min(2 * pause, _MAX_POLL_INTERVAL)
            await self._get_task()

    async def _get_task(self) -> None:
        params, a2a_request = (
            {"id": self.progress.task_id, "historyLength": 0},
            replace(self._a2a_request, sending=lambda: None),
        )
        self._on_event(Event(task=await self._remote.call(self._interface, "GetTask", params, Task, a2a_request)))

    def _on_event(self, event: Event) -> None:
        if event == Event():
            return
        progress, before = self.progress, self.progress.status
        progress.add(event)
        self.is_accepted = True
        if not progress.status.state.is_settled and not (event.task and progress.status == before):
            text = progress.text or progress.status.state.word
            self._caller.notify(eras.PROGRESS, {"progress": next(self._steps), "message": text})
