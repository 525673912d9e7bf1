"""The stdio transport: a child process, one JSON message a line."""

import asyncio
import logging
import re
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial

from swarmgate.auth.workspaces import Workspace
from swarmgate.capacity.replies import Claim
from swarmgate.children import Child
from swarmgate.clock import Timer
from swarmgate.config.connectors import ChildConfig, PythonConfig
from swarmgate.connectors.base import ConnectorContext
from swarmgate.connectors.mcp.messages import (
    EDGE,
    Unreadable,
    raise_if_reply,
    read_message,
    reply_after_text,
    too_large,
)
from swarmgate.connectors.mcp.starting import start_child
from swarmgate.connectors.mcp.transport import Channel
from swarmgate.connectors.output import MaskedLog
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_LOG_LINE = 64 * 1024
_LAST_LINES = 5
_CLEAN_REPLY_WAIT = 1.0  # A reply that follows other output on its line is used after this many seconds.
# Version 1 of the Python SDK logs why an unknown request fits none of those that it knows, in about a hundred lines.
_COMPLAINT = re.compile(r"Failed to validate|validation errors for ClientRequest")
_MORE_OF_IT = re.compile(r"\s|\S*$")


async def _lines(
    stream: asyncio.StreamReader, limit: int, claim: Claim | None = None
) -> AsyncIterator[tuple[bytearray, bool]]:
    """Yield each line, and whether it is whole. Of a line past the limit, only the two ends are kept."""
    line, whole = bytearray(), True
    while chunk := await stream.read(256 * 1024):
        pieces = chunk.split(b"\n")
        for left, piece in zip(range(len(pieces) - 1, -1, -1), pieces, strict=True):
            line += piece
            if len(line) > limit or not whole:
                del line[EDGE:-EDGE]
                whole = False
            if left:
                yield line, whole
                line, whole = bytearray(), True
                if claim:
                    claim.release()
        if claim and line:
            await claim.grown_to(len(line))
    if line:
        yield line, whole


def _text_of(line: bytearray, whole: bool) -> str:
    if not whole or len(line) > _LOG_LINE:  # A cut could leave part of a secret, which would not be recognised.
        return "(a line too long to show)"
    return line.decode(errors="replace").removesuffix("\r")


class StdioTransport(Channel):
    """Runs a child and exchanges messages over its pipes. Anything else that it prints is masked and logged."""

    def __init__(
        self, name: str, config: ChildConfig, context: ConnectorContext, stderr: deque[str], workspace: Workspace | None
    ) -> None:
        super().__init__(name, context.replies)
        self._name = name
        self._config = config
        self._workspace = workspace
        self._context = context
        self._limits = context.limits
        self._all_stderr = stderr
        self._stderr = MaskedLog(partial(context.mask, name), self._log_stderr)
        self._printed = MaskedLog(partial(context.mask, name), partial(log.info, "%s printed: %s", name))
        self._quotable = True  # The child's log may be quoted to agents when the child ends.
        self._tasks = Tasks()
        self._held: dict[int, Timer] = {}  # For each request, this delivers the last reply that shared its line.
        self._child: Child | None = None
        self._confinement = AsyncExitStack()
        self._child_stopped: asyncio.Event = asyncio.Event()
        self.is_probed = False  # While the child's era is being probed, its complaint about the probe is not logged.

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    async def start(self) -> None:
        child = self._child = await start_child(
            self._name, self._config, self._context, self._workspace, self._confinement
        )
        readers = [self._tasks.spawn(self._read(child)), self._tasks.spawn(self._read_stderr(child))]
        self._tasks.spawn(self._supervise(child, readers))

    async def _write(self, message: Json, headers: Mapping[str, str]) -> None:
        assert self._child
        with suppress(ConnectionError, RuntimeError):  # `_supervise` fails the call, as it knows why the pipe broke.
            await self._child.stdin.drain()  # Draining first keeps writes from piling up for a child that is stuck.
            self._child.stdin.write(encode(message) + b"\n")

    async def _read(self, child: Child) -> None:
        async for line, whole in _lines(child.stdout, self._limits.response_size, self._claim):
            try:
                if not whole:
                    raise_if_reply(line, too_large(self._limits))
                message = await read_message(line, self._limits) if whole else None
            except Unreadable as reply:
                self._discard(reply)
                continue
            if message:
                # From now on a Python connector logs what its handlers raise, which is not for agents to read.
                self._quotable = not isinstance(self._config, PythonConfig)
                self._printed.flush()
                self._deliver(message)
                del message, line  # Otherwise an idle child would keep its last reply in memory.
            else:
                self._printed.add(_text_of(line, whole))
                if whole and self._pending and (late := await reply_after_text(line, self._limits)):
                    self._hold(late)

    def _hold(self, reply: Json) -> None:
        """The line may be a log that quotes another message, so a reply on its own line gets time to come first."""
        if answer := self._pending.get(reply["id"]):
            if earlier := self._held.pop(reply["id"], None):
                earlier.cancel()
            else:
                answer.add_done_callback(lambda _: self._held.pop(reply["id"]).cancel())
            self._held[reply["id"]] = self._context.clock.call_later(_CLEAN_REPLY_WAIT, partial(self._deliver, reply))

    async def _read_stderr(self, child: Child) -> None:
        complains = False
        async for line, whole in _lines(child.stderr, _LOG_LINE):
            text = _text_of(line, whole)
            complains = self.is_probed and bool(_COMPLAINT.search(text) or (complains and _MORE_OF_IT.match(text)))
            if not complains:
                self._stderr.add(text)

    def _log_stderr(self, line: str) -> None:
        if self._quotable:
            self._all_stderr.append(line)
        log.info("%s: %s", self._name, line)

    async def _supervise(self, child: Child, readers: list[asyncio.Task[None]]) -> None:
        """End the channel when the child exits or closes its output."""
        exited = self._tasks.spawn(child.exited())
        await asyncio.wait([exited, readers[0]], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([exited, *readers], timeout=0.5)  # This lets its last output arrive.
        reason = exited.result() if exited.done() else "closed its output"
        said = " | ".join(self._stderr.last(_LAST_LINES))
        self._end(f"{reason}; its last output was: {said}" if said and self._quotable else reason)

    async def close(self) -> None:
        self._end("was closed")
        try:
            if self._child:
                await self._child.stop()
            self._child_stopped.set()
            await self._tasks.cancel()
        finally:
            self._printed.flush()
            self._stderr.flush()
            await self._confinement.aclose()
