"""The stage that sends a call to its connector, keeps its deadlines, and relays what comes back meanwhile."""

from collections.abc import Callable

from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.catalogue.health import Health
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration
from swarmgate.connectors.base import Answers, ConnectorError, NotSent, ReplyTooLarge, Request
from swarmgate.guards.halts.guard import HaltGuard
from swarmgate.guards.handoff.guard import claims_of
from swarmgate.masking import Masker
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.markers import refused_marker
from swarmgate.pipeline.refusals import busy, outcome_unknown, unavailable
from swarmgate.pipeline.resolve import wanted
from swarmgate.pipeline.shielded_write import ShieldedWrite
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MISSING_CAPABILITY,
    Json,
    RpcError,
    is_id,
    meta_of,
)
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.threads import is_large, run_in_thread

_MAX_INPUTS = 1000  # each is kept until the call is recorded


def refuse_if_paused(backend: Backend, entry: CatalogueEntry) -> None:
    if not backend.health.failures and not backend.slow:
        return
    for health in (backend.health, backend.slow.get(entry.listed.get("name"))):
        if health and (pause := health.pause_left()):
            raise unavailable(backend.name, f"keeps failing; last time it {health.last_error}", pause)


class Dispatch:
    """One call's time with its connector. It is the `Caller` that the connector talks back to."""

    def __init__(
        self,
        call: Call,
        backend: Backend,
        masker: Callable[[Call], Masker],
        clock: Clock,
        limits: Limits,
        recheck: Callable[[Call], None],
        stops: HaltGuard,
    ) -> None:
        self._call = call
        self._backend = backend
        self._masker = masker
        self._clock = clock
        self._limits = limits
        self._recheck = recheck
        self._stops = stops
        own = call.target.rule.timeout and call.target.rule.timeout + backend.connector.grace
        self._patience = own or limits.call_timeout
        self._ceiling = max(limits.call_ceiling, own or 0)
        self._ends = clock.now() + self._ceiling
        self._at_ceiling = self._ceiling < self._patience  # which of the two the deadline stands for
        self._deadline = clock.timeout(min(self._patience, self._ceiling))
        self._steadfast = ShieldedWrite(call, clock, self._ends) if call.is_guarded else None
        self._questions = 0
        self._fault: Exception | None = None

    async def run(self) -> Json:
        call, health = self._call, self._backend.health
        refuse_if_paused(self._backend, call.target)
        name, slow = call.target.listed.get("name"), self._backend.slow
        ticket, slow_ticket = health.attempt(), slow[name].attempt() if name in slow else 0
        try:
            async with self._deadline:
                request = self._backend.request(self._request())
                result = await (self._steadfast.run(request) if self._steadfast else request)
        except RpcError:
            health.succeeded()
            raise
        except ReplyTooLarge as error:
            health.succeeded()
            raise self._too_large(error) from None
        except ConnectorError as error:
            call.sent = call.sent and not isinstance(error, NotSent)
            health.failed(ticket, self._backend.connector.host.mask(self._backend.name, str(error)))
            if call.may_have_written:
                raise outcome_unknown(f"The connector {self._backend.name} {error}.") from None
            raise unavailable(self._backend.name, str(error)) from None
        except TimeoutError:
            if call.sent and not (self._questions or self._at_ceiling or self._fault):
                own = slow.setdefault(name, Health(self._clock, self._limits))
                own.failed(slow_ticket, "did not answer in time")
            raise self._timed_out() from None
        else:
            health.succeeded()
            slow.pop(name, None)
            return result
        finally:
            if self._fault:
                raise self._fault

    def _request(self) -> Request:
        call, entry = self._call, self._call.target
        params = dict(call.params)
        params.pop("task", None)  # a task's result would be fetched outside the pipeline
        params["_meta"] = {key: value for key, value in meta_of(params).items() if key not in eras.HOP_KEYS}
        if call.method == "completion/complete" and wanted(call)[0] == "prompt":
            params["ref"] = {**params["ref"], "name": entry.own_name}
        elif call.method in (TOOL_CALL, "prompts/get"):
            params["name"] = entry.own_name
        is_query = entry.verb == "query"
        return Request(
            call.method,
            params,
            call.agent,
            self,
            call.trace,
            is_query,
            call.capabilities,
            call.log_level,
            entry.param_headers,
            claims_of(call, call.handoff) if self._backend.connector.config.delegation else {},
        )

    def sending(self) -> None:
        self._recheck(self._call)
        self._call.sent = True

    async def mask_error(self, text: str) -> str:
        masker, tally = self._masker(self._call), dict(self._call.masked)

        def mask() -> str:
            return str(masker.weak_words.hide(masker.text(text, tally), tally))

        masked = await run_in_thread(mask) if is_large(text) else mask()
        self._call.masked = tally
        return masked

    def _keep_alive(self) -> None:
        patience = self._limits.input_wait if self._questions else self._patience
        left = self._ends - self._clock.now()
        self._at_ceiling = left < patience
        self._deadline.restart(0 if self._fault else max(0, min(patience, left)))

    def _fail(self, fault: Exception) -> None:
        """End this call alone: `notify` and `ask` run in the connector's tasks, which other calls depend on."""
        self._fault = fault
        self._keep_alive()

    def notify(self, method: str, params: Json) -> None:
        try:
            self._relay(method, params)
        except Exception as fault:
            self._fail(fault)

    def _relay(self, method: str, params: Json) -> None:
        call = self._call
        if method == eras.PROGRESS:
            if not self._questions:
                self._keep_alive()
            if not is_id(token := meta_of(call.params).get("progressToken")):
                return
            masked = {**self._masker(call).message(method, params, call.masked), "progressToken": token}
        elif method == eras.LOG_MESSAGE and not eras.passes_level(params.get("level"), call.log_level):
            return
        else:
            masked = self._masker(call).message(method, params, call.masked)
        call.client.notify(method, masked)

    async def ask(self, requests: dict[str, Json]) -> Answers:
        call = self._call
        if missing := eras.missing_capabilities(requests, call.capabilities):
            names = (".".join([name, *parts]) for name, parts in missing.items())
            message = f"This call needs a client that supports {' and '.join(names)}."
            raise RpcError(MISSING_CAPABILITY, message, {"requiredCapabilities": missing})
        try:
            masked = {key: self._masked(request) for key, request in requests.items()}
        except Exception as fault:
            self._fail(fault)
            raise RpcError(INTERNAL_ERROR, "The gateway could not pass this request on.") from None
        if len(call.inputs) + len(masked) > _MAX_INPUTS:
            raise RpcError(INVALID_PARAMS, f"One call may ask the client for input {_MAX_INPUTS} times.")
        first = len(call.inputs)
        call.inputs += [(request, None) for request in masked.values()]
        self._questions += 1
        self._keep_alive()
        try:
            answers = await (self._steadfast or call.client).ask(masked)
        finally:
            if call.task and not call.task.cancelling():  # else `_questions` tells what the call died waiting for
                self._questions -= 1
                self._keep_alive()
        for place, (key, request) in enumerate(masked.items(), first):
            if isinstance(answer := answers.get(key), dict):
                call.inputs[place] = request, answer
        given = [[each.message, each.data] if isinstance(each, RpcError) else each for each in answers.values()]
        if halted := await self._stops.screen(call.token, given, call.trace):
            call.stopped_by = call.stopped_by or halted
            self._fail(halted)
            raise RpcError(INTERNAL_ERROR, "The gateway withheld the client's answer.")
        if refused_marker(call.target, [answer for answer in answers.values() if isinstance(answer, dict)]):
            raise RpcError(INVALID_PARAMS, "The client's answer holds a masking marker, so it was withheld.")
        return answers

    def _masked(self, request: Json) -> Json:
        if not isinstance(params := request.get("params"), dict):
            return {"method": request["method"]}
        return {**request, "params": self._masker(self._call).message(request["method"], params, self._call.masked)}

    def _timed_out(self) -> Refusal:
        if not self._call.sent:
            return busy(f"The connector {self._backend.name} was busy with other calls, so this one was not sent.")
        if self._at_ceiling:
            what = f"The call was still running after {show_duration(self._ceiling)} (limits.call_ceiling)."
        elif self._questions:
            what = f"The client did not answer a request for input within {show_duration(self._limits.input_wait)}."
        else:
            what = f"{self._call.target.name} gave no answer and no progress for {show_duration(self._patience)}."
        if self._call.may_have_written:
            return outcome_unknown(what)
        return Refusal(Code.TIMEOUT, what, "Nothing was changed. Try once more, asking for less if you can.")

    def _too_large(self, error: ReplyTooLarge) -> Refusal:
        recovery = "Ask for less: use a filter, a limit or a page."
        if self._call.may_have_written:
            recovery = "The call itself ran, so do not repeat it. Read the current state instead."
        return Refusal(Code.RESPONSE_TOO_LARGE, f"The connector {self._backend.name} {error}.", recovery)
