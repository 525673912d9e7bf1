"""The guard that counts an agent's reads, and tells it what has changed since."""

import logging
from collections.abc import Callable, Sequence
from html import escape

from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.guards.shared_state.declarations import StateRules
from swarmgate.guards.shared_state.keys import covers, is_concrete, show
from swarmgate.guards.shared_state.rules import KeyAccess
from swarmgate.guards.shared_state.scripts import InnerCall
from swarmgate.guards.shared_state.store import Conflict, StateStore
from swarmgate.paging import size_of
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.notices import NOTICE_ROOM, with_notice
from swarmgate.storage.redis import StoreUnavailable

log = logging.getLogger(__name__)

SHOWN = 20  # One message names at most this many keys.


def some(texts: Sequence[str], separator: str = ", ", most: int = SHOWN) -> str:
    more = f"{separator}and {len(texts) - most} more" if len(texts) > most else ""
    return separator.join(texts[:most]) + more


def invalidation(changed: Sequence[Conflict], room: int) -> str:
    """The notice that names changed keys. To stay within `room` characters it names fewer, but always one."""
    tools = list(dict.fromkeys(each.author.tool for each in changed if each.author))
    keys = [each.author.spell(show(each.key)) if each.author else show(each.key) for each in changed]
    for most in range(SHOWN, 0, -1):
        causes, domains = some(tools, most=most), some(keys, most=most)
        notice = f'<cache_invalidation cause="{escape(causes)}" domains="{escape(domains)}" />'
        if len(notice) <= room:
            break
    return notice


class StateNotices(Guard):
    """Counts an agent's reads once it has them, and tells it in any reply which of them have gone stale."""

    def __init__(self, rules: StateRules, store: StateStore, limits: Limits) -> None:
        self._rules = rules
        self._store = store
        self._limits = limits

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return self._rules.in_use or tool.connector == GATEWAY  # A last page's reads can outlast the rules.

    def validate(self, call: Call) -> None:
        """A plain query asks for its notices along with its budget, so that they cost no round trip of their own."""
        if KeyAccess in call.tool.state or InnerCall in call.state:
            return
        if call.tool.verb == "query" and self._rules.in_use:
            call.state[StateNotices] = self._store.prefetch_notices(call.agent.id)

    async def on_reply(self, call: Call, reply: Json) -> Json:
        if not self._rules.in_use or call.method != TOOL_CALL or call.cancelled:
            return reply
        if InnerCall in call.state:  # The notices are kept for the script's own result, which the agent sees.
            return reply
        if not isinstance(reply.get("content", []), list) or not call.client.present:
            return reply
        expects_notices: Callable[[], bool] | None = call.state.get(StateNotices)
        if expects_notices and not expects_notices():
            return reply
        seen = call.reads if KeyAccess in call.tool.state else ()
        try:
            changed = await self._store.take_notices(call.agent.id, {each.key for each in seen})
        except Exception as failure:  # A notice is only a courtesy: the check still refuses a stale write.
            report(failure, "a result goes without its notices")
            return reply
        if changed:
            listed = [each.key for each in seen if each.complete and not is_concrete(each.key)]
            changed = [each for each in changed if not any(covers(wide, each.key) for wide in listed)]
        if changed:
            page, _ = call.client_limit.applied_to(self._limits.result_size)
            room = page + NOTICE_ROOM - size_of(reply)
            return with_notice(reply, self._rules.masked(call, invalidation(changed, room)))
        return reply

    def after_record(self, call: Call) -> MayWait:
        if inner := call.state.get(InnerCall):
            inner.attempt.observe(call.reads)
            return None
        return self._count_reads(call) if call.reads and not call.cancelled and call.client.present else None

    async def _count_reads(self, call: Call) -> None:
        try:
            await self._store.observe(call.agent.id, call.reads)
        except Exception as failure:
            report(failure, "a read does not count")


def report(failure: Exception, consequence: str) -> None:
    """Log a failure of the store that does not refuse the call."""
    if not isinstance(failure, StoreUnavailable):  # An outage is logged once, when it begins.
        log.error("Shared state failed, so %s", consequence, exc_info=failure)
