"""The stdio transport: a child process, one JSON message a line."""

import asyncio
import logging
import re
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress

from swarmgate.config.connectors import CommandConfig
from swarmgate.config.units import show_size
from swarmgate.connectors.base import Host, NotSent, ReplyTooLarge
from swarmgate.connectors.children import Child, inherited_environment
from swarmgate.connectors.mcp.transport import Channel
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import PARSE_ERROR, Json, RpcError, decode, encode
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_LOG_LINE = 64 * 1024
_SHOWN = 500  # characters of a stray line
_EDGE = 200  # bytes kept from each end of a line that is too long: SDKs put a reply's id first or last
_ID = re.compile(
    rb'^\s*\{(?:\s*"jsonrpc":\s*"2.0",)?\s*"id":\s*(\d+)|"id":\s*(\d+)(?:,\s*"jsonrpc":\s*"2.0")?\s*\}\s*$'
)


async def _lines(stream: asyncio.StreamReader, limit: int) -> AsyncIterator[tuple[bytearray, bool]]:
    """Each line, and whether it is whole. Of a line past the limit, only the two ends are kept."""
    line, whole = bytearray(), True
    while chunk := await stream.read(256 * 1024):
        pieces = chunk.split(b"\n")
        for left, piece in zip(range(len(pieces) - 1, -1, -1), pieces, strict=True):
            line += piece
            if len(line) > limit or not whole:
                del line[_EDGE:-_EDGE]
                whole = False
            if left:
                yield line, whole
                line, whole = bytearray(), True
    if line:
        yield line, whole


class StdioTransport(Channel):
    def __init__(self, name: str, config: CommandConfig, host: Host, stderr: deque[str]) -> None:
        super().__init__()
        self._name = name
        self._config = config
        self._host = host
        self._limits = host.config.limits
        self._all_stderr = stderr
        self._stderr: deque[str] = deque(maxlen=5)
        self._tasks = Tasks()
        self._child: Child | None = None

    async def start(self) -> None:
        fill = self._host.vault.fill
        try:
            command, args = fill(self._config.command), [fill(arg) for arg in self._config.args]
            env = inherited_environment() | {name: fill(value) for name, value in self._config.env.items()}
        except SwarmgateError as error:
            raise NotSent(f"cannot start, as {error}") from None
        child = self._child = await Child.start(command, args, env, self._host.config.file.parent)
        readers = [self._tasks.spawn(self._read(child)), self._tasks.spawn(self._read_stderr(child))]
        self._tasks.spawn(self._supervise(child, readers))

    async def _write(self, message: Json, headers: Mapping[str, str]) -> None:
        assert self._child
        with suppress(ConnectionError, RuntimeError):  # `_supervise` fails the call, and knows why the pipe broke
            self._child.stdin.write(encode(message) + b"\n")
            await self._child.stdin.drain()

    async def _read(self, child: Child) -> None:
        async for line, whole in _lines(child.stdout, self._limits.response_size):
            if not whole:
                self._drop(line, f"is larger than {show_size(self._limits.response_size)} (limits.response_size)")
                continue
            try:
                message = decode(line.removeprefix(b"\xef\xbb\xbf"), self._limits.json_depth)
            except RpcError as error:
                if error.code != PARSE_ERROR:
                    self._drop(line, f"nests deeper than {self._limits.json_depth} levels (limits.json_depth)")
                    continue
                message = None
            if isinstance(message, dict) and message.get("jsonrpc") == "2.0":
                self._deliver(message)
            elif line.strip():
                log.info("%s printed: %s", self._name, self._shown(line))

    def _drop(self, line: bytearray, reason: str) -> None:
        match = _ID.search(line[:_EDGE] + line[-_EDGE:])
        self._fail(ReplyTooLarge(f"sent a reply that {reason}"), only=int(match[1] or match[2]) if match else None)

    def _shown(self, line: bytearray) -> str:
        return self._host.scrub(line[:_LOG_LINE].decode(errors="replace").rstrip())[:_SHOWN]

    async def _read_stderr(self, child: Child) -> None:
        async for line, whole in _lines(child.stderr, _LOG_LINE):
            if text := self._shown(line) if whole else "(a line too long to show)":
                self._stderr.append(text)
                self._all_stderr.append(text)
                log.info("%s: %s", self._name, text)

    async def _supervise(self, child: Child, readers: list[asyncio.Task[None]]) -> None:
        exited = self._tasks.spawn(child.exited())
        await asyncio.wait([exited, readers[0]], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([exited, *readers], timeout=0.5)  # for its last words
        reason = exited.result() if exited.done() else "closed its output"
        self._end(f"{reason}; its last output was: {' | '.join(self._stderr)}" if self._stderr else reason)

    async def close(self) -> None:
        self._end("was closed")
        if self._child:
            await self._child.stop()
        await self._tasks.cancel()
