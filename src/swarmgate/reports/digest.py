"""A batch of records, turned into rows of the index and of the rollups. No I/O."""

from collections.abc import Callable, Iterable
from math import log2
from typing import Any

import msgspec

from swarmgate.audit.entry import CALL
from swarmgate.config.connectors import GATEWAY
from swarmgate.reports.periods import ALL_TIME, PERIODS, Window

SHELF = 8192  # records
# A caller writes these names, so each of them would otherwise be a group of its own.
UNKNOWN, RESOURCES = "(unknown)", "(resources)"

Row = tuple[Any, ...]
Sums = list[Any]  # the columns of a rollup from `calls` to `first_id`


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
    trace_id: str | None = None
    handoff: str | None = None
    masked: dict[str, int] | None = None
    latency_ms: _Latency = _Latency()
    estimate: _Estimate = _Estimate()


_decode = msgspec.json.Decoder(tuple[int, _Record]).decode


def band_start(band: int) -> float:
    """In milliseconds. Latencies are counted in bands, two for each doubling."""
    return float(2 ** (band / 2) - 1) / 1000


def _add(table: dict[Row, Sums], key: Row, new: Sums) -> None:
    if (sums := table.get(key)) is None:
        table[key] = new.copy()
        return
    sums[0] += new[0]
    sums[1] += new[1]
    sums[2] += new[2]
    sums[3] += new[3]
    sums[4] += new[4]
    sums[5] += new[5]
    sums[6] += new[6]
    sums[7] += new[7]
    if new[8] > sums[8]:
        sums[8] = new[8]
    if new[10] > sums[10]:
        sums[9], sums[10] = new[9], new[10]
    if new[11] < sums[11]:
        sums[11] = new[11]


def digest(lines: Iterable[str], now: float, agent_of: Callable[[float, str, str], str]) -> tuple[list[Row], list[Row]]:
    """Each line is `[id, payload]`, and `agent_of` gives the group for a time, a token and a label. Returns the rows
    of the index, and what to add to the rollups."""
    index: list[Row] = []
    alike: dict[Row, Sums] = {}
    windows = [Window.of(period, now) for period in PERIODS]
    for line in lines:
        try:
            id, record = _decode(line)
        except msgspec.DecodeError:  # it was edited, which `audit verify` reports
            continue
        time, links = record.time, (record.trace_id, record.handoff)
        if record.event != CALL:
            if record.chain == GATEWAY and not record.event.startswith("session."):
                index.append((id, id // SHELF, time, record.event, *[None] * 9, *links))
            continue
        tool = RESOURCES if record.method == "resources/read" else (record.verb and record.tool) or UNKNOWN
        if "\0" in tool or "\0" in record.agent:  # PostgreSQL's text cannot hold it
            tool, record.agent = tool.replace("\0", "\ufffd"), record.agent.replace("\0", "\ufffd")
        agent = agent_of(time, record.token, record.agent)
        group = (record.outcome, record.code, record.chain, tool, record.token, agent)
        masked, estimate, sent = record.masked, record.estimate, record.sent
        took = record.latency_ms.call if sent else 0.0
        kinds = f",{','.join(masked)}," if masked else None
        index.append((id, id // SHELF, time, None, *group, kinds, estimate.saved_tokens, took, *links))
        band = int(log2(took * 1000 + 1) * 2) if sent else None
        tokens = (estimate.argument_tokens, estimate.result_tokens, estimate.saved_tokens)
        sums = [1, int(sent), sum(masked.values()) if masked else 0, *tokens, estimate.cost, took, took, time, id, id]
        for finest in windows:  # of those that still reach it
            if time >= finest.since:
                break
        _add(
            alike, (int(time) // finest.step * finest.step, group, band, tuple(masked.items()) if masked else ()), sums
        )
    return index, _by_step(_by_facet(alike), windows)


def _by_facet(alike: dict[Row, Sums]) -> dict[Row, Sums]:
    """Several narrow facets stay small where one table of every combination would grow with the calls."""
    facets: dict[Row, Sums] = {}
    for (start, (outcome, code, connector, tool, token, agent), band, masked), sums in alike.items():
        _add(facets, ("tool", start, (connector, tool, "", "", outcome, code)), sums)
        _add(facets, ("agent", start, ("", "", token, agent, outcome, code)), sums)
        _add(facets, ("use", start, (connector, tool, token, "", "", "")), sums)
        if band is not None:
            _add(facets, ("speed", start, (connector, tool, "", "", "", str(band))), sums)
        for kind, count in masked:
            _add(facets, ("kind", start, ("", "", "", "", "", kind)), [*sums[:2], count * sums[0], *sums[3:]])
    return facets


def _by_step(facets: dict[Row, Sums], windows: list[Window]) -> list[Row]:
    """Each step is a multiple of the one before it, and is summed from that."""
    rows: list[Row] = []
    for window in windows:
        finer, facets, step = facets, {}, window.step
        for (facet, start, group), sums in finer.items():
            _add(facets, (facet, start // step * step, group), sums)
        rows += ((step, facet, at, *group, *sums) for (facet, at, group), sums in facets.items() if at >= window.since)
    ever: dict[Row, Sums] = {}
    for (facet, _, group), sums in facets.items():
        if facet == "use":
            _add(ever, (ALL_TIME.step, "token", ALL_TIME.since, "", "", group[2], "", "", ""), sums)
    return rows + [(*key, *sums) for key, sums in ever.items()]
