"""Splunk's HTTP Event Collector: event objects one after another, and a reply whose `code` is 0."""

import socket
from contextlib import suppress

import msgspec

from swarmgate.config.sinks import SplunkSink
from swarmgate.sinks.batch import Batch
from swarmgate.sinks.carriers.base import Carrier
from swarmgate.telemetry.posting import Undelivered

_EVENTS = "/services/collector/event"


class _Receipt(msgspec.Struct):
    code: int


class Splunk(Carrier[SplunkSink]):
    async def send(self, batch: Batch) -> None:
        url = self.poster.url(self.sink.splunk)
        url = url.with_path(_EVENTS, keep_query=True) if url.path == "/" else url
        headers = {"authorization": f"Splunk {self.poster.fill(self.sink.token)}", "content-type": "application/json"}
        reply = await self.poster.post(url, {}, headers, await self.aside(lambda: self._events(batch)))
        with suppress(msgspec.DecodeError):
            if msgspec.json.decode(reply, type=_Receipt).code == 0:
                return
        raise Undelivered(f"{url.raw_host} did not answer with the success code of an HTTP Event Collector")

    def _events(self, batch: Batch) -> bytes:
        about = {"host": socket.gethostname(), "source": "swarmgate", "sourcetype": self.sink.sourcetype}
        about |= {"index": self.sink.index} if self.sink.index else {}
        events = [{"time": round(each.time, 3), **about, "event": msgspec.Raw(each.text)} for each in batch.readable()]
        return msgspec.json.Encoder().encode_lines(events)
