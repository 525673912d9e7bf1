"""A batch of entries, as it lies in the stream and in the spool."""

import hmac

import msgspec

from swarmgate.audit.entry import INTENT, AuditBody, AuditEntry, Encoded, Origin

_TAG = 32  # bytes


class StreamEvent(msgspec.Struct, array_like=True):
    chain: str
    event: str
    fields: bytes
    body: AuditBody | None
    call_id: str | None  # of an intent, or of the outcome that closes one

    @classmethod
    def of(cls, entry: AuditEntry, fields: bytes) -> "StreamEvent":
        paired = entry.event == INTENT or entry.closes_intent
        return cls(entry.chain, entry.event, fields, entry.body, entry.fields["call_id"] if paired else None)

    def encoded(self, origin: Origin) -> Encoded:
        closes = self.call_id is not None and self.event != INTENT
        return AuditEntry(self.chain, self.event, {"call_id": self.call_id}, self.body, closes, origin), self.fields


class StreamBatch(msgspec.Struct):
    source: str
    number: int
    time: float
    events: list[StreamEvent]
    running: list[str] | None = None  # a roll call: the source's other open intents will never get their outcome


class Codec:
    """Batches are authenticated, so that write access to Redis is not enough to have a record signed."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def pack(self, batch: StreamBatch) -> bytes:
        data = msgspec.msgpack.encode(batch)
        return hmac.digest(self._key, data, "sha256") + data

    def unpack(self, packed: bytes) -> StreamBatch | None:
        tag, data = packed[:_TAG], packed[_TAG:]
        genuine = hmac.compare_digest(tag, hmac.digest(self._key, data, "sha256"))
        return msgspec.msgpack.decode(data, type=StreamBatch) if genuine else None
