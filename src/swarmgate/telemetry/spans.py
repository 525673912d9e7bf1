"""Exports spans. A call only appends to a bounded queue, and one task encodes and sends what is queued."""

import asyncio
import logging
import random
from collections import deque
from contextlib import suppress
from importlib import import_module
from itertools import islice

from swarmgate.clock import Clock
from swarmgate.config.settings import Settings
from swarmgate.config.telemetry import Traces
from swarmgate.telemetry.finished import FinishedCall
from swarmgate.telemetry.posting import Poster, Undelivered

log = logging.getLogger(__name__)

_BATCH = 512
_RANDOM_DIGITS = 14  # Sampling uses this many last digits of a trace id, which W3C Trace Context asks to be random.


class Spans:
    """The queue of sampled calls, and the loop that sends them to the collector."""

    def __init__(self, settings: Settings, poster: Poster, clock: Clock) -> None:
        self._settings, self._limits, self._poster, self._clock = settings, settings.limits, poster, clock
        self._queue: deque[tuple[float, FinishedCall]] = deque()
        self._sending = asyncio.Lock()
        self._backoff = 0.0  # This is the delay before the next attempt. It is zero unless sending is failing.
        self.sent = self.dropped = 0

    def add(self, call: FinishedCall) -> None:
        traces, trace = self._settings.current.telemetry.traces, call.trace
        if traces is None or not int(trace.flags, 16) & 1:
            return
        if int(trace.trace_id[-_RANDOM_DIGITS:], 16) >= traces.sample * 16**_RANDOM_DIGITS:
            return
        if len(self._queue) < self._limits.queued_spans:
            self._queue.append((self._clock.now(), call))
        else:
            self.dropped += 1

    async def run(self) -> None:
        while True:
            # OTLP asks for jitter, so that replicas do not all return to a collector at once.
            await self._clock.sleep(self._backoff * random.uniform(1, 1.25) or self._limits.export_interval)
            await self._flush()

    async def close(self) -> None:
        if not self._backoff:
            with suppress(TimeoutError):
                async with self._clock.timeout(self._limits.export_on_stop):
                    await self._flush()

    async def _flush(self) -> None:
        async with self._sending:
            while self._queue and (traces := self._settings.current.telemetry.traces):
                batch = list(islice(self._queue, _BATCH))
                if (accepted := await self._try_send(traces, batch)) is None:
                    return
                self.sent, self.dropped = self.sent + accepted, self.dropped + len(batch) - accepted
                for _ in batch:
                    self._queue.popleft()
                # Stop after a partial batch, or a busy gateway would send one small batch after another.
                if self._backoff or len(batch) < _BATCH:
                    return
            self._queue.clear()  # Spans are left here only if a reload has turned tracing off.

    async def _try_send(self, traces: Traces, batch: list[tuple[float, FinishedCall]]) -> int | None:
        """Return how many spans the collector accepted, or None if the batch should be sent again."""
        limits = self._limits
        try:
            accepted = len(batch) - await self._send(traces, batch)
        except Exception as error:  # No error may stop later spans from being sent.
            failure = error if isinstance(error, Undelivered) else Undelivered(str(error))
            if not self._backoff:
                log.warning("Spans cannot be sent: %s.", failure)
            self._backoff = min(max(self._backoff * 2, limits.pause_min, failure.retry_after), limits.pause_max)
            return None if failure.retryable else 0
        if self._backoff:
            log.info("Spans are sent again.")
        self._backoff = 0.0
        return max(accepted, 0)

    async def _send(self, traces: Traces, batch: list[tuple[float, FinishedCall]]) -> int:
        """Send a batch, and return how many of its spans the collector rejected."""
        await asyncio.to_thread(import_module, "swarmgate.telemetry.otlp")
        from swarmgate.telemetry import otlp

        body = await asyncio.to_thread(otlp.spans_request, self._settings.current.telemetry.service, batch)
        url = self._poster.endpoint(traces.otlp, "/v1/traces")
        try:
            async with self._clock.timeout(self._limits.export_timeout):
                return otlp.rejected_spans(await self._poster.post(url, traces.headers, otlp.HEADERS, body))
        except TimeoutError:
            raise Undelivered("the collector gave no answer in time (limits.export_timeout)", retryable=True) from None
