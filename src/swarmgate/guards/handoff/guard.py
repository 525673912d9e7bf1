"""The life of a handoff: opened once its specialist answers, entered for each call, ended by a return or by idling."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.ledger import AuditUnavailable, Ledger
from swarmgate.auth.scopes import Scopes
from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.config.units import show_duration
from swarmgate.connectors.base import PING, Agent, ConnectorError, ConnectorNotification, Request
from swarmgate.connectors.personal.connector import LoginRequired
from swarmgate.guards.handoff import refusals as advice
from swarmgate.guards.handoff.store import HandoffStore, OpenHandoff
from swarmgate.guards.shared_state.guard import changed_keys
from swarmgate.guards.shared_state.keys import show
from swarmgate.pipeline.call import Call, SilentChannel
from swarmgate.pipeline.dispatch import delegation_claims
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.pipeline.refusals import unavailable
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json, RpcError, encode
from swarmgate.protocol.refusal import Refusal


class _Probe(SilentChannel):
    def waiting(self) -> AbstractContextManager[None]:
        return nullcontext()

    async def make_room(self, size: int, whole: int | None = None) -> None:
        pass

    def time_left(self) -> float:
        return 0

    def sending(self) -> None:
        pass

    async def mask_error(self, text: str) -> str:
        return ""  # A probe has no masker of its own, so it is shown nothing.


class HandoffGuard(Guard):
    """Keeps a specialist's tools behind a handle. The handoff that a call runs in is in `call.state`."""

    def __init__(
        self,
        store: HandoffStore,
        catalogue: Catalogue,
        refusal_for: Callable[[str, str], Refusal | None],
        ledger: Ledger,
        clock: Clock,
        limits: Limits,
    ) -> None:
        self.store = store
        self._catalogue = catalogue
        self._refusal_for = refusal_for
        self.in_use = False  # Once true it stays so, since a handoff can outlast its specialist.
        self._ledger = ledger
        self._clock = clock
        self._limits = limits

    def configure(self, config: Config) -> None:
        self.in_use |= any(each.expose == "handoff" for each in config.connectors.values())

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return self.in_use

    def specialists(self, scopes: Scopes) -> list[str]:
        """The specialists that a token may be handed to."""
        return self._catalogue.exposed_by("handoff", scopes)

    async def of_agent(self, agent: Agent) -> list[OpenHandoff]:
        return [each for each in await self.store.of_token(agent.token_id) if each.label == agent.label]

    async def open(self, call: Call, specialist: str, intent: str, state: Json) -> OpenHandoff:
        if specialist not in (permitted := self.specialists(call.token.scopes)):
            raise advice.no_such_specialist(specialist, permitted)
        self.check_size({"intent": intent, "state": state})
        handoff = OpenHandoff(
            secrets.token_hex(8),
            "h_" + secrets.token_hex(16),
            call.token.id,
            call.agent.label,
            specialist,
            specialist if call.tool.connector == GATEWAY else call.tool.connector,
            intent,
            state,
            call.trace.trace_id,
            call.trace.span_id,
            listed=call.has_session,
        )
        await self.sweep()
        if full := await self.store.open(handoff):
            raise advice.full(full, self._limits, await self.of_agent(call.agent))
        try:
            await self._reach_current(call, handoff)
            await self._record("handoff.open", handoff)
        except BaseException as failure:
            await self.store.close(handoff.token_id, handoff.handle)
            raise advice.unrecorded() if isinstance(failure, AuditUnavailable) else failure from None
        self._announce(handoff)
        return handoff

    def check_size(self, carried: Json) -> None:
        if len(encode(carried)) > self._limits.handoff_state:
            raise advice.too_large(self._limits)

    async def _reach_current(self, call: Call, handoff: OpenHandoff) -> None:
        """A reload may replace or remove the specialist while it is being reached."""
        while backend := self._catalogue.backends.get(handoff.specialist):
            if halted := self._refusal_for(call.token.id, backend.name):
                raise halted
            try:
                await self._reach(call, backend, handoff)
            except Refusal:
                if backend is self._catalogue.backends.get(backend.name):
                    raise
            if backend is self._catalogue.backends.get(backend.name):
                return
        raise advice.no_such_specialist(handoff.specialist, self.specialists(call.token.scopes))

    async def _reach(self, call: Call, backend: Backend, handoff: OpenHandoff) -> None:
        probe = Request(PING, {}, call.agent, _Probe(), call.trace, capabilities=call.capabilities)
        probe.claims = delegation_claims(call) | _claims(handoff)
        try:
            async with self._clock.timeout(self._limits.connect_timeout):
                with suppress(RpcError):  # An error is an answer too.
                    await backend.request(probe)
                await backend.read_once()
                await backend.list_for(call.token.id)
        except LoginRequired as error:
            raise error.refusal(backend.name) from None
        except TimeoutError:
            waited = show_duration(self._limits.connect_timeout)
            raise unavailable(backend.name, f"did not answer within {waited}, so no handoff was opened") from None
        except ConnectorError as error:
            raise unavailable(backend.name, f"{error}, so no handoff was opened") from None
        if backend.listing is None:
            raise unavailable(backend.name, f"{backend.health.last_error}, so no handoff was opened")

    async def enter(self, call: Call, handle: str) -> OpenHandoff:
        if (handoff := await self.store.enter(call.token.id, handle)) is None:
            raise advice.expired(self._limits)
        call.state[OpenHandoff], call.claims = handoff, call.claims | _claims(handoff)
        call.record.fields["handoff"] = handoff.id
        if call.trace.parent_id is None:  # A caller that sends no trace context still gets one trace.
            call.trace.trace_id, call.trace.parent_id = handoff.trace_id, handoff.span_id
        return handoff

    def authorize(self, call: Call) -> MayWait:
        """A handle opens only its own specialist, and a specialist's tool needs one.

        A client asks a person about a tool by its name, and would not see that name inside a `gateway__call`. So a
        tool under an `ask` rule takes no handle, and needs none.
        """
        if handoff := call.state.get(OpenHandoff):
            if call.tool.connector != handoff.specialist:
                raise advice.other_specialist(call.tool, handoff)
            if call.token.scopes.asks(call.tool.name):
                raise advice.asked_by_name(call.tool)
        elif call.tool.by_handoff and not call.by_operator:
            return self._enter_by_session(call)
        return None

    async def _enter_by_session(self, call: Call) -> None:
        """A client with a session has the specialist's tools in its list, and calls them without a handle."""
        held = [each for each in await self.of_agent(call.agent) if each.specialist == call.tool.connector]
        is_always_listed = call.token.scopes.asks(call.tool.name)
        if held and (call.has_session or is_always_listed):
            await self.enter(call, held[-1].handle)
        elif not is_always_listed:
            raise advice.required(call.tool, held)

    def release(self, call: Call, ending: Json | BaseException) -> MayWait:
        if handoff := call.state.get(OpenHandoff):
            return self.store.leave(handoff, [show(key) for key in changed_keys(call)])
        return None

    async def forget(self, agent: Agent) -> None:
        await self.end_all(agent.token_id, agent.label)

    async def end(self, handoffs: Sequence[OpenHandoff], event: str) -> None:
        for handoff in handoffs:
            await self.store.close(handoff.token_id, handoff.handle)
            self._announce(handoff)
            with suppress(AuditUnavailable):  # It has ended either way.
                await self._record(event, handoff)

    async def end_all(self, token_id: str, label: str | None = None) -> None:
        held = await self.store.of_token(token_id)
        await self.end([each for each in held if label in (None, each.label)], "handoff.end")

    async def sweep(self) -> None:
        await self.end(await self.store.take_expired(), "handoff.expire")

    def _announce(self, handoff: OpenHandoff) -> None:
        if handoff.listed:
            share = Agent(handoff.token_id, handoff.label).id
            self._catalogue.notify(
                ConnectorNotification(handoff.specialist, share, eras.LIST_CHANGES["toolsListChanged"], {})
            )

    async def _record(self, event: str, handoff: OpenHandoff) -> None:
        fields = {"token": handoff.token_id, "handoff": handoff.id, "specialist": handoff.specialist}
        await self._ledger.append(AuditEntry(GATEWAY, event, {**fields, "trace_id": handoff.trace_id}))


def _claims(handoff: OpenHandoff) -> Json:
    """What a delegation token says about the handoff that its call runs in."""
    return {"handoff": handoff.id, "intent": handoff.intent, "state": handoff.state}
