"""Server-sent events (WHATWG HTML, section 9.2)."""

from codecs import BOM_UTF8
from dataclasses import dataclass

EVENT_STREAM = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"


class EventTooLarge(Exception):
    """An event is larger than the parser's limit."""


@dataclass(slots=True)
class SseEvent:
    name: bytes
    data: bytes


def frame(data: bytes) -> bytes:
    """Frame encoded JSON, which holds no line break, as one `message` event."""
    return b"event: message\ndata: " + data + b"\n\n"


class Parser:
    """An incremental parser. It gives the same events however the stream is cut into chunks, in linear time."""

    def __init__(self, max_event: int) -> None:
        self.last_id: str | None = None
        self.retry: float | None = None  # The server asks for this many seconds before a reconnection.
        self._max_event = max_event
        self._partial = bytearray()
        self._after_cr = False
        self._first_line = True
        self._name = b""
        self._id: str | None = None
        self._data: list[bytes] = []
        self._size = 0

    @property
    def unfinished(self) -> int:
        """How many bytes have arrived of an event that has not ended."""
        return self._size + len(self._partial)

    def feed(self, chunk: bytes) -> list[SseEvent]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            if self._size + len(self._partial) + len(piece) > self._max_event:
                raise EventTooLarge
            if not piece.endswith((b"\n", b"\r")):
                self._partial += piece
                continue
            line = piece.rstrip(b"\r\n")
            if self._partial:
                line = bytes(self._partial) + line
                self._partial.clear()
            if event := self._take(line):
                events.append(event)
        return events

    def _take(self, line: bytes) -> SseEvent | None:
        if self._first_line:  # The format's grammar lets a stream begin with one byte-order mark.
            line, self._first_line = line.removeprefix(BOM_UTF8), False
        if not line:
            event = SseEvent(self._name or b"message", b"\n".join(self._data))
            self._name, self._data, self._size = b"", [], 0
            self.last_id = self._id
            return event if event.data else None
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
            self._size += len(line)
        elif field == b"event":
            self._name = value
        elif field == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry = int(value) / 1000
        return None
