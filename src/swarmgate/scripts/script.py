"""One running script: its time, the calls that it makes, and how it ends."""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from swarmgate.config.units import show_duration, show_size
from swarmgate.connectors.base import Answers
from swarmgate.guards.flow.guard import Brought
from swarmgate.guards.shared_state.scripts import ScriptState
from swarmgate.pipeline.call import TOOL_CALL, Call, Delivery
from swarmgate.pipeline.run import Pipeline
from swarmgate.protocol.jsonrpc import Json, RpcError, decode, encode
from swarmgate.protocol.notices import split_notices
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.sandbox.faults import Cause, HandlerError, SandboxFault
from swarmgate.sandbox.frames import garbage
from swarmgate.sandbox.isolate import Isolate
from swarmgate.scripts.isolates import Console
from swarmgate.scripts.values import error_for_script, for_script
from swarmgate.tasks import ReusedTasks

_LONGEST_ERROR = 4000  # A longer message is left out whole, since a part of a private value would escape masking.
_SHOWN_ARGUMENTS = 200  # The list of writes shows arguments of at most this many bytes.
_MEND = "Correct the script and run it again."
# This takes each whole name once, whether or not it is called, so that no part of a long script is read again.
_TOOL_NAME = re.compile(r"\btools\.([\w.-]++)\s*+(\()?")
_MOST_NAMES = 1000  # Advice is looked for among this many of a script's uses of tools.
_CURLY_QUOTES = "\u2018\u201c"
_LESS = "Do less in one script."
_FAULTS = {
    Cause.MEMORY: Code.SANDBOX_MEMORY,
    Cause.COMPUTING: Code.SANDBOX_TIMEOUT,
    Cause.WAITING: Code.SANDBOX_TIMEOUT,
    Cause.UNSETTLED: Code.SANDBOX_TIMEOUT,
    Cause.TOO_LARGE: Code.RESPONSE_TOO_LARGE,
}


@dataclass(frozen=True)
class SentWrite:
    tool: str
    connector: str
    arguments: Json | None  # These are as the script gave them, unless they are too long to show.
    outcome: str


