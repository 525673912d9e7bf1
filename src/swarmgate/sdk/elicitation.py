"""Lets a handler ask the user a question, in both protocol eras.

A legacy client is sent a request, and `LegacyQuestions` matches its reply. A modern client gets an `input_required`
result and repeats its call with the answer. Meanwhile `PausedCalls` keeps the handler waiting, so that no part of it
runs twice.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from pydantic import BaseModel

from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError, is_id, meta_of
from swarmgate.sdk.outcomes import ToolError

Notify = Callable[[str, Json], None]
Ask = Callable[[Json], Awaitable[Json]]  # It takes the params of an elicitation, and gives the client's result.

METHOD = "elicitation/create"
_ANSWER_TIME = 3600  # A handler is cancelled if its question has had no answer for this many seconds.
_MAX_PAUSED = 1000


def takes_forms(capabilities: object) -> bool:
    return isinstance(capabilities, dict) and not eras.missing_capabilities({"": {"method": METHOD}}, capabilities)


def no_answer(cause: str) -> ToolError:
    message = f"This needs an answer from the user, but {cause}."
    return ToolError("ELICITATION_UNAVAILABLE", message, recovery="Do not retry. Tell a person.")


def form_schema(form: type[BaseModel]) -> Json:
    """Return a form's `requestedSchema`. Raise TypeError if it has a field that MCP's flat forms cannot show."""
    schema = form.model_json_schema()

    def flat(node: Json) -> Json:
        node = {key: value for key, value in node.items() if value is not None}
        if len(options := [each for each in node.pop("anyOf", ()) if each.get("type") != "null"]) == 1:
            node = flat(options[0]) | node
        if "$ref" in node:
            node = schema["$defs"][node.pop("$ref").rpartition("/")[2]] | node
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if node.get("format") not in (None, "email", "uri", "date", "date-time"):
            del node["format"]
        return node | ({"items": flat(node["items"])} if "items" in node else {})

    fields = {name: flat(each) for name, each in schema["properties"].items()}
    for name, field in fields.items():
        is_choices = field.get("type") == "array" and "enum" in field.get("items", ())
        if not is_choices and field.get("type") not in ("string", "number", "integer", "boolean"):
            raise TypeError(f"{form.__name__}.{name}: a form holds only text, numbers, booleans and choices")
    return {"type": "object", "properties": fields, "required": schema.get("required", [])}


class LegacyQuestions:
    """The questions that legacy clients have yet to answer. Their ids are random, so no other client can answer one."""

    def __init__(self) -> None:
        self._waiting: dict[str, asyncio.Future[Json]] = {}

    async def ask(self, send: Callable[[Json], None], params: Json) -> Json:
        key = secrets.token_urlsafe()
        waiting = self._waiting[key] = asyncio.get_running_loop().create_future()
        try:
            send(jsonrpc.request(key, METHOD, params))
            reply = await waiting
        finally:
            del self._waiting[key]
        if not isinstance(result := reply.get("result"), dict):
            raise no_answer("the client could not ask")
        return result

    def receive(self, reply: Json) -> None:
        if (waiting := self._waiting.get(str(reply.get("id")))) and not waiting.done():
            waiting.set_result(reply)

    def close(self) -> None:
        for waiting in self._waiting.values():
            waiting.cancel()


Work = Callable[[Notify, Ask], Coroutine[Any, Any, Json]]


class _Call:
    """A running handler, which may outlive the request that started it."""

    def __init__(self, identity: tuple[object, ...], work: Work) -> None:
        self.identity = identity
        self.notify: Notify | None = None  # It belongs to the request that is being answered, if there is one.
        self.progress_token: object = None
        self.question: tuple[Json, asyncio.Future[Json]] | None = None
        self._questions: asyncio.Queue[tuple[Json, asyncio.Future[Json]] | None] = asyncio.Queue()
        self.task = asyncio.create_task(work(self._report, self._ask))
        self.task.add_done_callback(lambda _: self._questions.put_nowait(None))

    def _report(self, method: str, params: Json) -> None:
        if self.notify and is_id(self.progress_token):
            self.notify(method, {**params, "progressToken": self.progress_token})

    async def _ask(self, params: Json) -> Json:
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._questions.put_nowait((params, answer))
        return await answer

    async def advance(self, answer: object) -> None:
        """Run until the next question or the end. Without an answer, the open question stands."""
        if self.question and not self.question[1].done():
            if not isinstance(answer, dict):
                return
            self.question[1].set_result(answer)
        try:
            self.question = await self._questions.get()
        except asyncio.CancelledError:
            self.task.cancel()
            raise


class PausedCalls:
    """The calls of modern clients that wait for an answer, each under a random `requestState` that is good once."""

    def __init__(self) -> None:
        self._paused: dict[str, tuple[_Call, asyncio.TimerHandle]] = {}

    async def run(self, method: str, params: Json, notify: Notify, work: Work) -> Json:
        """Start or resume a call, and return its result or its next question."""
        identity = eras.retry_identity(method, params)
        if (state := params.get("requestState")) is None:
            call = _Call(identity, work)
        elif str(state) in self._paused and self._paused[state][0].identity == identity:
            call = self._take(state)
        else:
            raise RpcError(INVALID_PARAMS, "The requestState was used, has expired, or is for another call or process.")
        answers = params.get("inputResponses")
        call.notify, call.progress_token = notify, meta_of(params).get("progressToken")
        await call.advance(answers.get("answer") if isinstance(answers, dict) else None)
        call.notify = None
        if call.question is None:
            return call.task.result()
        if len(self._paused) >= _MAX_PAUSED:
            self._drop(next(iter(self._paused)))
        state = secrets.token_urlsafe()
        self._paused[state] = call, asyncio.get_running_loop().call_later(_ANSWER_TIME, self._drop, state)
        asked = {"answer": {"method": METHOD, "params": call.question[0]}}
        return {"resultType": "input_required", "inputRequests": asked, "requestState": state}

    def _take(self, state: str) -> _Call:
        call, expiry = self._paused.pop(state)
        expiry.cancel()
        return call

    def _drop(self, state: str) -> None:
        self._take(state).task.cancel()

    def close(self) -> None:
        for state in list(self._paused):
            self._drop(state)
