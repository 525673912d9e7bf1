"""Judges what would carry data out, and collects the tags of what comes in."""

import hmac
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from swarmgate.audit.fingerprints import Fingerprints
from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.tokens import Token
from swarmgate.catalogue import resources
from swarmgate.catalogue.catalogue import Catalogue
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.models import Config
from swarmgate.config.rules import Flow
from swarmgate.connectors.base import Agent
from swarmgate.guards.approvals.demands import demand_person
from swarmgate.guards.flow.channel import TaggingChannel
from swarmgate.guards.flow.store import FlowStore, Holder, Source
from swarmgate.guards.flow.tags import COLLECTED, all_tags, collected, connector_tags, has_tags
from swarmgate.guards.handoff.refusals import OPEN
from swarmgate.guards.handoff.store import OpenHandoff
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.pipeline.pager import LaterPage
from swarmgate.pipeline.resolve import requested_entry
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.protocol.trace import Trace
from swarmgate.storage.records.database import RecordsError

log = logging.getLogger(__name__)

_NO_WAY_ROUND = "Do not retry, and do not look for another way to send it. Tell a person what you wanted to send."


@dataclass(frozen=True)
class Brought:
    """The tags that a call's output brings. It is in `call.state` once they have been stored."""

    tags: Collection[str]
    source: Source


