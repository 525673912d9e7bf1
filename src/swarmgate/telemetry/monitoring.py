"""Feeds telemetry: each call as it ends, and readings of the gateway's own state when someone asks for them."""

import asyncio
from collections.abc import Iterable

from swarmgate.config.limits import Limits
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.telemetry.finished import FinishedCall
from swarmgate.telemetry.metrics import GaugeReading, Metrics
from swarmgate.telemetry.spans import Spans

_NAMED = (TOOL_CALL, "prompts/get")  # A resource's URI is the caller's own text, so it never becomes a label.


class Monitoring:
    def __init__(self, spans: Spans, limits: Limits) -> None:
        self.spans = spans
        self._metrics = Metrics(limits)

    def observe(self, call: Call) -> None:
        tool, method, record = call.tool, call.method, call.record
        finished = FinishedCall(
            tool.connector,
            method,
            tool.name if method in _NAMED else "",
            record.outcome,
            record.code or "",
            record.latency,
            record.masked,
            call.trace,
            call.token.id,
        )
        self._metrics.count(finished)
        self.spans.add(finished)

    async def scrape(self, state: Iterable[GaugeReading]) -> bytes:
        """The text for Prometheus: the sums over calls, the given readings, and those of the spans."""
        fates = {("sent",): self.spans.sent, ("dropped",): self.spans.dropped}
        spans = GaugeReading("spans", "Spans that have left the queue, or found it full.", fates, ("fate",), "counter")
        snapshot = self._metrics.snapshot([*state, spans])
        return await asyncio.to_thread(snapshot.text)
