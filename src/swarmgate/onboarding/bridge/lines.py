"""The client's side: one JSON-RPC message on each line."""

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
_EDGE = 256  # bytes at each end of a line, where clients put the id


@dataclass(frozen=True)
class TooLong:
    id: RequestId | None


class Lines:
    """Takes standard output for itself. Whatever else is printed goes to standard error."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def write(self, message: object) -> None:
        with suppress(BrokenPipeError):  # the client has gone, and its input is about to end
            self._output.write(encode(message) + b"\n")
            self._output.flush()

    async def read(self) -> AsyncIterator[bytes | TooLong]:
        queue: asyncio.Queue[bytes | TooLong] = asyncio.Queue(1)
        # A thread, as the event loop cannot watch a plain file.
        threading.Thread(target=self._pump, args=(asyncio.get_running_loop(), queue), daemon=True).start()
        while line := await queue.get():
            yield line

    def _pump(self, loop: asyncio.AbstractEventLoop, queue: asyncio.Queue[bytes | TooLong]) -> None:
        def next_line() -> bytes | TooLong:
            head = source.readline(self._longest + 1)
            if len(head) <= self._longest or head.endswith(b"\n"):
                return head
            tail = head[-_EDGE:]
            while not tail.endswith(b"\n") and (more := source.readline(self._longest)):
                tail = (tail + more)[-_EDGE:]
            found = _ID_FIRST.match(head[:_EDGE]) or _ID_LAST.search(tail)
            return TooLong(decode(found[1], 1) if found else None)

        with open(0, "rb", closefd=False) as source, suppress(RuntimeError, CancelledError):  # the loop has ended
            try:
                while line := next_line():
                    asyncio.run_coroutine_threadsafe(queue.put(line), loop).result()
            finally:
                asyncio.run_coroutine_threadsafe(queue.put(b""), loop).result()
