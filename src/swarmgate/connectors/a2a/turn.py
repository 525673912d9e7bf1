"""One message to an agent, followed until its task ends or needs the caller."""

from contextlib import aclosing
from dataclasses import replace
from itertools import count
from uuid import uuid4

from swarmgate.clock import Clock
from swarmgate.connectors.a2a.card import Card
from swarmgate.connectors.a2a.progress import Progress
from swarmgate.connectors.a2a.remote import A2aRequest, Remote
from swarmgate.connectors.base import Caller, ConnectionLost
from swarmgate.protocol import eras
from swarmgate.protocol.a2a import Event, Task
from swarmgate.protocol.jsonrpc import Json

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0  # seconds between looks at a task that is not streamed


class A2aTurn:
    def __init__(
        self, remote: Remote, card: Card, errand: A2aRequest, caller: Caller, clock: Clock, known: Progress
    ) -> None:
        self.progress = known
        self.is_taken = False  # the agent has begun on the message
        self._remote = remote
        self._interface = card.interface()
        self._streams = card.capabilities.streaming
        self._errand = errand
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
            # A new task's id is needed at once, to cancel it. An old one would still show its last question.
            params["configuration"] = {"returnImmediately": not (waits and progress.task_id), "historyLength": 0}
            self._hear(await self._remote.call(self._interface, "SendMessage", params, Event, self._errand))
        if not self.is_taken:
            raise ConnectionLost("answered with neither a task nor a message")
        if waits:
            await self._poll()

    async def _stream(self, params: Json) -> None:
        progress, is_answer = self.progress, self.progress.task_id is not None
        events = self._remote.stream(self._interface, "SendStreamingMessage", params, Event, self._errand)
        try:
            async with aclosing(events):
                async for event in events:
                    may_be_old = is_answer and not event.status_update  # the task as it stood before the answer
                    self._hear(event)
                    if progress.status.state.is_final or (progress.status.state.is_settled and not may_be_old):
                        return
        except ConnectionLost:
            if not self.is_taken:
                raise
        if self.is_taken:  # the task outlives its stream
            await self._look()

    async def _poll(self) -> None:
        pause = _FIRST_PAUSE
        while not self.progress.status.state.is_settled:
            await self._clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            await self._look()

    async def _look(self) -> None:
        params, errand = {"id": self.progress.task_id, "historyLength": 0}, replace(self._errand, sending=lambda: None)
        self._hear(Event(task=await self._remote.call(self._interface, "GetTask", params, Task, errand)))

    def _hear(self, event: Event) -> None:
        if event == Event():
            return
        progress, before = self.progress, self.progress.status
        progress.add(event)
        self.is_taken = True
        if not progress.status.state.is_settled and not (event.task and progress.status == before):
            text = progress.text or progress.status.state.word
            self._caller.notify(eras.PROGRESS, {"progress": next(self._steps), "message": text})
