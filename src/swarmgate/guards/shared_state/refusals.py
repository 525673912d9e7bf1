"""What an agent is told about shared state: the key, who changed it, and the call that refreshes it."""

from collections.abc import Collection, Sequence
from math import ceil

from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration
from swarmgate.guards.shared_state.declarations import StateRules
from swarmgate.guards.shared_state.keys import Key, show
from swarmgate.guards.shared_state.notices import SHOWN, some
from swarmgate.guards.shared_state.receipts import ARGUMENT, receipts_given
from swarmgate.guards.shared_state.rules import KeyAccess, KeyPlan, arguments_to_read
from swarmgate.guards.shared_state.scripts import InnerCall
from swarmgate.guards.shared_state.store import Busy, Conflict, Place, Stale
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import encode
from swarmgate.protocol.refusal import Code, Refusal


class StateRefusals:
    def __init__(self, rules: StateRules, limits: Limits) -> None:
        self._rules = rules
        self._limits = limits

    def read_first(self, call: Call, plan: KeyPlan, unread: Sequence[Key]) -> Refusal:
        message = f"{call.tool.name} depends on {some([plan.spell(key) for key in unread])}, which "
        if InnerCall in call.state:
            message += (
                "this script has not read. Each write uses up its read, and a retryStale block counts only the reads "
                "inside it."
            )
            return self._read_again(Code.READ_FIRST, message, call, plan, unread)
        if receipts_given(call):
            message += f"no valid receipt in {ARGUMENT} shows that you have read."
        else:
            message += "you have not read."
            if call.has_session:
                message += " A read counts only within one session or agent label."
        message += " A result with pages counts only once you have its last page."
        return self._read_again(Code.READ_FIRST, message, call, plan, unread)

    def stale(self, call: Call, plan: KeyPlan, stale: Stale, files: Collection[Key] = ()) -> Refusal:
        """`files` are the keys that the disk has judged."""

        def change(conflict: Conflict, names_author: bool = True) -> str:
            if author := conflict.author:
                by = f" by {author.name}" if names_author else ""
                return f"{plan.spell(conflict.key)} was changed{by} with {author.tool}"
            return (
                f"{plan.spell(conflict.key)} {'has changed on disk' if conflict.key in files else 'may have changed'}"
            )

        # The record points to the winning writes and does not name their authors, whose names can be erased.
        unnamed = some([change(each, names_author=False) for each in stale.conflicts], "; ")
        call.record.reason = f"Since the agent last read it, {unnamed}."
        authors = (each.author for each in stale.conflicts[:SHOWN])
        if writes := {each.call_id: each.trace_id for each in authors if each and each.call_id}:
            call.record.fields["lost_to"] = [{"call_id": id, "trace_id": trace} for id, trace in writes.items()]
        changes, keys = some([change(each) for each in stale.conflicts], "; "), [each.key for each in stale.conflicts]
        code, message = Code.STALE_STATE, f"Since you read it, {changes}."
        if _takes_receipts(call) and not receipts_given(call):
            code = Code.READ_FIRST
            message = f"{changes}, and without {ARGUMENT} the gateway cannot tell whether you have read it since."
        if InnerCall in call.state:  # A script's place in line ends with it, so the agent is not told of one.
            message += " In a script, put the read and the write inside retryStale(async () => { ... })."
        elif stale.place:
            message += (
                f" You are number {stale.place.position} in line. Read now, and the read will wait for your turn."
            )
        return self._read_again(code, message, call, plan, keys)

    def _read_again(self, code: Code, message: str, call: Call, plan: KeyPlan, keys: Sequence[Key]) -> Refusal:
        steps, tools = [], []
        for key in keys[:SHOWN]:
            if (reader := self._rules.reader_of(key, call.token)) is None:
                recovery = f"No tool that you may use reads {plan.spell(key)}. Do not retry; ask a person."
                return Refusal(code, f"{message} Nothing was changed.", recovery)
            entry, template = reader
            needed = arguments_to_read(template, key, plan.checked[key])
            arguments = {name: value for name, value in needed.items() if name not in entry.rule.fixed}
            if self._rules.masked(call, shown := encode(arguments).decode()) != shown:  # A marker would be refused.
                shown = f"{' and '.join(arguments)} set to what you just sent"
            step = entry.name + (f" with {shown}" if arguments else "")
            if partial := entry.state[KeyAccess].declared.partial:
                step += f" (without {' or '.join(partial)})"
            if entry.by_search:
                step += " (through gateway__call)"
            steps.append(step + (f" (through a handoff to {entry.connector})" if entry.by_handoff else ""))
            tools.append(entry.name)
        recovery = (
            f"Call {' and '.join(dict.fromkeys(steps))}. Work your change out again from what it returns, "
            f"then call {call.tool.name}{f' with its receipt in {ARGUMENT}' if _takes_receipts(call) else ''}."
        )
        return Refusal(
            code,
            f"{message} Nothing was changed.",
            self._rules.masked(call, recovery),
            actions=list(dict.fromkeys(tools)),
        )

    def busy(self, call: Call, plan: KeyPlan, busy: Busy) -> Refusal:
        key, author = plan.spell(busy.conflict.key), busy.conflict.author
        holder = f" by {author.name} for {author.tool}" if author else ""
        call.record.reason = f"{key} was held by another call{f' to {author.tool}' if author else ''}."
        if busy.doubt_left is not None:
            delay = max(1, ceil(busy.doubt_left))
            message = f"{key} is held{holder}, a write that got no answer and may still be running."
        else:
            delay = self._delay(busy.place, self._limits.state_wait)
            message = f"{key} is held{holder}, and was not free within {show_duration(self._limits.state_wait)}."
            message += f" You are number {busy.place.position} in line." if busy.place else ""
        return Refusal(
            Code.STATE_BUSY,
            f"{message} Nothing was changed.",
            f"Make the same call again in {delay}s. You will be told if what you read has changed meanwhile.",
            actions=[call.tool.name],
            retry_after=delay,
        )

    def not_yet(self, call: Call, plan: KeyPlan, place: Place) -> Refusal:
        """A read before the agent's turn would be stale by the time that the agent had thought about it."""
        delay = self._delay(place, self._limits.turn_wait)
        return Refusal(
            Code.STATE_BUSY,
            f"Other agents are changing {plan.spell(place.key)}, and you are number {place.position} in line. "
            "Nothing was read.",
            f"Make the same call again in {delay}s. You keep your place if you are back within "
            f"{show_duration(self._limits.line_wait)}.",
            actions=[call.tool.name],
            retry_after=delay,
        )

    def _delay(self, place: Place | None, will_wait: float) -> int:
        """The seconds after which to return: before the turn is likely to come, and well before the place is lost."""
        expected = (place.position - 1) * place.turn / 3 if place else 0  # A turn is seldom used to its end.
        return max(1, int(min(expected - will_wait, self._limits.line_wait / 4)))

    def immutable(self, key: Key) -> Refusal:
        return Refusal(
            Code.IMMUTABLE_STATE,
            f"{show(key)} is immutable, and an earlier call wrote it or may have. Nothing was changed.",
            "Do not retry. Read it to see what it holds, and use a new id if you need another.",
        )

    def must_wait(self, call: Call) -> Refusal:
        return Refusal(
            Code.VALIDATION_ERROR,
            f"{call.tool.name} locks shared state until its task ends, so it cannot be called with wait: false.",
            "Nothing was sent. Call it again without wait.",
        )

    def too_many(self) -> Refusal:
        return Refusal(
            Code.VALIDATION_ERROR,
            f"The arguments name more than {self._limits.keys_per_call} items of shared state (limits.keys_per_call).",
            "Nothing was sent. Split the work into smaller calls.",
        )


def _takes_receipts(call: Call) -> bool:
    return bool(call.tool.state[KeyAccess].takes_receipts) and InnerCall not in call.state
