"""Runs a call. The guards' hooks are in brackets.

token > [screen] > resolve > [authorize] > arguments > [validate] > [admit] > intent > [recheck] > send
      > [on_result] > mask > page > [on_masked] ---+---> [release] > [on_reply] > record > [after_record]
                                                   |
      a refusal, an error, a crash or a cancellation, at any step above
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from swarmgate.capacity.calls import CallPlaces
from swarmgate.capacity.replies import ReplyRoom
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.maskers import Maskers
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.masking import closing_note
from swarmgate.pipeline.arguments import Arguments
from swarmgate.pipeline.builtin_tools import BuiltinTools
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.chain import Chain, Guards
from swarmgate.pipeline.dispatch import Dispatch, check_caller, refuse_if_paused, request_for
from swarmgate.pipeline.failures import crashed, explain, withheld
from swarmgate.pipeline.markers import refuse_markers
from swarmgate.pipeline.pager import Pager
from swarmgate.pipeline.recorder import Recorder
from swarmgate.pipeline.references import References
from swarmgate.pipeline.refusals import token_ended
from swarmgate.pipeline.resolve import (
    parse_arguments,
    refusal_by_catalogue,
    refusal_by_rules,
    resolve,
    resolve_listed,
)
from swarmgate.protocol.jsonrpc import Json, RpcError, encode
from swarmgate.protocol.notices import with_notice, without_notice
from swarmgate.protocol.refusal import Outcome, Refusal, busy
from swarmgate.threads import is_large

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Pipeline:
    guards: Guards
    catalogue: Catalogue
    builtin_tools: BuiltinTools
    maskers: Maskers
    references: References
    pager: Pager
    recorder: Recorder
    observe: Callable[[Call], None]  # It is given each call that has ended, for telemetry.
    clock: Clock
    limits: Limits
    running: set[Call] = field(default_factory=set)
    draining: bool = False
    _out_of_time: bool = False  # Once this is set, a shutdown waits only for the cancelled calls' records.
    # The loop is kept, because looking it up for each call would cost a system call.
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    def __post_init__(self) -> None:
        self.places = CallPlaces(self.limits)
        self.replies = ReplyRoom(self.clock, self.limits)
        self.arguments = Arguments(self.guards, self.references, self.catalogue.checker, self.maskers, self.limits)

    async def run(self, call: Call) -> Json | RpcError:
        """The masked and recorded answer. Nothing is raised: every way out is an answer."""
        self.running.add(call)
        call.task = asyncio.current_task(self._loop)
        chain, record = self.guards.full_chain, call.record
        ending: Json | BaseException
        try:
            check_caller(call, self.clock.now())
            for hook in chain.screen:
                if waiting := hook(call):
                    await waiting
            if self.draining and not call.script:  # A running script gets the same time to finish as any call.
                raise busy("The gateway is shutting down.")

            call.places = self.places
            if resolve_listed(call, self.catalogue):
                self.places.enter(call, (call.token.id, call.tool.connector))
            else:
                await self._resolve(call)
            tool, backend = call.tool, call.backend
            chain = self.guards.chain_for(tool)
            for hook in chain.authorize:
                if waiting := hook(call):
                    await waiting

            arguments = parse_arguments(call)
            if (
                (tool.strict and not tool.takes_as_given(arguments))
                or tool.connector in self.references.round_trips
                or not tool.arguments.plainly_fits(arguments)
            ):
                await self.arguments.prepare(call)
            elif backend and (waiting := refuse_markers(call, arguments, self.maskers)):
                await waiting
            for hook in chain.validate:
                if waiting := hook(call):
                    await waiting

            if backend and (backend.health.failures or backend.slow):
                refuse_if_paused(backend, tool)  # Retries on a dead connector must not use up a budget.
            for hook in chain.admit:  # The budget is the last of the checks, so its guard ends the stage `check`.
                if waiting := hook(call):
                    await waiting
            record.end_stage("hold")
            if tool.verb != "query":
                await self.recorder.intent(call)
                record.end_stage("intent")
            else:
                record.latency["intent"] = 0.0

            if backend:
                dispatch = Dispatch(call, backend, chain, self.guards, self.maskers, self.clock, self.limits)
                request = request_for(call, backend, dispatch)
                if backend.connector.reshapes_replies:
                    request.mask_and_reshape = partial(self.references.mask_and_reshape, call)
                result = await dispatch.run(request)
            else:
                result = await self.builtin_tools[tool.name].run(call)
            record.end_stage("call")
            if is_large(result):
                with self.replies.holds((call.token.id, tool.connector), len(encode(result))):
                    ending = result = await self._present(call, chain, result, large=True)
            else:
                ending = await self._present(call, chain, result, large=False)
            record.end_stage("mask")
        except (Exception, asyncio.CancelledError) as failure:
            record.end_stage("refuse" if not call.sent else "mask" if "call" in record.latency else "call")
            ending = failure
            if call.places is None:
                self._name_tool(call)
        call.task = None
        try:
            return await self._finish(call, chain, ending)
        finally:
            self.running.discard(call)
            self.places.leave(call)
            record.end_stage("record")
            self.observe(call)

    async def _resolve(self, call: Call) -> None:
        """Find the tool of an unusual call. That may wait, so meanwhile the call's place counts as the gateway's."""
        self.places.enter(call, (call.token.id, call.tool.connector))
        name = call.params.get("name")
        if call.method == TOOL_CALL and isinstance(name, str) and (builtin := self.builtin_tools.get(name)):
            call.tool = builtin.entry
            if not builtin.wraps_a_call:
                return
            if isinstance(call.params.get("arguments"), dict):
                await self.arguments.convert(call)
            call.params, call.request_headers = await builtin.run(call), None
        for hook in self.guards.full_chain.before_resolve:
            if waiting := hook(call):
                await waiting
        await resolve(call, self.catalogue)
        self.places.leave(call)
        self.places.enter(call, (call.token.id, call.tool.connector))

    def _name_tool(self, call: Call) -> None:
        """Find the tool of a call that was refused on arrival, as a halted token's is, so that it is filed under it."""
        if call.method == TOOL_CALL and isinstance(name := call.params.get("name"), str):
            builtin = self.builtin_tools.get(name)
            listed = self.catalogue.entries_for(call.token.scopes, call.token.id).tools
            call.tool = builtin.entry if builtin else listed.get(name, call.tool)

    async def _present(self, call: Call, chain: Chain, result: Json, large: bool) -> Json:
        """Turn a result into what the agent may see. A built-in tool has masked its own."""
        record, is_tool_call, restorable = call.record, call.method == TOOL_CALL, None
        call.succeeded = not result.get("isError")
        if backend := call.backend:
            result = without_notice(result)
            for hook in chain.on_result:
                result = hook(call, result)
            result, restorable = await self.references.mask(call, result, large)
            if is_tool_call:
                if large or not self.pager.fits(call, backend, result):
                    result = await self.pager.cut(call, backend, result, large)
                for hook in chain.on_masked:
                    if (waiting := hook(call, result)) and (changed := await waiting) is not None:
                        result = changed
                if backend.connector.lost_state and (notice := backend.connector.loss_notice(call.agent)):
                    result = with_notice(result, notice)
        if not call.succeeded:
            record.outcome = Outcome.UPSTREAM
        elif record.masked or record.saved > 0 or result.get("isError"):
            record.outcome = Outcome.POLICY
        if record.masked and is_tool_call:
            has_references, round_trips = restorable or (False, ())
            return with_notice(result, closing_note(record.masked, has_references, round_trips, call.tool.connector))
        return result

    async def _finish(self, call: Call, chain: Chain, ending: Json | BaseException) -> Json | RpcError:
        """The one way out, which writes the record. An answer that cannot be masked or recorded is withheld."""
        answer = ending
        for hook in chain.release:
            try:
                if waiting := hook(call, ending):
                    await waiting
            except (Exception, asyncio.CancelledError) as failure:
                if answer is ending:
                    answer, call.reads = failure, ()
                elif not isinstance(failure, Refusal):
                    log.error("Call %s also failed in another guard", call.trace.span_id, exc_info=failure)
        try:
            reply = answer if isinstance(answer, dict) else await self._explain(call, answer)
            try:
                for hook in chain.on_reply:
                    if isinstance(reply, dict):
                        reply = await hook(call, reply)
            except (Exception, asyncio.CancelledError) as failure:
                reply, call.reads = await self._explain(call, failure), ()
            await self.recorder.outcome(call, reply)
        except Refusal as unrecorded:
            return withheld(call, unrecorded)
        except Exception as failure:
            await self.recorder.bare_outcome(call)
            return withheld(call, crashed(call, failure))
        for hook in chain.after_record:
            try:
                if waiting := hook(call):
                    await waiting
            except (Exception, asyncio.CancelledError):
                log.exception("A guard failed after call %s was recorded", call.trace.span_id)
        return reply

    async def _explain(self, call: Call, failure: BaseException) -> Json | RpcError:
        """Word a failure for the agent. An upstream's error may be as large as a result, and is treated like one."""
        if not (isinstance(failure, RpcError) and call.backend):
            return await explain(call, failure, self.maskers)
        with self.replies.holds((call.token.id, call.tool.connector), len(encode(failure.to_json()))):
            error = await explain(call, failure, self.maskers)
            return await self.pager.fitted_error(call, call.backend, error) if isinstance(error, RpcError) else error

    def cancel_forbidden_calls(self) -> None:
        """End each running call whose token has ended, or which a guard now refuses outright."""
        now = self.clock.now()
        for call in list(self.running):
            if reason := call.token.invalid_reason(now):
                call.cancel(token_ended(reason))
            elif refusal := self.guards.refusal(call.token.id, call.tool.connector):
                call.cancel(refusal)

    def cancel_denied_calls(self, token_id: str) -> None:
        """End a token's waiting calls of the tools that its new rules deny."""
        for call in list(self.running):
            if call.token.id == token_id and (refusal := refusal_by_rules(call)):
                call.cancel(refusal)

    def cancel_withdrawn_calls(self) -> None:
        """End the calls that have yet to be sent, and that the catalogue no longer offers as it did."""
        for call in list(self.running):
            if call.task and (refusal := refusal_by_catalogue(call, self.catalogue)):
                call.cancel(refusal)

    async def drain(self) -> None:
        """Take no new calls, give the running ones `limits.shutdown_wait` to finish, and then end them."""
        self.draining = True
        with suppress(TimeoutError):
            async with self.clock.timeout(self.limits.shutdown_wait):
                await self._idle()
        self.cancel_all_calls()
        await self._idle()

    def cancel_all_calls(self) -> None:
        self._out_of_time = True
        for call in list(self.running):
            call.cancel(busy("The gateway shut down before the call finished."))

    async def _idle(self) -> None:
        while self.running or (not self._out_of_time and any(guard.is_at_work() for guard in self.guards)):
            await asyncio.sleep(0.01)
