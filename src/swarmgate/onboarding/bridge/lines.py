"""Standard input and output toward the client, with one JSON-RPC message on each line."""

import asyncio
import os
import re
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass

from swarmgate.protocol.jsonrpc import RequestId, decode, encode

_ID = rb'"id"\s*:\s*(0|-?[1-9]\d{0,19}|"[\w.:-]*")'
_ID_FIRST = re.compile(rb"\s*\{[^{\[]*?" + _ID)
_ID_LAST = re.compile(_ID + rb"[^{}\[\]]*\}\s*$")
_EDGE = 256  # The id of a line that is too long is looked for in this many bytes at each end.


@dataclass(frozen=True)
class OversizedLine:
    """A line that is over the limit, with its request's id if that could be found."""

    id: RequestId | None


class StdioLines:
    """Reads and writes the client's messages. It takes over standard output, so other prints go to standard error."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def write(self, message: object) -> None:
        with suppress(BrokenPipeError):  # The client has gone, and its input is about to end.
            self._output.write(encode(message) + b"\n")
            self._output.flush()

    async def read(self) -> AsyncIterator[bytes | OversizedLine]:
        queue: asyncio.Queue[bytes | OversizedLine] = asyncio.Queue(1)
        # A thread does the reading, because the event loop cannot watch a plain file.
        threading.Thread(target=self._pump, args=(asyncio.get_running_loop(), queue), daemon=True).start()
        while line := await queue.get():
            yield line

    def _pump(self, loop: asyncio.AbstractEventLoop, queue: asyncio.Queue[bytes | OversizedLine]) -> None:
        def next_line() -> bytes | OversizedLine:
            head = source.readline(self._longest + 1)
            if len(head) <= self._longest or head.endswith(b"\n"):
                return head
            tail = head[-_EDGE:]
            while not tail.endswith(b"\n") and (more := source.readline(self._longest)):
                tail = (tail + more)[-_EDGE:]
            found = _ID_FIRST.match(head[:_EDGE]) or _ID_LAST.search(tail)
            return OversizedLine(decode(found[1], 1) if found else None)

        # These errors mean that the event loop has ended.
        with open(0, "rb", closefd=False) as source, suppress(RuntimeError, CancelledError):
            try:
                while line := next_line():
                    asyncio.run_coroutine_threadsafe(queue.put(line), loop).result()
            finally:
                asyncio.run_coroutine_threadsafe(queue.put(b""), loop).result()
