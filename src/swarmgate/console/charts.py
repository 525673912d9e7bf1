"""Computes the geometry of charts. It is in percent, so that an SVG fills any width without stretching its text."""

from collections.abc import Sequence
from math import floor, log10

from swarmgate.console.formats import share, utc
from swarmgate.protocol.jsonrpc import Json

_AXIS_TOPS = (1, 2, 3, 4, 5, 6, 8, 10)
_AXIS_LABELS = 6


def _round_up(highest: float, whole: bool) -> float:
    """Return a round number for the top of the axis. Its half is labelled too, so for counts it must be even."""
    size = 10 ** floor(log10(highest))
    return float(next(top * size for top in _AXIS_TOPS if top * size >= highest and not (whole and top * size % 2)))


def columns(series: list[Json], keys: Sequence[str], step: int) -> Json:
    """Lay out stacked columns, one for each step of the series."""
    highest = max(sum(each[key] for key in keys) for each in series)
    top, width = _round_up(highest, isinstance(highest, int)) if highest else 0, 100 / len(series)
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step <= 3600 else "%b %d"
    found: list[Json] = []
    for place, each in enumerate(series):
        parts, height = [], 0.0
        for key in (key for key in keys if each[key]):
            height += share(each[key], top)
            parts.append({"key": key, "value": each[key], "y": round(100 - height, 2), "height": share(each[key], top)})
        found.append({"start": each["start"], "x": place * width, "parts": parts})
    between = len(series) // _AXIS_LABELS
    labels = [{"x": each["x"] + width / 2, "text": utc(each["start"], form)} for each in found[between // 2 :: between]]
    return {"top": top, "width": width, "columns": [each for each in found if each["parts"]], "labels": labels}


def waterfall(spans: list[Json]) -> Json:
    """Lay out each span as a row of its stages, on a shared time axis."""
    first = min(each["start"] for each in spans)
    length = max((each["time"] - first) * 1000 for each in spans)
    rows = []
    for span in spans:
        at = offset = (span["start"] - first) * 1000
        stages = []
        for name, took in span.get("latency_ms", {}).items():
            stages.append({"name": name, "ms": took, "x": share(at, length), "width": share(took, length)})
            at += took
        rows.append({"span": span, "offset": offset, "x": share(offset, length), "stages": stages})
    return {"length": length, "rows": rows}
