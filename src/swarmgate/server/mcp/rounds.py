"""Spreads a modern call that needs input over several HTTP requests, while it stays one call in the pipeline.

The call stays open while the client is away, so it is budgeted, sent and recorded once, whichever era its upstream
speaks. `requestState` is a random handle, good once and only for the same token and request.
"""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from swarmgate.clock import Clock, Timer
from swarmgate.config.limits import Limits
from swarmgate.connectors.base import Answers
from swarmgate.pipeline.call import SILENT, Call
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_PARAMS, Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal

Respond = Callable[[Json | RpcError], None]


class RoundReply(Protocol):
    """The reply to the call's latest request, which may have reached another replica."""

    on_disconnect: Callable[[], None] | None

    @property
    def ended(self) -> bool: ...

    def push(self, message: Json) -> None: ...


@dataclass(frozen=True)
class Retry:
    """A request that repeats a call, with the `requestState` and the client's answers."""

    token_id: str
    method: str
    params: Json
    log_level: str | None


class WaitingCalls:
    """The calls that wait for a retry. It may never come, so a token's oldest is ended when it has too many."""

    def __init__(self, clock: Clock, limits: Limits, mark: Callable[[str], str]) -> None:
        self._mark = mark
        self._clock = clock
        self._limits = limits
        self._by_token: dict[str, dict[str, Rounds]] = {}  # Each token's calls are keyed by requestState, oldest first.
        self._expiry: dict[str, Timer] = {}

    def park(self, rounds: "Rounds") -> str:
        """Keep a call until its retry comes, and return the `requestState` that the retry must carry."""
        token_id, state = rounds.call.token.id, self._mark(secrets.token_urlsafe(24))
        parked = self._by_token.setdefault(token_id, {})
        parked[state] = rounds
        # The call itself gives up after `input_wait`. For as long again, a late client is told how it ended.
        self._expiry[state] = self._clock.call_later(2 * self._limits.input_wait, lambda: self._take(token_id, state))
        if len(parked) > (most := max(1, self._limits.calls_in_flight // 4)):
            message = f"This token left {most} newer calls waiting for input (limits.calls_in_flight)."
            refusal = Refusal(Code.SERVER_BUSY, message, "Answer each request for input before making more calls.")
            self._take(token_id, next(iter(parked))).call.cancel(refusal)
        return state

    def claim(self, retry: Retry) -> "Rounds":
        """Remove and return the call that a retry continues. Raises `RpcError` if there is none."""
        state = retry.params["requestState"]
        rounds = self._by_token.get(retry.token_id, {}).get(state) if isinstance(state, str) else None
        identity = eras.retry_identity(retry.method, retry.params)
        if rounds is None or eras.retry_identity(rounds.call.method, rounds.params) != identity:
            raise RpcError(
                INVALID_PARAMS,
                "The requestState is not valid for this request: it was altered, was used already, or has expired. "
                "Start the call again without it.",
            )
        return self._take(retry.token_id, state)

    def _take(self, token_id: str, state: str) -> "Rounds":
        self._expiry.pop(state).cancel()
        rounds = self._by_token[token_id].pop(state)
        if not self._by_token[token_id]:
            del self._by_token[token_id]
        return rounds


class Rounds(Struct, eq=False):
    """The `ClientChannel` of a modern call. Each round is one HTTP request, and ends in questions or in the answer."""

    call: Call
    params: Json  # These are as the client sent them. The call gets others when a handoff's call is unwrapped.
    _waiting: WaitingCalls
    _reply: RoundReply | None  # This is None while the client is away.
    _respond: Respond
    _questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
    _answer: Json | RpcError | None = None

    @property
    def present(self) -> bool:
        return self._reply is not None and not self._reply.ended

    def notify(self, method: str, params: Json) -> None:
        if self._reply:
            self._reply.push(jsonrpc.notification(method, params))

    async def ask(self, requests: dict[str, Json]) -> Answers:
        if self.call.method == "completion/complete":  # A completion's result cannot ask for input.
            return await SILENT.ask(requests)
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
        """End the current round with the questions that have no answer yet, if there are any."""
        unanswered = {key: request for key, (request, answer) in self._questions.items() if not answer.done()}
        if self._reply and unanswered:
            self._reply, state = None, self._waiting.park(self)
            self._respond({"resultType": "input_required", "inputRequests": unanswered, "requestState": state})

    def finish(self, answer: Json | RpcError) -> None:
        if self._reply:
            self._respond(answer)
        else:  # The call ended while the client was away. The client gets the answer if it comes back.
            self._answer = answer

    def resume(self, retry: Retry, reply: RoundReply, respond: Respond) -> None:
        """Begin the next round with a retry's answers."""
        self._reply, self._respond = reply, respond
        reply.on_disconnect = self.call.cancel
        if self._answer is not None:
            return respond(self._answer)
        # The retry has a progress token of its own. It cannot add to what the connector gets, which has been judged.
        judged = {key: value for key, value in self.call.params["_meta"].items() if key not in eras.HOP_KEYS}
        own = {key: value for key, value in retry.params["_meta"].items() if key in eras.HOP_KEYS}
        self.call.params = {**self.call.params, "_meta": judged | own}
        self.call.log_level = retry.log_level
        for key, value in (retry.params.get("inputResponses") or {}).items():
            if key in self._questions and not (answer := self._questions[key][1]).done():
                answer.set_result(value)
        return self._put_questions()
