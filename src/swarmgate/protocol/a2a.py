"""A2A 1.0 over JSON-RPC: its names, and the messages that the gateway reads. Unknown fields are ignored."""

from enum import StrEnum
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET

from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    RpcError,
)

VERSION = "1.0"
VERSION_HEADER = "a2a-version"
CARD_PATH = "/.well-known/agent-card.json"
BINDING = "JSONRPC"

TASK_NOT_FOUND = -32001
NOT_CANCELABLE = -32002
NO_PUSH = -32003
UNSUPPORTED_OPERATION = -32004
UNSUPPORTED_CONTENT = -32005
UNSUPPORTED_VERSION = -32009
# An error's reason is its name in the specification, in upper snake case and without "Error".
_REASONS = {
    TASK_NOT_FOUND: "TASK_NOT_FOUND",
    NOT_CANCELABLE: "TASK_NOT_CANCELABLE",
    NO_PUSH: "PUSH_NOTIFICATION_NOT_SUPPORTED",
    UNSUPPORTED_OPERATION: "UNSUPPORTED_OPERATION",
    UNSUPPORTED_CONTENT: "CONTENT_TYPE_NOT_SUPPORTED",
    UNSUPPORTED_VERSION: "VERSION_NOT_SUPPORTED",
    PARSE_ERROR: "JSON_PARSE",
    INVALID_REQUEST: "INVALID_REQUEST",
    METHOD_NOT_FOUND: "METHOD_NOT_FOUND",
    INVALID_PARAMS: "INVALID_PARAMS",
    INTERNAL_ERROR: "INTERNAL_ERROR",
}
# A2A has no errors for these HTTP statuses, so their reasons are the names that google.rpc.Code gives them.
_HTTP_REASONS = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}

EXACT = 2**53  # From this number on, a double no longer holds every integer.

T = TypeVar("T")


class State(StrEnum):
    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    REJECTED = "TASK_STATE_REJECTED"

    @property
    def is_final(self) -> bool:
        return self in (State.COMPLETED, State.FAILED, State.CANCELED, State.REJECTED)

    @property
    def is_settled(self) -> bool:
        """Whether the task stays in this state unless the client acts."""
        return self.is_final or self in (State.INPUT_REQUIRED, State.AUTH_REQUIRED)

    @property
    def word(self) -> str:
        return self.name.lower()


class A2aObject(msgspec.Struct, rename="camel", kw_only=True):
    """The base of A2A's objects. As in ProtoJSON, a field that is left out has its type's empty value."""


class Part(A2aObject):
    text: str | None = None
    raw: str | None = None
    url: str | None = None
    data: Any = UNSET
    media_type: str | None = None
    filename: str | None = None


class Message(A2aObject):
    parts: list[Part] = msgspec.field(default_factory=list)
    context_id: str | None = None
    task_id: str | None = None


class Artifact(A2aObject):
    artifact_id: str = ""
    name: str | None = None
    parts: list[Part] = msgspec.field(default_factory=list)


class Status(A2aObject):
    state: State = State.UNSPECIFIED
    message: Message | None = None


class Task(A2aObject):
    id: str
    status: Status
    context_id: str | None = None
    artifacts: list[Artifact] | None = None


class StatusUpdate(A2aObject):
    task_id: str
    status: Status
    context_id: str | None = None


class ArtifactUpdate(A2aObject):
    task_id: str
    artifact: Artifact
    context_id: str | None = None
    append: bool | None = None


class Event(A2aObject):
    """The answer to `SendMessage`, or one event of a stream. One field is set."""

    task: Task | None = None
    message: Message | None = None
    status_update: StatusUpdate | None = None
    artifact_update: ArtifactUpdate | None = None


def read(value: Any, shape: type[T]) -> T:
    """Convert parsed JSON to one of A2A's objects. Raises `RpcError` if it does not fit."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        # The reason may quote a value, and a part of one would escape masking.
        reason = str(error) if len(str(error)) <= 300 else "a very long value is not one that its field allows"
        raise RpcError(INVALID_PARAMS, f"This is not valid A2A {VERSION}: {reason}.") from None


def with_details(error: RpcError) -> RpcError:
    """Give an error its `ErrorInfo`, in the list of typed objects that is an A2A error's data (section 9.5)."""
    if isinstance(error.data, dict) and eras.ERROR in error.data:
        reason, domain = error.data[eras.ERROR], "swarmgate"
    else:
        reason, domain = _REASONS.get(error.code, _REASONS[INTERNAL_ERROR]), "a2a-protocol.org"
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": domain}
    return RpcError(error.code, error.message, [info])


def with_http_details(error: RpcError, status: int) -> RpcError:
    """Like `with_details`, for an error that is sent with a failing HTTP status."""
    data = {eras.ERROR: _HTTP_REASONS[status]} if status in _HTTP_REASONS else None
    return with_details(RpcError(UNSUPPORTED_CONTENT if status == 415 else error.code, error.message, data))


def is_spoken(version: str) -> bool:
    """Say whether the gateway speaks this version of A2A. A patch number changes nothing on the wire."""
    return version.strip().split(".")[:2] == VERSION.split(".")


def with_integers(value: Any) -> Any:
    """Turn whole floats into integers. Peers that are built on protobuf write 42 as 42.0."""
    if isinstance(value, dict):
        return {key: with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < EXACT else value
