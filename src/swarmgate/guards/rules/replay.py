"""Judges recorded calls by some rules. It sends nothing, and sees only what the record holds, which is masked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec
from sqlalchemy import Connection, select

from swarmgate.audit import stored
from swarmgate.audit.entry import CALL
from swarmgate.auth.scopes import Scopes
from swarmgate.auth.tokens import ANONYMOUS, ERASED, OPERATOR, SIGNED_IN, Token
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.config.policy import Verb
from swarmgate.config.rules import Rule
from swarmgate.guards.rules.evaluator import Match
from swarmgate.guards.rules.process import Job, WorkerProcess
from swarmgate.guards.rules.rule_set import RuleSet, strictest
from swarmgate.masking.encoded import PACKED, find_stored_marker
from swarmgate.pipeline.call import TOOL_CALL
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code
from swarmgate.storage.records import Records
from swarmgate.storage.records.tables import audit_bodies, audit_records

_BATCH, _EXAMPLES, _EXAMPLE_LENGTH = 250, 3, 300


class _Record(msgspec.Struct):
    time: float
    chain: str
    event: str
    method: str = ""
    tool: str | None = None
    verb: Verb | None = None
    token: str = ""
    agent: str = ""
    code: str | None = None
    sent: bool = True

    @property
    def meets_rules(self) -> bool:
        """Whether it is a call of a connector's tool, with arguments that were not refused as invalid."""
        is_invalid = self.code == Code.VALIDATION_ERROR and not self.sent
        return (self.event, self.method) == (CALL, TOOL_CALL) and self.chain != GATEWAY and not is_invalid


@dataclass
class Tally:
    """What one rule would have done."""

    name: str
    then: str
    calls: int = 0  # These are the calls of its tools.
    matches: int = 0
    unevaluated: int = 0  # These are among the matches.
    unjudged: int = 0  # Something that it reads was masked, erased or never stored.
    examples: list[Json] = field(default_factory=list)


@dataclass
class _Call:
    id: int
    record: _Record
    arguments: str | None
    caller: str
    rules: list[Rule]  # These can judge it.
    job: Job


class Replay:
    def __init__(self, rules: Sequence[Rule], tokens: Sequence[Token], since: float) -> None:
        self.calls = 0
        self.tallies = {rule.name: Tally(rule.name, rule.then) for rule in rules}
        self.verdicts = {"deny": 0, "approve": 0, "confirm": 0, "log": 0}  # A call counts under its strictest.
        self._rules, self._since = rules, since
        self._tokens = {token.id: token for token in (*tokens, ANONYMOUS, OPERATOR)}
        self._by_tool: dict[tuple[str, str, Verb], tuple[RuleSet, list[RuleSet]]] = {}

    async def run(self, records: Records, limits: Limits) -> None:
        """Go back from the newest record. The worker is its own, so that live calls do not wait behind it."""
        worker = WorkerProcess(limits)
        before: int | None = await records.read(stored.last_id) + 1
        try:
            while before is not None:
                calls, before = await records.read(partial(self._batch, before))
                for call, matches in zip(calls, await worker.run([each.job for each in calls]), strict=True):
                    self._count(call, matches)
        finally:
            await worker.close()

    def _batch(self, before: int, connection: Connection) -> tuple[list[_Call], int | None]:
        """Return the calls to judge among the next records, and where the batch after them begins, if there is one."""
        id = audit_records.c.id
        query = select(id, audit_records.c.payload, audit_bodies.c.arguments).select_from(stored.WITH_BODIES)
        query = stored.unarchived(connection, query.where(id < before).order_by(id.desc()).limit(_BATCH))
        rows, calls, is_recent = connection.execute(query).all(), [], False
        for row in rows:
            try:
                record = msgspec.json.decode(row.payload, type=_Record)
            except msgspec.DecodeError:  # It is another kind of event, or was edited, which `audit verify` reports.
                is_recent = True
                continue
            if record.time >= self._since:
                is_recent = True
                if record.meets_rules and (call := self._prepare(row.id, record, row.arguments)):
                    calls.append(call)
        return calls, rows[-1].id if is_recent else None

    def _rules_for(self, connector: str, name: str, verb: Verb) -> tuple[RuleSet, list[RuleSet]]:
        """Return a tool's rules, both together and one by one."""
        if (key := (connector, name, verb)) not in self._by_tool:
            tool = CatalogueEntry(connector, name, name, name, {}, verb)
            rules = [rule for rule in self._rules if rule.names(name)]
            self._by_tool[key] = RuleSet(rules, tool), [RuleSet([rule], tool) for rule in rules]
        return self._by_tool[key]

    def _prepare(self, id: int, record: _Record, text: str | None) -> _Call | None:
        if not (record.tool and record.verb):
            return None
        self.calls += 1
        together, each_alone = self._rules_for(record.chain, record.tool, record.verb)
        if not each_alone:
            return None
        token = self._tokens.get(record.token) or Token(record.token, record.token, ERASED, Scopes())
        arguments = _arguments_in(text)
        call = (arguments or {}, token, record.agent, record.time)
        variables = together.variables(*call)
        has_markers, judges = _is_masked(variables), []
        for alone in each_alone:
            (rule,) = alone.rules
            tally = self.tallies[rule.name]
            tally.calls += 1
            if (
                (arguments is None and "args" in alone.used)
                or (token.owner == ERASED and "caller" in alone.used)
                or (alone.reads_claims and token.name.startswith(SIGNED_IN))
                or (has_markers and _is_masked(alone.variables(*call)))
            ):
                tally.unjudged += 1
            else:
                judges.append(rule)
        sources = tuple((rule.when, rule.unless) for rule in judges)
        return _Call(id, record, text, token.name, judges, (sources, variables)) if judges else None

    def _count(self, call: _Call, matches: list[Match]) -> None:
        matched = [(rule, match) for rule, match in zip(call.rules, matches, strict=True) if match]
        if verdict := strictest(rule for rule, _ in matched):
            self.verdicts[verdict] += 1
        for rule, match in matched:
            tally = self.tallies[rule.name]
            tally.matches += 1
            tally.unevaluated += match is not True
            if len(tally.examples) < _EXAMPLES:
                example = {"id": call.id, "time": call.record.time, "tool": call.record.tool, "token_name": call.caller}
                shown = call.arguments and call.arguments[:_EXAMPLE_LENGTH]
                tally.examples.append(example | {"arguments": shown, "error": None if match is True else match})


def _is_masked(variables: Json) -> bool:
    """Whether masking has changed what a rule would read. It never changes a compressed file."""
    return find_stored_marker(variables) not in (None, PACKED)


def _arguments_in(text: str | None) -> Json | None:
    try:
        return msgspec.json.decode(text, type=Json) if text else None
    except msgspec.DecodeError:
        return None
