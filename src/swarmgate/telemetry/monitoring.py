"""What feeds telemetry: each call as it ends, and the gateway's own state when someone asks."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from swarmgate import __version__
from swarmgate.config.connectors import GATEWAY
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.sinks.sinks import SinkStatus
from swarmgate.storage.records import RecordsError
from swarmgate.telemetry.finished import FinishedCall
from swarmgate.telemetry.metrics import GaugeReading, Metrics
from swarmgate.telemetry.posting import Poster
from swarmgate.telemetry.spans import Spans

if TYPE_CHECKING:
    from swarmgate.app import Gateway

_NAMED = (TOOL_CALL, "prompts/get")  # a resource's URI is the caller's own text


class Monitoring:
    def __init__(self, gateway: "Gateway", poster: Poster) -> None:
        self._gateway = gateway
        self._metrics = Metrics(gateway.limits)
        self.spans = Spans(gateway.config, poster, gateway.clock)

    def observe(self, call: Call) -> None:
        call.passed("record")
        entry, method = call.entry, call.method
        finished = FinishedCall(
            entry.connector if entry else GATEWAY,
            method,
            entry.name if entry and method in _NAMED else "",
            call.outcome,
            call.code or "",
            call.latency,
            call.masked,
            call.trace,
            call.token.id,
        )
        self._metrics.count(finished)
        self.spans.add(finished)

    async def scrape(self) -> bytes:
        sinks: list[SinkStatus] = []
        with suppress(RecordsError):  # the rest matters most when the records are down
            sinks = await self._gateway.sinks.status()
        snapshot = self._metrics.snapshot([*self._state(), *_of_sinks(sinks)])
        return await asyncio.to_thread(snapshot.text)

    def _state(self) -> Iterator[GaugeReading]:
        gateway, host = self._gateway, self._gateway.host
        yield GaugeReading("build_info", "Always 1.", {(__version__,): 1}, ("version",))
        yield GaugeReading("calls_running", "Calls in the pipeline.", {(): len(gateway.pipeline.running)})
        yield GaugeReading("audit_up", "Whether the latest record was written.", {(): gateway.ledger.failure is None})
        if redis := gateway.installation.redis:
            yield GaugeReading("redis_up", "Whether Redis answers.", {(): not redis.failure})
            yield GaugeReading("redis_round_trips", "Round trips to Redis.", {(): redis.round_trips}, kind="counter")
            yield GaugeReading(
                "replicas", "Processes of the fleet that are present.", {(): len(gateway.peers.present) + 1}
            )
        backends = gateway.catalogue.backends.items()
        up = {(name,): each.surface is not None and not each.health.failures for name, each in backends}
        yield GaugeReading(
            "connector_up", "Whether it is listed and its latest request did not fail.", up, ("connector",)
        )
        kept = {(name,): len(getattr(host, name)) for name in ("children", "upstream_sessions", "isolates")}
        yield GaugeReading("residents", "What is kept alive between calls.", kept, ("kind",))
        halts = Counter(target.partition(":")[0] for target in gateway.halts.in_force)
        yield GaugeReading(
            "halts", "Halts in force.", {(k,): halts[k] for k in ("all", "connector", "token")}, ("kind",)
        )
        spans = {("sent",): self.spans.sent, ("dropped",): self.spans.dropped}
        yield GaugeReading("spans", "Spans that have left the queue, or found it full.", spans, ("fate",), "counter")


def _of_sinks(sinks: list[SinkStatus]) -> Iterator[GaugeReading]:
    yield GaugeReading("sink_up", "Whether it works.", {(each.name,): each.error is None for each in sinks}, ("sink",))
    behind = {(each.name,): each.behind for each in sinks}
    yield GaugeReading("sink_behind_records", "Records that it has yet to take.", behind, ("sink",))
