"""Offers `gateway__run`, keeps its inner calls from what a script may not reach, and puts its result together."""

from collections import Counter
from dataclasses import replace
from functools import partial, reduce

from swarmgate.auth.scopes import Scopes
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.models import Config
from swarmgate.config.policy import ToolRule
from swarmgate.config.units import show_duration
from swarmgate.guards.flow.guard import FlowGuard
from swarmgate.guards.shared_state import receipts
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.masking import Masker, Tally, closing_note, find_marker
from swarmgate.masking.long_texts import mask_without_blocking
from swarmgate.pipeline.builtin_tools import BuiltinTool, builtin_entry
from swarmgate.pipeline.call import TOOL_CALL, Call, Delivery
from swarmgate.pipeline.guard import Guard
from swarmgate.pipeline.run import Pipeline
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.notices import split_notices, with_notice
from swarmgate.protocol.refusal import Code, Refusal, escape_text, text_block
from swarmgate.sandbox.faults import SandboxFault
from swarmgate.sandbox.sandbox import Sandbox
from swarmgate.scripts.isolates import Isolates, Places
from swarmgate.scripts.script import Script
from swarmgate.scripts.values import as_result

RUN = "gateway__run"

_CODE = {"code": {"type": "string", "description": "The body of an async JavaScript function."}}
_ENTRY = builtin_entry(RUN, _CODE, {receipts.ARGUMENT: receipts.SCHEMA}, reads_only=False)
_DESCRIPTION = """\
Run JavaScript that calls your other tools, and get back only what it returns or logs. Use it to chain, loop over or \
filter calls.
const stock = await tools.shop__get_stock({{sku: "a"}}); return stock.count;
Write tools["a-b"] for a name with a dash. A call gives the tool's structured result, else its text, parsed if it \
is JSON. A failure throws an error with `code` and `message`. Promise.all runs calls in parallel. Put a read \
and the write that rests on it in `await retryStale(async () => {{ ... }})`, which runs again if another agent \
got there first. There is no network, import or state between runs. Limits: {calls} calls, {time}."""
_ABOUT_MARKERS = closing_note({}, False).partition(":")[0]  # Every notice about masked values starts with this.
_UNCHANGED = ("Nothing was changed.", "Nothing was sent.")
_AFTER_WRITES = "The script had already sent the writes that are listed below, so do not repeat those."


class InnerCallGuard(Guard):
    """Refuses the two kinds of call that an agent may make and its script may not."""

    _in_use = False  # Once true it stays so, since a script can outlast the setting.

    def configure(self, config: Config) -> None:
        self._in_use |= config.scripts

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return self._in_use

    def authorize(self, call: Call) -> None:
        if call.script is None:
            return
        if call.tool is _ENTRY:
            raise Refusal(Code.FORBIDDEN, "A script cannot start another script.", "Put its code in this one.")
        if call.token.scopes.asks(name := call.tool.name):
            raise Refusal(
                Code.FORBIDDEN,
                f"Your client asks a person before each call of {name}, and would not see one that a script makes.",
                f"Call {name} directly.",
                actions=[name],
            )


