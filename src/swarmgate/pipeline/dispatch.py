"""Sends a call to its connector, keeps its timeouts, and relays the notifications and questions that come back."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec import Struct

from swarmgate.capacity.replies import Claim, NoRoom
from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.catalogue.health import Health
from swarmgate.catalogue.maskers import Maskers
from swarmgate.clock import Clock, Timer
from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration
from swarmgate.connectors.base import Answers, Caller, CallerRefused, ConnectorError, NotSent, ReplyTooLarge, Request
from swarmgate.connectors.scopes import InsufficientScope
from swarmgate.masking import Tally
from swarmgate.masking.long_texts import mask_without_blocking, masked_notification
from swarmgate.pipeline.call import TOOL_CALL, Call, Delivery
from swarmgate.pipeline.chain import Chain, Guards
from swarmgate.pipeline.markers import refused_marker
from swarmgate.pipeline.refusals import outcome_unknown, token_ended, unavailable
from swarmgate.pipeline.resolve import requested_entry
from swarmgate.pipeline.shielded_write import ShieldedWrite
from swarmgate.protocol import eras
from swarmgate.protocol.delegation import PERSON
from swarmgate.protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MISSING_CAPABILITY,
    Json,
    RpcError,
    is_id,
    meta_of,
)
from swarmgate.protocol.refusal import Code, Refusal, busy

_MAX_INPUTS = 1000  # Each question is kept until the call is recorded.


def check_caller(call: Call, now: float) -> None:
    """Raise if the caller has left or its token has ended. It runs on arrival, and again just before sending."""
    if call.cancelled:
        raise asyncio.CancelledError
    if reason := call.token.invalid_reason(now):
        raise token_ended(reason)


def refuse_if_paused(backend: Backend, tool: CatalogueEntry) -> None:
    for health in (backend.health, backend.slow.get(tool.listed.get("name"))):
        if health and (pause := health.pause_left()):
            raise unavailable(backend.name, f"keeps failing; last time it {health.last_error}", pause)


def delegation_claims(call: Call) -> Json:
    """What a delegation token may say about a call. `delegation_token` drops the person unless it is asked for."""
    claims = {"agent": call.agent.id, "traceparent": call.trace.fields()["traceparent"], **call.claims}
    return claims | {PERSON: person} if (person := call.token.person()) else claims


def request_for(call: Call, backend: Backend, caller: Caller) -> Request:
    """Return the request as the connector is to get it: under its own names, and without what was for the gateway."""
    tool = call.tool
    params = call.params.copy()
    params.pop("task", None)  # A task's result would be fetched outside the pipeline.
    if eras.HOP_KEYS.issuperset(meta := meta_of(params)):
        params["_meta"] = {}
    else:
        params["_meta"] = {key: value for key, value in meta.items() if key not in eras.HOP_KEYS}
    if call.method in (TOOL_CALL, "prompts/get"):
        params["name"] = tool.own_name
    elif call.method == "completion/complete" and requested_entry(call)[0] == "prompt":
        params["ref"] = {**params["ref"], "name": tool.own_name}
    return Request(
        call.method,
        params,
        call.agent,
        caller,
        call.trace,
        tool.verb == "query",
        call.capabilities,
        call.log_level,
        tool.param_headers,
        delegation_claims(call) if backend.connector.config.delegation else {},
    )


class Dispatch(Struct, eq=False):
    """One call's time with its connector. It is the `Caller` that the connector talks back to.

    The timeout starts again with each sign of progress, but never runs past the ceiling. When it runs out, it cancels
    the call's task, as `asyncio.timeout` would, which cannot be restarted on an injected clock.
    """

    _call: Call
    _backend: Backend
    _chain: Chain
    _guards: Guards
    _maskers: Maskers
    _clock: Clock
    _limits: Limits
    _timeout: float = 0.0
    _ceiling: float = 0.0
    _ends: float = 0.0  # The ceiling is reached at this time.
    _due: float = 0.0  # Once the timeout has started again, it runs out at this time.
    _at_ceiling: bool = False  # The running timer stands for the ceiling, and not for the timeout.
    _timer: Timer | None = None
    _expired: bool = False
    _shielded: ShieldedWrite | None = None
    _questions: int = 0  # The client has yet to answer this many requests for input.
    _relay_error: Exception | None = None
    _claim: Claim | None = None

    async def run(self, request: Request) -> Json:
        call, backend = self._call, self._backend
        health, slow, ticket, slow_ticket = backend.health, backend.slow, 0, 0
        if health.failures or slow:
            refuse_if_paused(backend, call.tool)
            ticket = health.attempt()
            slow_ticket = own.attempt() if (own := slow.get(call.tool.listed.get("name"))) else 0
        self._start_timer()
        try:
            if call.must_finish:
                self._shielded = ShieldedWrite(call, self._clock, self._ends)
                result = await self._shielded.run(backend.request(request))
            else:
                result = await backend.connector.request(request)
        except RpcError:
            self._answered()
            raise
        except ReplyTooLarge as error:
            self._answered()
            raise self._too_large(error) from None
        except NoRoom:
            self._answered()
            raise self._no_room() from None
        except ConnectorError as error:
            if isinstance(error, NotSent) and not error.was_redirected:
                call.delivery = Delivery.NOT_SENT
                if isinstance(error, InsufficientScope):
                    health.succeeded()
                if isinstance(error, CallerRefused):
                    raise error.refusal(backend.name) from None
            if not self._fails_alone():
                health.failed(ticket, backend.connector.context.mask(backend.name, str(error)))
            if call.may_have_written:
                raise outcome_unknown(f"The connector {backend.name} {error}.") from None
            raise unavailable(backend.name, str(error)) from None
        except (TimeoutError, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and not self._only_expired():
                raise
            if call.sent and not (self._questions or self._at_ceiling or self._relay_error or self._fails_alone()):
                own = slow.setdefault(call.tool.listed.get("name"), Health(self._clock, self._limits))
                own.failed(slow_ticket, "did not answer in time")
            raise self._timed_out() from None
        else:
            self._answered()
            if slow:
                slow.pop(call.tool.listed.get("name"), None)
            return result
        finally:
            if self._timer:
                self._timer.cancel()
                self._timer = None
            elif self._expired and call.task:
                call.task.uncancel()
            if call.delivery is Delivery.SENT:
                call.delivery = Delivery.UNKNOWN
            if self._claim:
                self._claim.release()
            if self._relay_error:
                raise self._relay_error

    def _fails_alone(self) -> bool:
        """Whether the call has a login or a child of its caller's own, so that its failure says nothing of others'."""
        backend = self._backend
        return bool(backend.personal or (self._call.agent.workspace and backend.connector.follows_caller))

    def _start_timer(self) -> None:
        timeout, self._ceiling = self._limits.call_timeout, self._limits.call_ceiling
        if own := self._call.tool.rule.timeout:
            timeout = own + self._backend.connector.extra_time
            self._ceiling = max(self._ceiling, timeout)
        self._timeout, self._ends = timeout, self._clock.now() + self._ceiling
        if self._ceiling < timeout:
            timeout, self._at_ceiling = self._ceiling, True
        assert self._call.task
        self._timer = self._clock.lazy_timer(self._call.task.get_loop(), timeout, self._expire)

    def _expire(self) -> None:
        self._timer, self._expired = None, True
        if task := self._call.task:
            task.cancel()

    def _only_expired(self) -> bool:
        """Whether it was the timer, and nobody else, that cancelled the call's task."""
        return self._expired and self._call.task is not None and self._call.task.cancelling() == 1

    def _answered(self) -> None:
        if self._backend.health.failures:
            self._backend.health.succeeded()
        if self._call.delivery:  # A connector may also answer by itself, without sending anything.
            self._call.delivery = Delivery.ANSWERED

    def sending(self) -> None:
        call = self._call
        check_caller(call, self._clock.now())
        for recheck in self._chain.recheck:
            recheck(call)
        call.delivery = Delivery.SENT

    @contextmanager
    def waiting(self) -> Iterator[None]:
        with self._call.waiting():
            # The wait must be long enough for a call ahead in the queue to hang, and for its child to be ended.
            self._keep_alive(2 * (self._timeout + self._limits.child_grace))
            yield
        self._keep_alive()  # The time in a queue is not taken from the time that the upstream has to answer.

    def time_left(self) -> float:
        due = self._due or self._ends - self._ceiling + self._timeout
        return min(due, self._ends) - self._clock.now()

    async def make_room(self, size: int, whole: int | None = None) -> None:
        holder = self._call.token.id, self._backend.name
        self._claim = self._claim or self._backend.connector.context.replies.claim(holder)
        await self._claim.grown_to(size, whole)

    async def mask_error(self, text: str) -> str:
        masker = self._call.masker(self._maskers)

        def mask(tally: Tally) -> str:
            return str(masker.weak_words.hide(masker.text(text, tally), tally))

        return await mask_without_blocking(mask, text, self._call.record.masked)

    def _keep_alive(self, timeout: float = 0) -> None:
        timeout = timeout or (self._limits.input_wait if self._questions else self._timeout)
        left = self._ends - self._clock.now()
        self._at_ceiling, self._due = left < timeout, self._clock.now() + timeout
        if self._timer:
            self._timer.cancel()
            self._timer = self._clock.call_later(0 if self._relay_error else max(0, min(timeout, left)), self._expire)

    def _fail(self, error: Exception) -> None:
        """End this call alone: `notify` and `ask` run in the connector's tasks, which other calls depend on."""
        self._relay_error = error
        self._keep_alive()

    def notify(self, method: str, params: Json) -> None:
        try:
            self._relay(method, params)
        except Exception as error:
            self._fail(error)

    def _relay(self, method: str, params: Json) -> None:
        call = self._call
        if method == eras.PROGRESS:
            if not self._questions:
                self._keep_alive()
            if not is_id(token := meta_of(call.params).get("progressToken")):
                return
            masked = {**self._masked_notification(method, params), "progressToken": token}
        elif method == eras.LOG_MESSAGE and not eras.passes_level(params.get("level"), call.log_level):
            return
        else:
            masked = self._masked_notification(method, params)
        call.client.notify(method, masked)

    def _masked_notification(self, method: str, params: Json) -> Json:
        return masked_notification(self._call.masker(self._maskers), method, params, self._call.record.masked)

    async def ask(self, requests: dict[str, Json]) -> Answers:
        call = self._call
        if missing := eras.missing_capabilities(requests, call.capabilities):
            names = (".".join([name, *parts]) for name, parts in missing.items())
            message = f"This call needs a client that supports {' and '.join(names)}."
            raise RpcError(MISSING_CAPABILITY, message, {"requiredCapabilities": missing})
        try:
            masked = await mask_without_blocking(partial(self._masked, requests), requests, call.record.masked)
        except Exception as error:
            self._fail(error)
            raise RpcError(INTERNAL_ERROR, "The gateway could not pass this request on.") from None
        if len(call.record.inputs) + len(masked) > _MAX_INPUTS:
            raise RpcError(INVALID_PARAMS, f"One call may ask the client for input {_MAX_INPUTS} times.")
        first = len(call.record.inputs)
        call.record.inputs += [(request, None) for request in masked.values()]
        self._questions += 1
        self._keep_alive()
        try:
            with call.waiting():
                answers = await (self._shielded or call.client).ask(masked)
        except Refusal as crowded:
            self._fail(outcome_unknown(crowded.message) if call.may_have_written else crowded)
            raise RpcError(INTERNAL_ERROR, "The gateway could not pass this request on.") from None
        finally:
            if call.task and not call.task.cancelling():  # Otherwise the count shows what the call was waiting for.
                self._questions -= 1
                self._keep_alive()
        for place, (key, request) in enumerate(masked.items(), first):
            if isinstance(answer := answers.get(key), dict):
                call.record.inputs[place] = request, answer
        given = [[each.message, each.data] if isinstance(each, RpcError) else each for each in answers.values()]
        if refusal := await self._guards.screen_input(call.token, given, call.trace):
            call.stopped_by = call.stopped_by or refusal
            self._fail(refusal)
            raise RpcError(INTERNAL_ERROR, "The gateway withheld the client's answer.")
        if await refused_marker(call.tool, [answer for answer in answers.values() if isinstance(answer, dict)]):
            raise RpcError(INVALID_PARAMS, "The client's answer holds a masking marker, so it was withheld.")
        return answers

    def _masked(self, requests: dict[str, Json], tally: Tally) -> dict[str, Json]:
        mask = self._call.masker(self._maskers).message
        return {
            key: {**request, "params": mask(request["method"], params, tally)}
            if isinstance(params := request.get("params"), dict)
            else {"method": request["method"]}
            for key, request in requests.items()
        }

    def _timed_out(self) -> Refusal:
        if not self._call.sent:
            return busy(f"The connector {self._backend.name} was busy with other calls, so this one was not sent.")
        if self._at_ceiling:
            what = f"The call was still running after {show_duration(self._ceiling)} (limits.call_ceiling)."
        elif self._questions:
            what = f"The client did not answer a request for input within {show_duration(self._limits.input_wait)}."
        else:
            what = f"{self._call.tool.name} gave no answer and no progress for {show_duration(self._timeout)}."
        if self._call.may_have_written:
            return outcome_unknown(what)
        return Refusal(Code.TIMEOUT, what, "Nothing was changed. Try once more, asking for less if you can.")

    def _no_room(self) -> Refusal:
        why = "sent a large reply while too many others were waiting to be read (limits.bytes_in_flight)"
        if self._call.may_have_written:
            return self._too_large(ReplyTooLarge(why))
        return busy(f"The connector {self._backend.name} {why}.")

    def _too_large(self, error: ReplyTooLarge) -> Refusal:
        recovery = "Ask for less: use a filter, a limit or a page."
        if self._call.may_have_written:
            recovery = "The call itself ran, so do not repeat it. Read the current state instead."
        return Refusal(Code.RESPONSE_TOO_LARGE, f"The connector {self._backend.name} {error}.", recovery)
