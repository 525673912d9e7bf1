"""What an agent is told about shared state: the key, who changed it, and the call that refreshes it."""

from collections.abc import Sequence
from html import escape

from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration
from swarmgate.guards.shared_state.declarations import StateRules
from swarmgate.guards.shared_state.keys import Key, show
from swarmgate.guards.shared_state.rules import KeyPlan, arguments_to_read
from swarmgate.guards.shared_state.store import Conflict
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import encode
from swarmgate.protocol.refusal import Code, Refusal

_SHOWN = 20  # One message names at most this many keys.


def _some(texts: Sequence[str], separator: str = ", ", most: int = _SHOWN) -> str:
    more = f"{separator}and {len(texts) - most} more" if len(texts) > most else ""
    return separator.join(texts[:most]) + more


def invalidation(changed: Sequence[Conflict], room: int) -> str:
    """The notice that names changed keys. To stay within `room` characters it names fewer, but always one."""
    tools = list(dict.fromkeys(each.author.tool for each in changed if each.author))
    keys = [show(each.key) for each in changed]
    for most in range(_SHOWN, 0, -1):
        causes, domains = _some(tools, most=most), _some(keys, most=most)
        notice = f'<cache_invalidation cause="{escape(causes)}" domains="{escape(domains)}" />'
        if len(notice) <= room:
            break
    return notice


class StateRefusals:
    def __init__(self, rules: StateRules, limits: Limits) -> None:
        self._rules = rules
        self._limits = limits

    def read_first(self, call: Call, plan: KeyPlan, unread: Sequence[Key]) -> Refusal:
        message = f"{call.tool.name} depends on {_some([show(key) for key in unread])}, which you have not read."
        if call.has_session:
            message += " A read counts only within one session or agent label."
        return self._read_again(Code.READ_FIRST, message, call, plan, unread)

    def stale(self, call: Call, plan: KeyPlan, conflicts: Sequence[Conflict]) -> Refusal:
        changes = [
            f"{show(each.key)} was changed by {each.author.name} with {each.author.tool}"
            if each.author
            else f"{show(each.key)} may have changed"
            for each in conflicts
        ]
        message = f"Since you read it, {_some(changes, '; ')}."
        return self._read_again(Code.STALE_STATE, message, call, plan, [each.key for each in conflicts])

    def _read_again(self, code: Code, message: str, call: Call, plan: KeyPlan, keys: Sequence[Key]) -> Refusal:
        steps, tools = [], []
        for key in keys[:_SHOWN]:
            if (reader := self._rules.reader_of(key, call.token.scopes)) is None:
                recovery = f"No tool that you may use reads {show(key)}. Do not retry; ask a person."
                return Refusal(code, f"{message} Nothing was changed.", recovery)
            entry, template = reader
            arguments = arguments_to_read(template, key, plan.checked[key])
            if self._rules.masked(call, shown := encode(arguments).decode()) != shown:  # A marker would be refused.
                shown = f"{' and '.join(arguments)} set to what you just sent"
            step = entry.name + (f" with {shown}" if arguments else "")
            steps.append(step + (f" (through a handoff to {entry.connector})" if entry.by_handoff else ""))
            tools.append(entry.name)
        recovery = (
            f"Call {' and '.join(dict.fromkeys(steps))}. Work your change out again from what it returns, "
            f"then call {call.tool.name}."
        )
        return Refusal(
            code,
            f"{message} Nothing was changed.",
            self._rules.masked(call, recovery),
            actions=list(dict.fromkeys(tools)),
        )

    def busy(self, call: Call, conflict: Conflict) -> Refusal:
        holder = f" by {conflict.author.name} for {conflict.author.tool}" if conflict.author else ""
        return Refusal(
            Code.STATE_BUSY,
            f"{show(conflict.key)} is held{holder}, and was not free within {show_duration(self._limits.state_wait)}. "
            "Nothing was changed.",
            "Make the same call again. You will be told if what you read has changed meanwhile.",
            actions=[call.tool.name],
            retry_after=1,
        )

    def immutable(self, key: Key) -> Refusal:
        return Refusal(
            Code.IMMUTABLE_STATE,
            f"{show(key)} is immutable, and an earlier call wrote it or may have. Nothing was changed.",
            "Do not retry. Read it to see what it holds, and use a new id if you need another.",
        )

    def too_many(self) -> Refusal:
        return Refusal(
            Code.VALIDATION_ERROR,
            f"The arguments name more than {self._limits.keys_per_call} items of shared state (limits.keys_per_call).",
            "Nothing was sent. Split the work into smaller calls.",
        )
