"""OTLP logs over HTTP. A call's record carries the ids of its span, so that a backend shows them together."""

import logging
import re

from swarmgate.config.sinks import OtlpSink
from swarmgate.sinks.batch import Readable, SinkBatch
from swarmgate.sinks.transports.base import SinkTransport

log = logging.getLogger(__name__)

_ATTRIBUTE_FIELDS = ("chain", "event", "token", "tool", "outcome", "code")


class OtlpTransport(SinkTransport[OtlpSink]):
    async def send(self, batch: SinkBatch) -> None:
        body = await self.run_in_thread(lambda: self._request(batch))  # The slow import happens in that thread too.
        from swarmgate.telemetry import otlp

        url = self.poster.endpoint(self.sink.otlp, "/v1/logs")
        reply = await self.poster.post(url, self.sink.headers, otlp.HEADERS, body)
        if rejected := otlp.rejected_logs(reply):  # OTLP forbids sending these again.
            log.error("%s rejected %d audit lines of the batch %s for good.", url.raw_host, rejected, batch.id)

    def _request(self, batch: SinkBatch) -> bytes:
        from swarmgate.telemetry import otlp

        entries = (
            otlp.Log(
                each.time, each.text.decode(), _attributes(each), _id(each, "trace_id", 32), _id(each, "call_id", 16)
            )
            for each in batch.readable()
        )
        return otlp.logs_request(self.config.telemetry.service, batch.time, entries)


def _attributes(line: Readable) -> dict[str, object]:
    return {"swarmgate.type": line.type} | {f"swarmgate.{name}": line.fields.get(name) for name in _ATTRIBUTE_FIELDS}


def _id(line: Readable, field: str, digits: int) -> bytes:
    text = str(line.fields.get(field))
    return bytes.fromhex(text) if re.fullmatch(f"[0-9a-f]{{{digits}}}", text) else b""
