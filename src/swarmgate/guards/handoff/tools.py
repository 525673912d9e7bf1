"""The tools that open and end a handoff, and the handoff that a tool's result asks for."""

from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial

from swarmgate.auth.scopes import Scopes
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.maskers import Maskers
from swarmgate.catalogue.search.index import ToolIndex, fitting
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.guards.handoff import refusals as advice
from swarmgate.guards.handoff.guard import HandoffGuard
from swarmgate.guards.handoff.reconcile import fence, merge
from swarmgate.guards.handoff.refusals import CALL, DIRECTLY, OPEN, RETURN, SEARCH
from swarmgate.guards.handoff.store import OpenHandoff
from swarmgate.paging import size_of
from swarmgate.pipeline.builtin_tools import BuiltinTool, BuiltinTools, builtin_entry, structured
from swarmgate.pipeline.call import Call
from swarmgate.pipeline.guard import Guard
from swarmgate.pipeline.markers import refused_marker, stored_marker
from swarmgate.protocol import eras
from swarmgate.protocol.apps import is_visible
from swarmgate.protocol.jsonrpc import Json, encode, meta_of
from swarmgate.protocol.notices import with_notice
from swarmgate.protocol.refusal import Refusal, envelope
from swarmgate.protocol.tool_names import SEPARATOR

_RETURN_ALIASES = ("gateway.return_to_triage", "_MCPFUSION_handoff_return")


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


_HANDLE = {"handle": _text(f"From {OPEN}.")}
_SUMMARY = {"summary": _text("What was done.")}
_OPEN = builtin_entry(
    OPEN,
    {"specialist": _text("Its name."), "intent": _text("What you want done, in a sentence.")},
    {"state": {"type": "object", "description": "A few facts to carry along, such as ids."}},
)
_RETURN = builtin_entry(
    RETURN, _HANDLE, _SUMMARY | {"state": {"type": "object", "description": "Facts to add or change."}}
)


@dataclass(frozen=True)
class _Requested:
    """The handoff that a tool's result asks for."""

    request: Json


