"""Collects what an agent has said about one task, and shows it as a tool result. It does no I/O."""

from itertools import groupby

from msgspec import UNSET

from swarmgate.connectors.a2a.card import GET, SEND
from swarmgate.connectors.a2a.handles import Handles
from swarmgate.protocol.a2a import Artifact, Event, Part, State, Status, with_integers
from swarmgate.protocol.a2a_parts import file_block
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.refusal import text_block

_NEXT_STEP = {
    State.INPUT_REQUIRED: f"Answer with {SEND}, giving this task_id.",
    State.AUTH_REQUIRED: f"Tell a person what the agent needs. Then go on with {SEND}, giving this task_id.",
}


class Progress:
    """The ids, the status and the artifacts of one task, as far as its events have told them."""

    def __init__(self, task_id: str | None = None, context_id: str | None = None) -> None:
        self.task_id = task_id
        self.context_id = context_id
        self.status = Status()
        self._artifacts: dict[str, Artifact] = {}

    def add(self, event: Event) -> None:
        if task := event.task:
            self._set_ids(task.id, task.context_id)
            self.status = task.status
            self._artifacts = {each.artifact_id or f"#{n}": each for n, each in enumerate(task.artifacts or ())}
        elif message := event.message:  # The agent answered without starting a task.
            self._set_ids(message.task_id, message.context_id)
            self.status = Status(state=State.COMPLETED, message=message)
        elif update := event.status_update:
            self._set_ids(update.task_id, update.context_id)
            self.status = update.status
        elif piece := event.artifact_update:
            self._set_ids(piece.task_id, piece.context_id)
            if piece.append and (begun := self._artifacts.get(piece.artifact.artifact_id)):
                begun.parts += piece.artifact.parts
            else:
                self._artifacts[piece.artifact.artifact_id] = piece.artifact

    def _set_ids(self, task_id: str | None, context_id: str | None) -> None:
        self.task_id, self.context_id = task_id or self.task_id, context_id or self.context_id

    @property
    def _status_parts(self) -> list[Part]:
        return self.status.message.parts if self.status.message else []

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self._status_parts if part.text)

    def result(self, handles: Handles, wanted: State = State.COMPLETED) -> Json:
        """Return the tool result. It is an error if the task ended in another state than `wanted`."""
        state, artifacts = self.status.state, self._artifacts.values()
        shown: Json = {
            "state": state.word,
            "task_id": self.task_id and handles.sign("task_id", self.task_id),
            "context_id": self.context_id and handles.sign("context_id", self.context_id),
            "next": None if state.is_final else _NEXT_STEP.get(state, f"Call {GET} later."),
            "text": self.text,
            "data": _data(self._status_parts),
            "artifacts": [
                _without_empty({"name": a.name, "text": _joined_text(a.parts), "data": _data(a.parts)})
                for a in artifacts
            ],
        }
        shown = _without_empty(shown)
        files = filter(
            None, map(file_block, [*self._status_parts, *(part for each in artifacts for part in each.parts)])
        )
        content = [text_block(encode(shown).decode()), *files]
        return {"content": content, "structuredContent": shown, "isError": state.is_final and state is not wanted}


def _without_empty(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _data(parts: list[Part]) -> list[object]:
    return [with_integers(part.data) for part in parts if part.data is not UNSET]


def _joined_text(parts: list[Part]) -> str:
    """Join adjacent text parts. A stream may cut text anywhere, and a value must be whole to be masked."""
    runs = groupby(parts, lambda part: part.text is not None)
    return "\n".join("".join(part.text or "" for part in run) for is_text, run in runs if is_text)
