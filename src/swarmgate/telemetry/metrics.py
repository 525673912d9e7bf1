"""Sums over calls. They are added up in batches, in plain tables, and the Prometheus library only writes them out."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

from swarmgate.config.limits import Limits
from swarmgate.telemetry.finished import FinishedCall

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
OTHER = "(other)"
# These are the upper bounds of the histogram's buckets, in seconds.
_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)
_BATCH = 256  # This many calls are added up together, which costs much less than one at a time.
_CALL_LABELS = ("connector", "method", "tool", "outcome", "code")


@dataclass(frozen=True)
class GaugeReading:
    """One metric at one moment. Without `labels`, the one key of `values` is `()`."""

    name: str
    help: str
    values: Mapping[Any, float]  # Each key is a tuple of label values.
    labels: tuple[str, ...] = ()
    kind: Literal["gauge", "counter"] = "gauge"


class Metrics:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._calls: dict[tuple[str, ...], int] = {}
        # A connector's row has a count for each bound, one for +Inf, and the sum.
        self._durations: dict[str, list[float]] = defaultdict(lambda: [0.0] * (len(_BOUNDS) + 2))
        self._uncounted: list[FinishedCall] = []
        self._stages: dict[str, float] = defaultdict(float)
        self._masked: dict[str, float] = defaultdict(int)

    def count(self, call: FinishedCall) -> None:
        self._uncounted.append(call)
        if len(self._uncounted) >= _BATCH:
            self._add_up()

    def _add_up(self) -> None:
        calls, self._uncounted = self._uncounted, []
        for series, count in Counter(map(attrgetter(*_CALL_LABELS), calls)).items():
            if series not in self._calls and len(self._calls) >= self._limits.metric_series:
                connector, method, _, outcome, _ = series
                series = connector, method, OTHER, outcome, ""
            self._calls[series] = self._calls.get(series, 0) + count
        for call in calls:
            seconds, durations = sum(call.stages.values()) / 1000, self._durations[call.connector]
            durations[bisect_left(_BOUNDS, seconds)] += 1
            durations[-1] += seconds
        _add_by_key(self._stages, list(map(attrgetter("stages"), calls)))
        _add_by_key(self._masked, list(map(attrgetter("masked"), calls)))

    def snapshot(self, others: Iterable[GaugeReading]) -> "Snapshot":
        self._add_up()
        stages = {(stage,): total / 1000 for stage, total in self._stages.items()}
        masked = {(kind,): count for kind, count in self._masked.items()}
        own = [
            GaugeReading("calls", "Calls that have ended.", dict(self._calls), _CALL_LABELS, "counter"),
            GaugeReading("stage_seconds", "Time that calls spent in each stage.", stages, ("stage",), "counter"),
            GaugeReading("masked_values", "Values that were hidden from agents.", masked, ("kind",), "counter"),
        ]
        return Snapshot([*own, *others], {connector: list(row) for connector, row in self._durations.items()})


def _add_by_key(totals: dict[str, float], rows: list[dict[str, float]]) -> None:
    for key in dict.fromkeys(chain.from_iterable(rows)):
        totals[key] += sum(map(dict.get, rows, repeat(key), repeat(0)))


@dataclass(frozen=True)
class Snapshot:
    """A copy, so that another thread can write it out."""

    readings: list[GaugeReading]
    durations: dict[str, list[float]]

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import ProcessCollector, core

        for reading in self.readings:
            kind = core.CounterMetricFamily if reading.kind == "counter" else core.GaugeMetricFamily
            family = kind(f"swarmgate_{reading.name}", reading.help, labels=reading.labels)
            for labels, value in reading.values.items():
                family.add_metric(labels, value)
            yield family
        help = "Time from a call's arrival to its recorded answer."
        histogram = core.HistogramMetricFamily("swarmgate_call_duration_seconds", help, labels=("connector",))
        for connector, (*counts, total) in self.durations.items():
            buckets = zip((*map(str, _BOUNDS), "+Inf"), accumulate(counts), strict=True)
            histogram.add_metric((connector,), list(buckets), total)
        yield histogram
        yield from ProcessCollector(registry=None).collect()

    def text(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self)