class ScriptGuard(Guard):
    """Runs scripts. It comes last among the guards, so a script's calls have ended before any other releases."""

    def __init__(self, pipeline: Pipeline, sandbox: Sandbox) -> None:
        self._pipeline = pipeline
        self._places = Places(pipeline.clock, pipeline.limits)
        self._isolates = Isolates(sandbox)
        self._tool = BuiltinTool(_ENTRY, self._run, self._describe)
        self._is_on = self._is_serving = False

    def configure(self, config: Config) -> None:
        self._is_on = config.scripts
        if config.scripts:
            self._pipeline.builtin_tools.add(self._tool)
        elif RUN in self._pipeline.builtin_tools:
            # It stays in the table, unlisted, for the calls that have already found it.
            for call in list(self._pipeline.running):
                if Script in call.state:
                    call.cancel(_switched_off())
        self._isolates.keep_spare(self._is_on and self._is_serving)

    def start(self) -> None:
        self._is_serving = True
        self._isolates.keep_spare(self._is_on)

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return tool is _ENTRY

    def _describe(self, scopes: Scopes) -> str | None:
        limits = self._pipeline.limits
        text = _DESCRIPTION.format(calls=limits.script_calls, time=show_duration(limits.script_time))
        return text if self._is_on else None

    async def _run(self, call: Call) -> Json:
        if not self._is_on:
            raise _switched_off()
        pipeline = self._pipeline
        script = call.state[Script] = Script(call, pipeline, pipeline.guards[SharedStateGuard].begin_script(call))
        async with self._places.hold(call):
            try:
                isolate, console = await self._isolates.take()
            except SandboxFault as fault:
                raise Refusal(Code.INTERNAL_ERROR, f"The script's sandbox {fault}.", "Tell a person.") from None
            call.delivery = Delivery.ANSWERED  # The script runs, so its record keeps its code however it ends.
            try:
                result = as_result(await script.run(isolate, console))
            finally:
                self._isolates.discard(isolate)
        mask = partial(call.masker(pipeline.maskers).message, TOOL_CALL, result)
        return await mask_without_blocking(mask, result, call.record.masked)

    async def release(self, call: Call, ending: Json | BaseException) -> None:
        script: Script | None = call.state.get(Script)
        if script is None:
            return
        await script.end()
        call.record.fields["script_calls"] = script.calls
        # The call now stands for what its script did. Its later pages carry these tags, and with this verb the
        # gateway never tells the agent that nothing was changed.
        tags = tuple({tag: None for each in script.brought.values() for tag in each.tags})
        if tags or script.writes:
            rule = ToolRule.model_validate({"flow": tags})
            call.tool = replace(_ENTRY, verb="action" if script.writes else "query", rule=rule)
        for each in script.brought.values():  # The tags may have been reset since the script received the data.
            await self._pipeline.guards[FlowGuard].collect(call.agent, each.tags, each.source, bool(script.writes))
        refusal = ending if isinstance(ending, Refusal) else call.stopped_by
        if refusal and script.writes and not isinstance(ending, dict):
            raise _after_writes(refusal)

    async def on_reply(self, call: Call, reply: Json) -> Json:
        """Add the writes, the log and the inner calls' notices. They are paged together with the value."""
        script: Script | None = call.state.get(Script)
        if script is None:
            return reply
        reply, last = split_notices(reply)
        report = partial(self._report, call, script)
        logged = [script.console.lines, [each.arguments for each in script.writes]]
        added = await mask_without_blocking(report, logged, call.record.masked)
        shows_markers = find_marker([reply, added])
        added += [each for each in script.notices if shows_markers or not each.startswith(_ABOUT_MARKERS)]
        whole = reduce(with_notice, added, reply)
        if not self._pipeline.pager.fits_own(call, whole):
            as_text = {name: each for name, each in reply.items() if name != "structuredContent"}
            as_text["content"] = [*reply["content"], *map(text_block, added)]
            whole = await self._pipeline.pager.cut_own(call, as_text)
            if script.writes and call.record.saved:
                counts = Counter(each.outcome for each in script.writes)
                sent = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
                last.append(f"[The script's writes: {sent}. Their list may go on in later pages.]")
        return reduce(with_notice, last, whole)

    def _report(self, call: Call, script: Script, tally: Tally) -> list[str]:
        """The script's writes and its log, masked."""
        maskers, parts = self._pipeline.maskers, []
        masker: Masker = call.masker(maskers)
        if writes := script.writes:
            lines = []
            for each in writes:
                shown = maskers.get(each.connector, call.token.scopes.reveal).data(each.arguments, tally)
                arguments = "(long arguments)" if shown is None else encode(masker.data(shown, tally)).decode()
                lines.append(f"{each.tool} {arguments}: {each.outcome}")
            parts.append(_element("writes_sent", lines))
        lines = [masker.text(each, tally) for each in script.console.lines]
        if script.console.is_cut:
            lines.append("(The rest of the log is left out. Return what you need.)")
        return [*parts, _element("console", lines)] if lines else parts

    async def close(self) -> None:
        await self._isolates.close()


def _element(name: str, lines: list[str]) -> str:
    return "\n".join([f"<{name}>", *map(escape_text, lines), f"</{name}>"])


def _switched_off() -> Refusal:
    return Refusal(Code.FORBIDDEN, "Scripts have been switched off.", "Call the tools directly.")


def _after_writes(refusal: Refusal) -> Refusal:
    """The refusal, without a claim that held only for the script's last call."""
    told = refusal.copy()
    for claim in _UNCHANGED:
        told.message, told.recovery = told.message.replace(claim, "").strip(), told.recovery.replace(claim, "").strip()
    told.recovery = f"{told.recovery} {_AFTER_WRITES}"
    return told
