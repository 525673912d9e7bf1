"""Applies the rules to each call of a tool that they name."""

from collections.abc import Iterable

from swarmgate.catalogue.entries import CatalogueEntries, CatalogueEntry
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.config.rules import Rule
from swarmgate.connectors.base import Connector
from swarmgate.connectors.fair_lock import FairLock
from swarmgate.guards.approvals.demands import demand_person
from swarmgate.guards.rules.evaluator import Match
from swarmgate.guards.rules.process import WorkerProcess
from swarmgate.guards.rules.rule_set import RuleSet
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.refusal import Code, Refusal, busy
from swarmgate.storage.records import Records

_SHORT = 4096  # Simple conditions are evaluated on the event loop if what they read has at most this many bytes.


class RulesGuard(Guard):
    def __init__(self, records: Records, clock: Clock, limits: Limits) -> None:
        self.records = records  # Only the admin operation that replays calls reads these.
        self.rules: tuple[Rule, ...] = ()
        self._clock = clock
        self._worker = WorkerProcess(limits)
        self._turns = FairLock()  # Tokens take turns at the worker.

    def configure(self, config: Config) -> None:
        self.rules = config.rules

    def prepare_tools(self, connector: Connector, entries: CatalogueEntries) -> None:
        for tool in entries.tools.values() if self.rules else ():
            if rules := [rule for rule in self.rules if rule.names(tool.name)]:
                rule_set = tool.state[RuleSet] = RuleSet(rules, tool)
                tool.strict, tool.judged = True, rule_set.judged

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return RuleSet in tool.state

    def validate(self, call: Call) -> MayWait:
        rules: RuleSet = call.tool.state[RuleSet]
        variables = rules.variables(call.arguments, call.token, call.agent.label, self._clock.now())
        if not rules.is_simple or len(encode(variables)) > _SHORT:
            return self._in_worker(call, rules, variables)
        if any(matches := rules.evaluator.run(variables)):
            _apply(call, rules, matches)
        return None

    async def _in_worker(self, call: Call, rules: RuleSet, variables: Json) -> None:
        await self._turns.acquire(call.token.id, call.waiting)
        try:
            (matches,) = await self._worker.run([(rules.sources, variables)])
        finally:
            self._turns.release()
        if any(matches):
            _apply(call, rules, matches)

    def cancel_outdated_calls(self, running: Iterable[Call]) -> None:
        """End the calls that have yet to be sent, and whose tool has gained a rule that could stop them."""
        for call in list(running) if self.rules else ():
            if call.task and call.backend and call.method == TOOL_CALL and not call.sent:
                tool = call.tool
                known = tool.state[RuleSet].rules if RuleSet in tool.state else ()
                if any(rule.then != "log" and rule.names(tool.name) and rule not in known for rule in self.rules):
                    call.cancel(busy(f"The rules for {tool.name} changed while this call waited."))

    async def close(self) -> None:
        await self._worker.close()


def _apply(call: Call, rules: RuleSet, matches: list[Match]) -> None:
    matched = [(rule, match) for rule, match in zip(rules.rules, matches, strict=True) if match]
    call.record.fields["rules"] = [rule.name for rule, _ in matched]
    if failed := [rule.name for rule, match in matched if match is not True]:
        call.record.fields["rules_unevaluated"] = failed
    if denials := [_reason(rule, match, "denies this call") for rule, match in matched if rule.then == "deny"]:
        advice = "Nothing was sent. Keep within the rule or ask a person, and do not look for a way around it."
        raise Refusal(Code.FORBIDDEN, " ".join(denials), advice)
    for rule, match in matched:
        if rule.then == "approve" or rule.then == "confirm":
            demand_person(call, rule.then, _reason(rule, match, "holds this call"))


def _reason(rule: Rule, match: Match, effect: str) -> str:
    """It holds only the operator's words. An evaluation's error could quote a value that was restored or fixed."""
    failed = "" if match is True else ", as its condition could not be evaluated"
    if failed and rule.arguments:
        failed += f" (it reads {', '.join(rule.arguments)})"
    return f'The rule "{rule.name}" {effect}{failed}. {rule.message}'.rstrip()