class FlowGuard(Guard):
    def __init__(self, store: FlowStore, catalogue: Catalogue, maskers: Maskers, master: MasterKey) -> None:
        self.store = store
        self.in_use = False
        self.settings = Flow()
        self._catalogue = catalogue
        self._maskers = maskers
        self._key = master.derive("flow")
        self._fingerprints = Fingerprints(master.derive("fingerprints"))
        self._unasked: dict[str, Call] = {}  # These running calls send, and passed without a person. The key is the id.

    def configure(self, config: Config) -> None:
        self.in_use, self.settings = has_tags(config), config.flow

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return self.in_use  # Any call keeps its caller's tags from ending.

    def _holder(self, agent: Agent) -> Holder:
        if self.settings.per == "token":
            return Holder(agent.token_id)
        digest = hmac.digest(self._key, agent.id.encode(errors="surrogatepass"), "sha256")[:16].hex()
        masked = self._maskers.get(None).text(agent.label, {})
        return Holder(agent.token_id, digest, self._fingerprints.label(agent.token_id, agent.label, masked))

    def _tags_of_connector(self, name: str) -> Collection[str]:
        backend = self._catalogue.backends.get(name)
        return connector_tags(backend.connector.config) if backend else ()

    # These methods judge what goes out.

    async def validate(self, call: Call) -> None:
        """A call is judged once, on arrival. What its caller receives later cannot get into its arguments."""
        holder = self._holder(call.agent)
        with suppress(RecordsError):  # A call that has no tags does not depend on them.
            await self.store.renew(holder)
        is_sending = self._sends(call)
        if is_sending and (reason := await self._danger(holder, _restores(call))):
            call.record.fields["flow"] = then = self.settings.then
            if then == "log":
                return
            reason = f"This call can send data out, and {reason}."
            # A client asks for a completion at every keystroke, so holding them would fill the queue.
            if then == "deny" or call.method == "completion/complete":
                raise Refusal(Code.FORBIDDEN, f"{reason} Nothing was sent.", _NO_WAY_ROUND)
            demand_person(call, then, reason)
        elif "sends" in _own_tags(call):
            self._unasked[call.trace.span_id] = call

    def _sends(self, call: Call) -> bool:
        """Whether the request gives a connector that sends any text that the agent chose."""
        if call.backend is None:
            # A handoff's intent and state reach the specialist in its delegation tokens.
            specialist = self._catalogue.backends.get(call.arguments["specialist"]) if call.tool.name == OPEN else None
            config = specialist.connector.config if specialist else None
            return bool(config and config.delegation and "sends" in all_tags(config))
        if "sends" not in _own_tags(call):
            return False
        if call.method == "resources/read":
            return not (call.tool.listed or call.tool.own_name in call.backend.view_for(call.token.id).pages)
        return bool(call.arguments) if call.method == "prompts/get" else True

    async def _danger(self, holder: Holder, restores: bool = False) -> str | None:
        """If the holder has both tags, a clause that says what brought them."""
        try:
            held = await self.store.held(holder)
        except RecordsError as error:
            log.warning("The flow tags cannot be read, so they count as both: %s", error)
            return "the record of what its caller has received cannot be read"
        sources = {"private": "a masked value that this call restores"} if restores else {}
        for tag, each in held.items():
            sources[tag] = f"{each.source} (call {each.call_id})" if each.call_id else each.source
        if len(sources) < len(COLLECTED):
            return None
        private, untrusted = sources["private"], sources["untrusted"]
        return f"its caller has received private data from {private} and untrusted data from {untrusted}"

    async def screen_input(self, token: Token, sent: object, trace: Trace | None) -> Refusal | None:
        """A client's answer and a subscription's URI go out too. Neither can wait for a person, so they are refused."""
        if not self.in_use or self.settings.then == "log":
            return None
        if trace:
            call = self._unasked.get(trace.span_id)
            if call and call.sent and (reason := await self._danger(self._holder(call.agent))):
                call.record.fields["flow"] = "deny"
                message = f"The client's answer was withheld, since this call can send data out, and {reason}."
                return Refusal(Code.FORBIDDEN, message, "The call had begun. Check its effects before you repeat it.")
        elif isinstance(sent, str):
            entry = await resources.route_when_listed(self._catalogue, sent, token.scopes, token.id)
            is_sending = entry and not entry.listed and "sends" in self._tags_of_connector(entry.connector)
            if is_sending and (reason := await self._danger(Holder(token.id))):
                return Refusal(Code.FORBIDDEN, f"This subscription can send data out, and {reason}.", _NO_WAY_ROUND)
        return None

    # These methods collect what comes in.

    async def collect(self, agent: Agent, tags: Iterable[str], source: Source, has_run: bool = False) -> None:
        """Make the tags of some output durable, or raise the refusal that must take its place."""
        if not (self.in_use and (tags := collected(tags))):
            return
        try:
            await self.store.add(self._holder(agent), tags, source)
        except RecordsError as error:
            log.warning("The flow tags of %s cannot be stored: %s", source.name, error)
            if self.settings.then != "log":
                raise _unstored(has_run) from None

    async def collect_for(self, call: Call) -> None:
        """Store the tags of a call that is about to be sent."""
        if tags := collected([*_own_tags(call), *(["private"] if _restores(call) else [])]):
            kind = requested_entry(call)[0]
            source = _source(call, f"a resource of {call.tool.connector}" if kind == "resource" else call.tool.name)
            await self.collect(call.agent, tags, source)
            call.state[Brought] = Brought(tags, source)
            call.client = TaggingChannel(call.client, partial(self.collect, call.agent, tags, source, has_run=True))

    def release(self, call: Call, ending: Json | BaseException) -> MayWait:
        """Store the tags once more, as they may have been reset since the call began or its output was kept."""
        self._unasked.pop(call.trace.span_id, None)
        if page := call.state.get(LaterPage):
            call.state[Brought] = Brought(collected(page.flow), _source(call, f"a later page of {page.tool}"))
        elif call.backend is None and isinstance(ending, dict) and (handoff := call.state.get(OpenHandoff)):
            call.state[Brought] = Brought(self._tags_of(handoff), _source(call, f"a handoff from {handoff.source}"))
        if (brought := call.state.get(Brought)) and (call.sent or isinstance(ending, dict)):
            return self._collect_last(call, brought)
        return None

    async def _collect_last(self, call: Call, brought: Brought) -> None:
        if isinstance(call.client, TaggingChannel):
            await call.client.flush()
        await self.collect(call.agent, brought.tags, brought.source, call.may_have_written)

    def _tags_of(self, handoff: OpenHandoff) -> Collection[str]:
        """The tags of a handoff's intent and state, which its return shows, and which a connector may have written."""
        if not handoff.state and handoff.source == handoff.specialist:
            return ()
        backend = self._catalogue.backends.get(handoff.source)
        return collected(all_tags(backend.connector.config) if backend else COLLECTED)

    def before_notification(self, agent: Agent, connector: str) -> Callable[[], Awaitable[None]] | None:
        if self.in_use and (tags := collected(self._tags_of_connector(connector))):
            return partial(self.collect, agent, tags, Source(f"a notification of {connector}"))
        return None

    async def sweep(self) -> None:
        if self.in_use:
            await self.store.sweep()


class FlowCollector(Guard):
    """Stores a call's tags. It comes last among the guards, so that a call which another refuses brings none."""

    def __init__(self, flow: FlowGuard) -> None:
        self._flow = flow

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return self._flow.in_use

    async def admit(self, call: Call) -> None:
        await self._flow.collect_for(call)


def _own_tags(call: Call) -> Collection[str]:
    if call.method == TOOL_CALL or call.backend is None:
        return call.tool.rule.flow
    return connector_tags(call.backend.connector.config)


def _restores(call: Call) -> bool:
    """Whether `unmask` has put a masked value into the call. That is private data, wherever it was read."""
    return bool(call.restored and call.restored.unmasked)


def _source(call: Call, name: str) -> Source:
    return Source(name, call.trace.span_id)


def _unstored(has_run: bool) -> Refusal:
    message = "The gateway cannot store the flow tags that this data brings, so it is withheld."
    if has_run:
        return Refusal(Code.OUTCOME_UNKNOWN, message, "The call was sent, so read the current state before you retry.")
    return Refusal(Code.SERVER_BUSY, message, "Nothing was changed. Try again shortly.", retry_after=5)