class Script:
    """A running script. It is also its inner calls' `ClientChannel`, and passes their questions to the agent."""

    present = True

    def __init__(self, call: Call, pipeline: Pipeline, state: ScriptState) -> None:
        self.console = Console()
        self.calls = 0
        self.notices: dict[str, None] = {}  # These are the distinct notices that were kept from the script.
        self.brought: dict[str, Brought] = {}  # These are the flow tags of what it received, by their source.
        self._writes: dict[int, SentWrite] = {}
        self._call = call
        self._pipeline = pipeline
        self._limits = pipeline.limits
        self._clock = pipeline.clock
        self._state = state
        self._isolate: Isolate | None = None
        self._running: set[Call] = set()
        self._failures: dict[int, tuple[Code, str]] = {}  # Each refused call's id has its code and recovery here.
        self._tasks = ReusedTasks()
        self._parallel = self._limits.script_parallel
        self._ending: Refusal | None = None  # The gateway has ended the script for this reason.
        self._time_left = self._limits.script_time
        self._deadline = self._clock.timeout(self._time_left)
        self._timed_since = 0.0
        self._questions = 0

    @property
    def writes(self) -> list[SentWrite]:
        """The writes that were sent, in the order in which the script made them."""
        return [self._writes[number] for number in sorted(self._writes)]

    async def run(self, isolate: Isolate, console: Console) -> Any:
        """Return the script's value, or raise `Refusal`. Call `end` afterwards, however this ends."""
        self._isolate, self.console, isolate.on_request = isolate, console, self._take
        self._timed_since = self._clock.monotonic()
        try:
            async with self._deadline:
                try:
                    return await self._value(isolate)
                except Refusal:
                    await self._finish_writes(isolate)
                    raise
        except TimeoutError:
            most = show_duration(self._limits.script_time)
            late = f"The script was still running after {most} (limits.script_time), and was ended."
            raise Refusal(Code.SANDBOX_TIMEOUT, late, _LESS) from None

    async def _value(self, isolate: Isolate) -> Any:
        code = self._call.arguments["code"]
        job = {"code": code, "parallel": self._parallel}
        try:
            ceiling = max(self._limits.call_ceiling, 2 * self._limits.script_time)
            answer = await isolate.call("tool", "run", job, self._call.trace, ceiling)
        except SandboxFault as fault:
            refusal = Refusal(_FAULTS.get(fault.cause, Code.SCRIPT_ERROR), f"The script {fault}.", _LESS)
            raise self._ending or refusal from None
        except HandlerError:
            answer = None
        match answer:
            case {"json": str(text)}:
                try:
                    return decode(text.encode(), self._limits.json_depth - 4)  # A reply puts four levels around it.
                except RpcError as error:
                    raise Refusal(
                        Code.SCRIPT_ERROR, f"The script's value cannot be returned. {error.message}", _MEND
                    ) from None
            case {"thrown": str(thrown)}:
                raise self._thrown(thrown, answer.get("line"), answer.get("call"), code.count("\n") + 1)
        raise Refusal(Code.SCRIPT_ERROR, "The script threw something that cannot be shown.", _MEND)

    def _thrown(self, thrown: str, line: object, call_id: object, lines: int) -> Refusal:
        """A refusal that the script did not catch keeps its code and its advice."""
        if len(thrown) > _LONGEST_ERROR:
            thrown = f"an error of {len(thrown):,} characters, which is too long to show. Catch it, and return a part."
        failure = self._failures.get(call_id) if isinstance(call_id, int) else None
        code, recovery = failure or (Code.SCRIPT_ERROR, _advice(thrown, self._call.arguments["code"]))
        if not isinstance(line, int):
            return Refusal(code, f"The script failed: {thrown}", recovery)
        line = max(1, min(line, lines))  # A bracket that is left open is noticed only after the last line.
        return Refusal(code, f"The script failed at line {line}: {thrown}", recovery, details={"line": str(line)})

    async def _finish_writes(self, isolate: Isolate) -> None:
        """Stop a failed script, but wait for the writes that it has sent, so that their outcomes are known."""
        isolate.kill()
        for inner in list(self._running):
            if not inner.may_have_written:
                inner.cancel()
        await self._tasks.finish()

    async def end(self) -> None:
        """End the calls that still run, and wait for their records."""
        for inner in list(self._running):
            inner.cancel(self._call.stopped_by)
        try:
            await self._tasks.finish()
        finally:
            self._state.end()

    # These methods make the inner calls.

    def _take(self, head: Json, payload: bytes) -> None:
        match head:
            case {"type": "note", "ended": int(block)}:
                self._state.end_block(block)
            case {"type": "request", "id": int(id), "name": str(name), "block": int(block), "attempt": int(attempt)}:
                if len(self._running) >= self._parallel or not 0 <= id < 1 << 53:
                    raise garbage()
                outer = head.get("outer", [])
                if not isinstance(outer, list) or not all(isinstance(each, int) for each in outer):
                    raise garbage()
                inner = self._inner_call(name, payload)
                self.calls += 1
                self._running.add(inner)
                self._tasks.run(self._make(inner, id, self.calls, block, attempt, outer))
            case _:
                raise garbage()

    def _inner_call(self, name: str, payload: bytes) -> Call:
        outer, limits = self._call, self._limits
        if self.calls >= limits.script_calls:
            many = f"The script tried to make more than {limits.script_calls} calls (limits.script_calls)."
            raise self._stop(Refusal(Code.BUDGET_EXCEEDED, many, _LESS))
        if len(payload) > limits.request_size:
            large = f"The script gave a tool arguments of over {show_size(limits.request_size)} (limits.request_size)."
            raise self._stop(Refusal(Code.VALIDATION_ERROR, large, _MEND))
        try:
            arguments = decode(payload, limits.json_depth - 2)  # A request puts two levels around its arguments.
        except RpcError as error:
            unread = f"The script gave a tool arguments that cannot be read. {error.message}"
            raise self._stop(Refusal(Code.VALIDATION_ERROR, unread, _MEND)) from None
        return Call(
            outer.token,
            outer.agent,
            TOOL_CALL,
            {"name": name, "arguments": arguments},
            outer.trace.child(),
            client=self,
            capabilities=outer.capabilities,
            log_level=outer.log_level,
            has_session=outer.has_session,
            client_name=outer.client_name,
            by_operator=outer.by_operator,
            script=outer,
        )

    def _stop(self, why: Refusal) -> SandboxFault:
        self._ending = why
        return SandboxFault(Cause.CLOSED, "was ended")

    async def _make(self, inner: Call, id: int, number: int, block: int, attempt: int, outer: list[int]) -> None:
        given = inner.params["arguments"]
        try:
            with self._state.inner_call(inner, block, attempt, outer):
                answer = await self._pipeline.run(inner)
        finally:
            self._running.discard(inner)
        if isinstance(answer, dict):
            answer, notices = split_notices(answer)
            self.notices |= dict.fromkeys(notices)
        if (brought := inner.state.get(Brought)) and (inner.sent or inner.succeeded):
            self.brought[brought.source.name] = brought
        if inner.may_have_written:
            shown = given if len(encode(given)) <= _SHOWN_ARGUMENTS else None
            self._writes[number] = SentWrite(inner.tool.name, inner.tool.connector, shown, _outcome(inner))
        head = {"id": id, "wrote": inner.may_have_written}
        assert self._isolate
        if isinstance(answer, dict) and not answer.get("isError"):
            return self._isolate.reply(head, for_script(answer))
        error = error_for_script(answer, inner.sent)
        if inner.record.code:
            self._failures[id] = inner.record.code, error.get("recovery", _MEND)
        return self._isolate.reply(head | {"failed": True}, encode(error))

    def notify(self, method: str, params: Json) -> None:
        self._call.client.notify(method, params)

    async def ask(self, requests: dict[str, Json]) -> Answers:
        """The script's time stands still while its client is asked, since a person may be deciding."""
        if not self._questions:
            self._time_left -= self._clock.monotonic() - self._timed_since
            self._deadline.restart(self._limits.call_ceiling)
        self._questions += 1
        try:
            return await self._call.client.ask(requests)
        finally:
            self._questions -= 1
            if not self._questions:
                self._timed_since = self._clock.monotonic()
                self._deadline.restart(max(0, self._time_left))


def _advice(thrown: str, code: str) -> str:
    """Name the likely slip where the engine's message does not."""
    if thrown.startswith("SyntaxError: Invalid or unexpected token") and any(each in code for each in _CURLY_QUOTES):
        return f"Put texts in straight quotes, not curly ones. {_MEND}"
    if thrown.startswith(("ReferenceError", "TypeError", "SyntaxError")):
        for found in islice(_TOOL_NAME.finditer(code), _MOST_NAMES):
            if found[2] and ("-" in found[1] or "." in found[1]):
                return f'Write tools["{found[1][:200]}"] for a name with a dash or a dot. {_MEND}'
    if thrown.startswith("SyntaxError"):
        return f"Write plain JavaScript, with no TypeScript types and no imports. {_MEND}"
    return _MEND


def _outcome(inner: Call) -> str:
    if inner.succeeded:
        return "done"
    if inner.delivery is Delivery.ANSWERED and inner.record.code is None:
        return "answered with an error"
    return "outcome unknown"
