"""The stdio transport: a child process, one JSON message a line."""

import asyncio
import logging
import os
import re
import sys
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from swarmgate.auth.workspaces import Workspace
from swarmgate.capacity.replies import Claim
from swarmgate.children import CannotStart, Child, inherited_environment
from swarmgate.clock import Timer
from swarmgate.config import references
from swarmgate.config.connectors import EGRESS_VARIABLE, ChildConfig, CommandConfig, PythonConfig
from swarmgate.connectors.base import ConnectorContext, NotSent
from swarmgate.connectors.mcp.messages import (
    EDGE,
    Unreadable,
    raise_if_reply,
    read_message,
    reply_after_text,
    too_large,
)
from swarmgate.connectors.mcp.transport import Channel
from swarmgate.connectors.output import MaskedLog
from swarmgate.errors import SwarmgateError
from swarmgate.protocol import delegation
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_LOG_LINE = 64 * 1024
_LAST_LINES = 5
_CLEAN_REPLY_WAIT = 1.0  # A reply that follows other output on its line is used after this many seconds.
# Version 1 of the Python SDK logs why an unknown request fits none of those that it knows, in about a hundred lines.
_COMPLAINT = re.compile(r"Failed to validate|validation errors for ClientRequest")
_MORE_OF_IT = re.compile(r"\s|\S*$")


def _program(
    name: str, config: ChildConfig, context: ConnectorContext, inherited: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command line and environment of a child. Raises `SwarmgateError` for a reference that cannot be filled."""
    fill = partial(references.fill, secret=context.vault.get, variables={**os.environ, **inherited})
    env = {**inherited_environment(), **inherited}
    if config.sandbox:
        from swarmgate.confinement.launch import inherited_when_confined  # Most gateways confine nothing.

        env = inherited_when_confined(env)
    env |= {key: fill(value) for key, value in config.env.items()}
    if isinstance(config, CommandConfig):
        return [fill(each) for each in (config.command, *config.args)], env
    assert isinstance(config, PythonConfig)
    env |= {key: fill(value) for key, value in config.secrets.items()}
    env |= {delegation.NAME_VARIABLE: name, EGRESS_VARIABLE: config.egress.model_dump_json(exclude_none=True)}
    if config.delegation:
        env[delegation.SECRET_VARIABLE] = fill(config.delegation.secret)
    python = context.config.path(config.interpreter) if config.interpreter else sys.executable
    # -P keeps the working folder off the import path, where a file could stand in for a library.
    return [str(python), "-P", "-m", "swarmgate.sdk", str(context.config.path(config.python))], env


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
        config, workspace = self._config, self._workspace
        folder = config.folder_for(workspace.folder if workspace else None, self._context.config.path)
        inherits = workspace and config.inherit_env == "caller"
        inherited = workspace.environment | {"PWD": str(folder)} if workspace and inherits else {}
        try:
            command, env = _program(self._name, config, self._context, inherited)
        except SwarmgateError as error:
            raise NotSent(f"cannot start, as {error}") from None
        try:
            if self._context.writers:
                await self._refuse_if_changeable(command, env, folder)
            if config.sandbox:
                child = self._child = await self._start_confined(command, env, folder)
            else:
                child = self._child = await Child.start(command[0], command[1:], env, folder)
        except CannotStart as error:
            await self._confinement.aclose()
            raise NotSent(str(error)) from None
        readers = [self._tasks.spawn(self._read(child)), self._tasks.spawn(self._read_stderr(child))]
        self._tasks.spawn(self._supervise(child, readers))

    async def _refuse_if_changeable(self, command: list[str], env: dict[str, str], folder: Path) -> None:
        """A confined server that started earlier could not know of this connector, or of this agent's folder."""
        from swarmgate.confinement.neighbours import Neighbour, refuse_if_changeable

        own, context = Neighbour(self._name, command, env, folder, bool(self._config.sandbox)), self._context
        await refuse_if_changeable(own, context.writers, context.config)

    async def _start_confined(self, command: list[str], env: dict[str, str], folder: Path) -> Child:
        from swarmgate.confinement.launch import Confinement
        from swarmgate.confinement.neighbours import Neighbour

        sandbox, context = self._config.sandbox, self._context
        assert sandbox
        note = partial(context.refusals.note, self._name)
        own_ports = {context.config.listen.port, *context.own_ports}
        confinement = Confinement(context.config, sandbox, context.egress, context.clock, own_ports, note)
        self._confinement.push_async_callback(confinement.close)
        caller = self._workspace.folder if self._workspace else None
        neighbours = []
        for name, other in context.config.connectors.items():
            if sandbox.write and name != self._name and isinstance(other, ChildConfig):
                inherited = self._workspace.environment if self._workspace and other.inherit_env == "caller" else {}
                with suppress(SwarmgateError):  # It lacks a secret or a variable, and so runs nothing.
                    its_command, its_env = _program(name, other, context, inherited)
                    its_folder = other.folder_for(caller, context.config.path)
                    neighbours.append(Neighbour(name, its_command, its_env, its_folder, bool(other.sandbox)))
        child = await confinement.start(self._name, command, env, folder, caller, neighbours)
        context.writers.update({(self._name, path): sandbox for path in confinement.written})
        return child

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
