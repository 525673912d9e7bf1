"""Turns audit records into rows of the index and of the rollups. It does no I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import log2
from typing import Any

import msgspec

from swarmgate.audit.entry import CALL, REFUSALS
from swarmgate.config.connectors import GATEWAY
from swarmgate.reports.periods import ALL_TIME, PERIODS, Window

SHELF = 8192  # The index is divided into shelves of this many records, so that a search can keep to nearby ones.
# These stand for unknown tools and for resource URIs. Callers choose such names freely, and each one would otherwise
# become a group of its own.
UNKNOWN, RESOURCES = "(unknown)", "(resources)"

# These facets are summed for each step of each period. The facet `token` has one step that never ends.
PERIOD_FACETS = ("tool", "agent", "use", "speed", "kind", "rule", "unevaluated")

Row = tuple[Any, ...]
Sums = tuple[Any, ...]  # These are a rollup's columns from `calls` to `first_id`.


@dataclass
class Batch:
    """The rows that a batch of records adds to `report_index` and to `report_matches`."""

    index: list[Row] = field(default_factory=list)
    matches: list[Row] = field(default_factory=list)


class _Estimate(msgspec.Struct, frozen=True, gc=False):
    argument_tokens: int = 0
    result_tokens: int = 0
    saved_tokens: int = 0
    cost: float = 0.0


class _Latency(msgspec.Struct, frozen=True, gc=False):
    call: float = 0.0


class _Record(msgspec.Struct, gc=False):
    chain: str
    time: float
    event: str
    token: str = ""
    agent: str = ""
    method: str = ""
    tool: str | None = None
    verb: str | None = None
    outcome: str = ""
    code: str = ""
    sent: bool = False
    count: int = 1
    trace_id: str | None = None
    handoff: str | None = None
    masked: dict[str, int] | None = None
    rules: tuple[str, ...] = ()
    rules_unevaluated: tuple[str, ...] = ()
    latency_ms: _Latency = _Latency()
    estimate: _Estimate = _Estimate()


_decode = msgspec.json.Decoder(tuple[int, _Record]).decode


def band_start(band: int) -> float:
    """Return the lower bound of a latency band in milliseconds. There are two bands for each doubling."""
    return float(2 ** (band / 2) - 1) / 1000


def storable(name: str) -> str:
    """Return a name as the reports hold it. PostgreSQL's text cannot hold a NUL."""
    return name.replace("\0", "\ufffd")


class Digest:
    """Collects batches of records. It returns index rows for each batch, and rollup rows once for all of them.

    A batch of varied calls touches several rollups for each record, and the next batch touches mostly the same ones, so
    summing over several batches saves writes.
    """

    def __init__(self, now: float) -> None:
        self._windows = [Window.of(period, now) for period in PERIODS]
        # The key is a start time, a facet and a group. Narrow facets stay small, whereas a single facet with every
        # combination would grow with the number of calls.
        self._groups: defaultdict[Row, list[Sums]] = defaultdict(list)

    @property
    def groups(self) -> int:
        return len(self._groups)

    def add(self, lines: Iterable[str], agent_of: Callable[[float, str, str], str]) -> Batch:
        """Add a batch of records, and return their index rows.

        Each line is `[id, payload]`. `agent_of` takes a time, a token and a label, and returns the agent's group.
        """
        batch = Batch()
        index = batch.index
        for line in lines:
            try:
                id, record = _decode(line)
            except msgspec.DecodeError:  # The record was edited, which `audit verify` reports.
                continue
            if record.event in (CALL, REFUSALS):
                index.append(self._add_call(id, record, agent_of))
                if record.rules and record.event == CALL:
                    batch.matches += ((id, storable(name), record.time) for name in record.rules)
            elif record.chain == GATEWAY and not record.event.startswith("session."):
                index.append((id, id // SHELF, record.time, record.event, *[None] * 9, record.trace_id, record.handoff))
        return batch

    def _add_call(self, id: int, record: _Record, agent_of: Callable[[float, str, str], str]) -> Row:
        time, connector, token, outcome, code = record.time, record.chain, record.token, record.outcome, record.code
        tool = RESOURCES if record.method == "resources/read" else (record.verb and record.tool) or UNKNOWN
        tool, agent = storable(tool), agent_of(time, token, storable(record.agent))
        for finest in self._windows:  # Find the window with the shortest step that still covers this call.
            if time >= finest.since:
                break
        start, groups = int(time) // finest.step * finest.step, self._groups
        masked, spent, sent = record.masked, record.estimate, int(record.sent)
        masks, took = sum(masked.values()) if masked else 0, record.latency_ms.call if sent else 0.0
        rest = (spent.argument_tokens, spent.result_tokens, spent.saved_tokens, spent.cost, took, took, time, id, id)
        sums = (record.count, sent, masks, *rest)
        groups[start, "tool", connector, tool, "", "", outcome, code].append(sums)
        groups[start, "agent", "", "", token, agent, outcome, code].append(sums)
        groups[start, "use", connector, tool, token, "", "", ""].append(sums)
        if sent:
            groups[start, "speed", connector, tool, "", "", "", str(int(log2(took * 1000 + 1) * 2))].append(sums)
        if record.rules:
            for facet, names in (("rule", record.rules), ("unevaluated", record.rules_unevaluated)):
                for name in names:
                    groups[start, facet, "", "", "", "", "", storable(name)].append(sums)
        kinds = None
        if masked:
            kinds = f",{','.join(masked)},"
            for kind, count in masked.items():
                groups[start, "kind", "", "", "", "", "", kind].append((record.count, sent, count, *rest))
        called = (outcome, code, connector, tool, token, agent, kinds, spent.saved_tokens, took)
        return (id, id // SHELF, time, None, *called, record.trace_id, record.handoff)

    def rollups(self) -> list[Row]:
        """Return the rows to add to the rollups.

        Each period's step is a multiple of the one before it, so its sums are built from that period's sums.
        """
        rows: list[Row] = []
        summed = [(key[1], key[0], key[2:], _total(each)) for key, each in self._groups.items()]
        for window in self._windows:
            step, parts = window.step, defaultdict(list)
            for facet, start, group, sums in summed:
                parts[facet, start // step * step, group].append(sums)
            summed = [(*key, _total(each)) for key, each in parts.items()]
            rows += (
                (step, facet, start, *group, *sums) for facet, start, group, sums in summed if start >= window.since
            )
        by_token = defaultdict(list)
        for facet, _, group, sums in summed:
            if facet == "use":
                by_token[group[2]].append(sums)
        ever = (ALL_TIME.step, "token", ALL_TIME.since)
        return rows + [(*ever, "", "", token, "", "", "", *_total(each)) for token, each in by_token.items()]


def _total(parts: list[Sums]) -> Sums:
    if len(parts) == 1:
        return parts[0]
    *added, slowest, last_time, last_id, first_id = zip(*parts, strict=True)
    return (*map(sum, added), max(slowest), max(last_time), max(last_id), min(first_id))
