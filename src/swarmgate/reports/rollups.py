"""Reads sums, time series and latency percentiles from the rollups."""

from collections import defaultdict
from collections.abc import Iterable
from math import ceil
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, case, cast, func, select

from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Outcome
from swarmgate.reports.digest import band_start
from swarmgate.reports.periods import Window
from swarmgate.storage.records.tables import report_rollups

OUTCOMES = tuple(each.value for each in Outcome)
FAILURES = (Outcome.AGENT.value, Outcome.UPSTREAM.value, Outcome.GATEWAY.value)
CONFLICTS = (Code.STALE_STATE.value, Code.READ_FIRST.value, Code.STATE_BUSY.value, Code.IMMUTABLE_STATE.value)
SPEND = ("argument_tokens", "result_tokens", "saved_tokens", "cost")
MAX_ROWS = 100  # A ranking has at most this many rows.

_c = report_rollups.c


def _sum(name: str, only: ColumnElement[bool] | None = None) -> ColumnElement[Any]:
    return cast(func.sum(_c[name] if only is None else case((only, _c[name]), else_=0)), _c[name].type)


_FIGURES = {
    **{name: _sum(name) for name in ("calls", "sent", "masks", "upstream_ms", *SPEND)},
    **{name: func.max(_c[name]) for name in ("slowest_ms", "last_time", "last_id")},
    **{f"{name}_calls": _sum("calls", _c.outcome == name) for name in OUTCOMES},
    "failed": _sum("calls", _c.outcome.in_(FAILURES)),
    "conflicts": _sum("calls", _c.detail.in_(CONFLICTS)),
    "first_id": func.min(_c.first_id),
    "steps": func.count(_c.start.distinct()),
    "agents": func.count(_c.agent.distinct()),
}
BY_OUTCOME = ("calls", *(f"{name}_calls" for name in OUTCOMES), "failed")


class Rollups:
    """The rollups of one window, read through one database connection."""

    def __init__(self, connection: Connection, window: Window) -> None:
        self.connection = connection
        self.window = window

    def sums(
        self, facet: str, by: Iterable[str], figures: Iterable[str], top: str | None = None, **only: Iterable[str]
    ) -> list[Json]:
        """Return the `figures` for each group of a facet. `only` lists the allowed values of columns.

        With `top`, return only the groups in which that figure is highest and not zero, in descending order.
        """
        query = self._query(facet, by, figures, only)
        if top:
            query = query.having(_FIGURES[top] > 0).order_by(_FIGURES[top].desc(), *(_c[name] for name in by))
        return self._rows(query.limit(MAX_ROWS) if top else query)

    def costliest(self, facet: str, by: Iterable[str], figures: Iterable[str]) -> list[Json]:
        """Return the groups that cost most. Equal costs, as at prices of 0, are ranked by tokens."""
        tokens = _FIGURES["result_tokens"] + _FIGURES["argument_tokens"]
        query = self._query(facet, by, figures, {}).order_by(
            _FIGURES["cost"].desc(), tokens.desc(), *(_c[name] for name in by)
        )
        return self._rows(query.limit(MAX_ROWS))

    def _query(
        self, facet: str, by: Iterable[str], figures: Iterable[str], only: dict[str, Iterable[str]]
    ) -> Select[Any]:
        groups, window = [_c[name] for name in by], self.window
        query = select(*groups, *(func.coalesce(_FIGURES[name], 0).label(name) for name in figures)).group_by(*groups)
        query = query.where(_c.step == window.step, _c.facet == facet, _c.start.between(window.since, window.until - 1))
        return query.where(*(_c[name].in_(list(values)) for name, values in only.items()))

    def _rows(self, query: Select[Any]) -> list[Json]:
        result = self.connection.execute(query)
        names = [str(name) for name in result.keys()]  # noqa: SIM118 (a result is not a mapping)
        return [dict(zip(names, row, strict=True)) for row in result.all()]

    def count(self, facet: str, by: Iterable[str], since: float) -> int:
        """Count the groups that have had a call since the given time."""
        recent = (_c.step == self.window.step, _c.facet == facet, _c.start > int(since) - self.window.step)
        groups = select(*(_c[name] for name in by)).where(*recent, _c.last_time >= since).distinct().subquery()
        return self.connection.execute(select(func.count()).select_from(groups)).scalar_one()

    def series(self, *figures: str, **only: Iterable[str]) -> list[Json]:
        """Return the figures for every step of the window, including steps without calls."""
        found = {row["start"]: row for row in self.sums("tool", ["start"], figures, None, **only)}
        return [found.get(start) or {"start": start, **dict.fromkeys(figures, 0)} for start in self.window.starts]

    def percentiles(self, *by: str) -> dict[tuple[str, ...], Json]:
        """Return percentiles of the time that connectors took to answer the calls that were sent."""
        bands: dict[tuple[str, ...], list[Json]] = defaultdict(list)
        for row in self.sums("speed", [*by, "detail"], ["calls", "slowest_ms"]):
            bands[tuple(row[name] for name in by)].append(row)
        return {group: _percentiles(sorted(rows, key=lambda row: int(row["detail"]))) for group, rows in bands.items()}


NO_PERCENTILES = dict.fromkeys(("p50_ms", "p95_ms", "slowest_ms"))


def _percentiles(bands: list[Json]) -> Json:
    found, seen, count = {"slowest_ms": bands[-1]["slowest_ms"]}, 0, sum(band["calls"] for band in bands)
    for band in bands:
        seen += band["calls"]
        for name, share in (("p50_ms", 0.5), ("p95_ms", 0.95)):
            if name not in found and (beyond := seen - ceil(share * count)) >= 0:
                width = band["slowest_ms"] - band_start(int(band["detail"]))
                # The calls are assumed to be spread evenly over the band.
                found[name] = band["slowest_ms"] - width * beyond / band["calls"]
    return found


def total(series: list[Json]) -> Json:
    return {name: sum(step[name] for step in series) for name in series[0] if name != "start"}