class HandoffTools(Guard):
    """Offers the built-in tools once there is a specialist, and opens the handoffs that results ask for."""

    def __init__(
        self,
        handoffs: HandoffGuard,
        index: ToolIndex,
        tools: BuiltinTools,
        catalogue: Catalogue,
        maskers: Maskers,
        limits: Limits,
    ) -> None:
        self._handoffs = handoffs
        self._index = index
        self._tools = tools
        self._catalogue = catalogue
        self._maskers = maskers
        self._limits = limits

    def configure(self, config: Config) -> None:
        if not self._handoffs.in_use:
            return
        for entry, run, text in (
            (_OPEN, self._open, "Get a specialist's tools, and a handle to call them with. The specialists are: {}."),
            (_RETURN, self._return, "End a handoff when you are done with the specialist, and learn what changed."),
        ):
            self._tools.add(BuiltinTool(entry, run, partial(self._describe, text)))
        for alias in _RETURN_ALIASES:
            self._tools.add(BuiltinTool(builtin_entry(alias, {}, _SUMMARY), self._return, lambda scopes: None))

    def _describe(self, text: str, scopes: Scopes) -> str | None:
        return text.format(", ".join(names)) if (names := self._handoffs.specialists(scopes)) else None

    async def enter(self, call: Call, handle: str, name: str) -> str:
        """Put a `gateway__call` in its handoff. Returns the whole name of its tool, which may be given unprefixed."""
        handoff = await self._handoffs.enter(call, handle)
        backend = await self._catalogue.once_read(handoff.specialist)
        if backend is None:
            raise advice.no_such_specialist(handoff.specialist, self._handoffs.specialists(call.token.scopes))
        if backend.personal:  # The handle may have been given out by another replica, or before a restart.
            await self._catalogue.list_for(call.token.id, call.token.scopes)
        prefixed, own = handoff.specialist + SEPARATOR + name, backend.view_for(call.token.id).entries
        known = self._catalogue.entries_for(call.token.scopes, call.token.id)
        if backend.personal and call.token.id not in backend.own_views:  # The call will be told how to log in.
            name = name if SEPARATOR in name or not backend.connector.config.prefix else prefixed
        elif prefixed in own.tools or ("tools", prefixed) in own.withheld:
            name = prefixed
        elif (
            name not in known.tools
            and ("tools", name) not in known.withheld
            and call.token.scopes.allows(name if SEPARATOR in name else prefixed)
        ):
            # This is a refusal, since many clients hide a protocol error from the model.
            raise advice.no_such_tool(name, handoff)
        return name

    async def _open(self, call: Call) -> Json:
        given = call.arguments
        # The intent is prose, as in a query. The state is data, which the specialist's writes are given.
        if marker := await stored_marker(given.get("state")) or await refused_marker(_OPEN, given["intent"]):
            raise advice.marker_carried(marker)
        handoff = await self._handoffs.open(call, given["specialist"], given["intent"], given.get("state", {}))
        return structured(await self._introduce(call, handoff, self._listing_room(call)))

    def _listing_room(self, call: Call) -> int:
        return call.client_limit.applied_to(self._limits.handoff_listing)[0]

    async def _introduce(self, call: Call, handoff: OpenHandoff, room: int) -> Json:
        """The handle, and as many of the specialist's tools as fit in `room` bytes beside its instructions."""
        if (backend := await self._catalogue.once_read(handoff.specialist)) is None:  # A reload has just removed it.
            return {"handle": handoff.handle, "specialist": handoff.specialist, "tools": []}
        own = backend.view_for(call.token.id).entries
        tools = [each for each in own.tools.values() if call.token.scopes.permits(each.name, each.verb)]
        shown = tools = [each for each in tools if is_visible(each.listed, "model")]
        if len(tools) > self._limits.handoff_tools:
            shown = list(dict.fromkeys([*await self._index.rank(handoff.intent, tools), *tools]))
        instructions = self._catalogue.instructions_of(backend)
        listed = fitting(shown, self._limits.handoff_tools, room - len(encode(instructions)))
        for tool in listed:
            if call.token.scopes.asks(tool["name"]):
                tool["reach"] = DIRECTLY
        told: Json = {"handle": handoff.handle, "specialist": handoff.specialist, "tools": listed}
        if left := len(tools) - len(listed):
            told["more"] = f"{left} more tools are not shown. Find them with {SEARCH}."
        if instructions:
            told["instructions"] = instructions
        return told

    async def _return(self, call: Call) -> Json:
        given = call.arguments
        if (handle := given.get("handle")) is None:
            if len(held := await self._handoffs.of_agent(call.agent)) > 1:
                raise advice.which_one(held)
            handle = held[0].handle if held else ""
        handoff = await self._handoffs.enter(call, handle)
        state, changed = merge(handoff.state, given.get("state", {}))
        self._handoffs.check_size(given.get("state", {}))
        await self._handoffs.end([handoff], "handoff.return")
        told = {"intent": handoff.intent, "state": state, "changed": changed, "invalidated": list(handoff.invalidated)}
        connectors = dict.fromkeys((handoff.source, handoff.specialist))
        # Any tool of these connectors may have put a value in the state.
        tools = self._catalogue.entries_for(call.token.scopes, call.token.id).tools.values()
        reveal = call.token.scopes.reveal_for_all(
            (each.scope_name, each.verb) for each in tools if each.connector in connectors
        )
        for connector in connectors:
            rules = self._maskers.get(connector, reveal)
            # Each value is masked by itself, so that a rule's path starts inside the state.
            told = {name: rules.data(value, call.record.masked) for name, value in told.items()}
        if summary := given.get("summary"):
            masker = self._maskers.get(handoff.specialist, reveal)
            told["summary"] = fence(handoff.specialist, masker.text(summary, call.record.masked))
        return structured(told)

    def on_result(self, call: Call, result: Json) -> Json:
        """Take a request for a handoff out of the result. The state in it is not for the agent."""
        if "_meta" not in result or eras.HANDOFF not in (meta := meta_of(result)):
            return result
        if isinstance(meta[eras.HANDOFF], dict) and not result.get("isError"):
            call.state[_Requested] = _Requested(meta[eras.HANDOFF])
        return {**result, "_meta": {key: value for key, value in meta.items() if key != eras.HANDOFF}}

    def on_masked(self, call: Call, result: Json) -> Awaitable[Json] | None:
        return self._follow(call, result, call.state[_Requested].request) if _Requested in call.state else None

    async def _follow(self, call: Call, result: Json, asked: Json) -> Json:
        """Open the handoff that a result asked for. The tool has run, so a failure is only a warning."""
        masker = call.masker(self._maskers)
        state, reason = asked.get("carryOverState"), str(asked.get("reason") or f"Handed over by {call.tool.name}.")
        try:
            handoff = await self._handoffs.open(
                call, str(asked.get("target")), reason, state if isinstance(state, dict) else {}
            )
        except Refusal as refused:
            message = masker.text(
                f"The tool ran and asked for a handoff, which failed. {refused.message}", call.record.masked
            )
            warning = envelope(refused.code, message, refused.recovery, refused.actions, severity="warning")
            return with_notice(result, warning)
        told = {"intent": masker.text(reason, call.record.masked), "next": f"Go on with {CALL}, and end with {RETURN}."}
        # The listing shares a page with the result. Escaping it as a string in `structuredContent` can double it.
        page, _ = call.client_limit.applied_to(self._limits.result_size)
        room = min(self._limits.handoff_listing, (page - size_of(result)) // 2)
        return with_notice(result, encode(await self._introduce(call, handoff, room) | told).decode())
