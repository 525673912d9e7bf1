"""Turns a stored task into A2A's JSON."""

from datetime import UTC, datetime
from uuid import uuid4

from msgspec import Raw

from swarmgate.a2a_tasks.store import StoredTask
from swarmgate.pipeline.refusals import outcome_unknown
from swarmgate.protocol.a2a_parts import parts_of
from swarmgate.protocol.jsonrpc import Json, encode

_LOST = outcome_unknown("The gateway that ran this task stopped before it knew the result.").to_result()


def message(task: StoredTask, parts: list[Json], metadata: Json | None = None, id: str | None = None) -> bytes:
    """Return an encoded message from the gateway about a task."""
    body: Json = {"messageId": id or str(uuid4()), "role": "ROLE_AGENT", **_ids(task), "parts": parts}
    return encode(body | ({"metadata": metadata} if metadata else {}))


def _ids(task: StoredTask) -> Json:
    return {"taskId": task.id, "contextId": task.context_id}


def _status(task: StoredTask) -> Json:
    when = datetime.fromtimestamp(task.updated, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    body = message(task, parts_of(_LOST), _LOST["_meta"], f"{task.id}-lost") if task.is_lost else task.message
    return {"state": task.state, "timestamp": when, **({"message": Raw(body)} if body else {})}


def whole(task: StoredTask, with_artifacts: bool = True) -> Json:
    """Return a task as an A2A `Task` object."""
    shown: Json = {"id": task.id, "contextId": task.context_id, "status": _status(task)}
    if with_artifacts:
        shown["artifacts"] = [Raw(task.artifact)] if task.artifact else []
    return shown


def events(task: StoredTask) -> list[Json]:
    """Return the stream events for one update of a task."""
    artifact = {"artifactUpdate": {**_ids(task), "artifact": Raw(task.artifact), "lastChunk": True}}
    return [*([artifact] if task.artifact else []), {"statusUpdate": {**_ids(task), "status": _status(task)}}]
