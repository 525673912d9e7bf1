"""A modern call that needs input: one call in the pipeline, spread over several HTTP requests.

The call stays open while the client is away, so it is budgeted, sent and recorded once, whichever era its upstream
speaks. `requestState` is a random handle, good once and only for the same token and request.
"""

import asyncio
import secrets
from collections.abc import Callable

from swarmgate.connectors.base import Answers
from swarmgate.gateway.call import Call
from swarmgate.protocol import jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from swarmgate.serve.mcp.reply import Reply

Respond = Callable[[Json | RpcError], None]


def _identity(call: Call) -> tuple[object, ...]:
    return call.token.id, call.method, call.params.get("name"), call.params.get("uri"), call.arguments


class Rounds:
    """The `Client` of a modern call."""

    def __init__(self, call: Call, waiting: dict[str, "Rounds"], reply: Reply, respond: Respond) -> None:
        self._call = call
        self._waiting = waiting
        self._reply: Reply | None = None
        self._respond = respond
        self._state: str | None = None
        self._questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self._answer: Json | RpcError | None = None
        self._attach(reply, respond)

    def _attach(self, reply: Reply, respond: Respond) -> None:
        self._reply, self._respond = reply, respond
        reply.on_disconnect = self._call.cancel  # in this era, hanging up is the cancellation

    def notify(self, method: str, params: Json) -> None:
        if self._reply:
            self._reply.push(jsonrpc.notification(method, params))

    async def ask(self, requests: dict[str, Json]) -> Answers:
        asked = {}
        for key, request in requests.items():
            shown = key if key not in self._questions else f"{key}-{secrets.token_hex(4)}"
            asked[key] = shown, asyncio.get_running_loop().create_future()
            self._questions[shown] = request, asked[key][1]
        try:
            self._put_questions()
            return {key: await answer for key, (_, answer) in asked.items()}
        finally:
            for shown, _ in asked.values():
                self._questions.pop(shown, None)

    def _put_questions(self) -> None:
        unanswered = {key: request for key, (request, answer) in self._questions.items() if not answer.done()}
        if self._reply and unanswered:
            self._reply, self._state = None, secrets.token_urlsafe(24)
            self._waiting[self._state] = self
            self._respond({"resultType": "input_required", "inputRequests": unanswered, "requestState": self._state})

    def finish(self, answer: Json | RpcError) -> None:
        if self._reply:
            self._respond(answer)
        else:  # it ended while the client was away, which finds out if it comes back
            self._answer = answer

    @property
    def awaits_client(self) -> bool:
        return self._answer is not None

    def forget(self) -> None:
        self._waiting.pop(self._state or "", None)

    @staticmethod
    def resume(waiting: dict[str, "Rounds"], retry: Call, reply: Reply, respond: Respond) -> None:
        state = retry.params["requestState"]
        self = waiting.get(state) if isinstance(state, str) else None
        if self is None or _identity(self._call) != _identity(retry):
            raise RpcError(
                INVALID_PARAMS,
                "The requestState is not valid for this request: it was altered, was used already, or has expired. "
                "Start the call again without it.",
            )
        self.forget()
        self._attach(reply, respond)
        if self._answer is not None:
            return respond(self._answer)
        if "progressToken" in (meta := jsonrpc.meta_of(retry.params)):
            self._call.params = {**self._call.params, "_meta": meta}
        for key, value in (retry.params.get("inputResponses") or {}).items():
            if key in self._questions and not (answer := self._questions[key][1]).done():
                answer.set_result(value)
        return self._put_questions()
