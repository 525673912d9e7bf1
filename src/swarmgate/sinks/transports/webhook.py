"""Posts JSON Lines, with the headers and the `v1` signature of Standard Webhooks 1.0."""

import base64
import hmac

from swarmgate.config.sinks import WebhookSink
from swarmgate.sinks.batch import SinkBatch
from swarmgate.sinks.transports.base import SinkTransport
from swarmgate.telemetry.posting import Undelivered

_BASE64_PREFIX = "whsec_"


class WebhookTransport(SinkTransport[WebhookSink]):
    async def send(self, batch: SinkBatch) -> None:
        body, timestamp = batch.json_lines(), str(int(batch.time))
        signature = hmac.digest(self._key(), f"{batch.id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/x-ndjson",
            "webhook-id": batch.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        await self.poster.post(self.poster.url(self.sink.webhook), self.sink.headers, headers, body)

    def check(self) -> None:
        super().check()
        self._key()

    def _key(self) -> bytes:
        secret = self.poster.fill(self.sink.secret).strip()
        if not (text := secret.removeprefix(_BASE64_PREFIX)):
            raise Undelivered("its secret is empty")
        try:
            return secret.encode() if text == secret else base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except ValueError:
            raise Undelivered(f"its secret starts with {_BASE64_PREFIX}, but the rest is not base64") from None
