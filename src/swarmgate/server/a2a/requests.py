"""The shapes of A2A requests, and the parsing of a message into a tool call or into answers."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from swarmgate.protocol import a2a, jsonrpc
from swarmgate.protocol.a2a import A2aObject, Part, State
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError

HOW_TO_CALL = (
    'Send one data part, or one text part of JSON: {"tool": "SKILL_ID", "arguments": {...}}. '
    "GetExtendedAgentCard lists the skills that you may use, with their input schemas."
)
_WIDEST_ID = 2**64  # A larger double is taken for a measurement, whose last digits do not matter.


class IncomingMessage(a2a.Message, kw_only=True):
    message_id: Annotated[str, Meta(min_length=1)]
    role: Literal["ROLE_USER"]


class Configuration(A2aObject):
    return_immediately: bool | None = None
    task_push_notification_config: Json | None = None


class SendMessage(A2aObject):
    message: IncomingMessage
    configuration: Configuration | None = None
    metadata: Json | None = None


class OneTask(A2aObject):
    id: str


class ListTasks(A2aObject):
    context_id: str | None = None
    status: State | None = None
    page_size: Annotated[int, Meta(ge=1, le=100)] | None = None
    page_token: str | None = None
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool | None = None


def tool_call(message: IncomingMessage, max_depth: int) -> Json:
    """Return the params of the `tools/call` that a message stands for."""
    match _payload(message.parts, max_depth, HOW_TO_CALL):
        case {"tool": str(name), **rest} if rest.keys() <= {"arguments"}:
            return {"name": name, "arguments": {} if rest.get("arguments") is None else rest["arguments"]}
    raise RpcError(INVALID_PARAMS, f"The part needs the key tool, and may have no other but arguments. {HOW_TO_CALL}")


def how_to_answer(keys: tuple[str, ...]) -> str:
    example = {"inputResponses": {key: {"action": "accept", "content": {}} for key in keys}}
    return (
        f"Answer with this task's id as taskId and one data part: {jsonrpc.encode(example).decode()}. "
        'Fill in each content as its requestedSchema asks, or give the action "decline".'
    )


def input_responses(message: IncomingMessage, keys: tuple[str, ...], max_depth: int) -> Json:
    """Return the answers in a message, which must answer exactly the questions in `keys`."""
    usage = how_to_answer(keys)
    match _payload(message.parts, max_depth, usage):
        case {"inputResponses": dict(answers)} if answers.keys() == set(keys) and all(
            map(_is_answer, answers.values())
        ):
            return answers
    raise RpcError(INVALID_PARAMS, f"This is not an answer to what the task asks now. {usage}")


def _is_answer(answer: object) -> bool:
    return isinstance(answer, dict) and answer.get("action") in ("accept", "decline", "cancel")


def _payload(parts: list[Part], max_depth: int, usage: str) -> Any:
    """Return the JSON value in a message's only part. An error ends with the advice in `usage`."""
    match parts:
        case [Part(data=data)] if data is not msgspec.UNSET:
            if _holds_rounded(data):
                raise RpcError(
                    INVALID_PARAMS,
                    "The data holds a large whole number written as a double, so its last digits may be lost. "
                    "Send the same JSON as a text part, which keeps every digit.",
                )
            return a2a.with_integers(data)
        case [Part(text=str(text))] if (trimmed := text.lstrip("\ufeff \t\r\n")).startswith("{"):
            try:
                return jsonrpc.decode(trimmed.encode(), max_depth)
            except RpcError as error:
                raise RpcError(INVALID_PARAMS, f"In the text part: {error.message.rstrip('.')}. {usage}") from None
        case [Part(raw=None, url=None)]:
            raise RpcError(INVALID_PARAMS, f"The gateway has no model, so it reads no free text. {usage}")
        case [_]:
            raise RpcError(a2a.UNSUPPORTED_CONTENT, f"The gateway has no model, so it reads no files. {usage}")
    raise RpcError(INVALID_PARAMS, f"The message has {len(parts)} parts. {usage}")


def _holds_rounded(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_rounded, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and a2a.EXACT <= abs(value) <= _WIDEST_ID
