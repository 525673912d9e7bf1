"""One Deno process with no permissions."""

import asyncio
import os
import re
import sys
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import psutil
from deno import find_deno_bin

from swarmgate.children import CannotStart, Child
from swarmgate.config.limits import Limits
from swarmgate.config.units import show_size
from swarmgate.protocol.jsonrpc import Json
from swarmgate.sandbox.faults import Cause, SandboxFault, out_of_memory
from swarmgate.sandbox.frames import FrameReader, frame

_HERE = Path(__file__).parent
_FLAGS = ("run", "--no-prompt", "--no-config", "--no-lock", "--no-remote", "--no-npm", "--no-code-cache")
# Deno's caches and web storage need no permission, so they are given a place where nothing can be made.
_ENVIRONMENT = {"DENO_DIR": os.devnull, "TMPDIR": os.devnull, "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1"}
_START = 30.0  # No bundle has run yet, so only a broken installation takes this many seconds to start.
_STDERR_TAIL_SIZE = 16 * 1024
_HEAP_FULL = re.compile(rb"JavaScript (heap )?out of memory|JavaScript invalid (size|array|table)")
_MEMORY_FULL = re.compile(rb"out of memory|memory allocation of|Cannot allocate memory|bad_alloc|ENOMEM")


def _fixed_at_start(limits: Limits) -> tuple[int, ...]:
    return limits.isolate_heap, limits.isolate_memory, limits.isolate_state, limits.response_size


class Worker:
    def __init__(self, child: Child, limits: Limits) -> None:
        self.child = child
        self.engine = ""  # This names the V8 version, flags and architecture, which a code cache must match.
        self.frames = FrameReader(child.stdout, max(limits.response_size, limits.isolate_state + 1))
        self._limits = limits
        self._started_with = _fixed_at_start(limits)
        self._stderr_tail = b""
        self._draining = asyncio.create_task(self._drain())

    @classmethod
    async def start(cls, folder: Path, limits: Limits) -> "Worker":
        """Start a worker, and return it once it is ready for a bundle. Raises `SandboxFault`."""
        v8 = f"--v8-flags=--max-old-space-size={max(1, limits.isolate_heap >> 20)}"
        try:
            # Given as a file, the worker's path would stand in every error's stack, where the guest can read it.
            source = f"data:text/javascript;base64,{b64encode((_HERE / 'worker.js').read_bytes()).decode()}"
            command = ["-I", "-S", str(_HERE / "confine.py"), find_deno_bin(), *_FLAGS, v8, source]
            worker = cls(await Child.start(sys.executable, command, _ENVIRONMENT, folder), limits)
        except FileNotFoundError:
            raise SandboxFault(Cause.BOOT, "cannot start, as Deno is missing; reinstall the deno package") from None
        except CannotStart as error:
            raise SandboxFault(Cause.BOOT, str(error)) from None
        try:
            worker.engine = f"{await worker._ready()} {v8}"
        except BaseException:
            worker.child.kill()
            raise
        return worker

    async def _ready(self) -> str:
        try:
            async with asyncio.timeout(_START):
                ready, _ = await self.receive()
            if sys.platform == "linux":
                # The limit counts from here, as V8 has by now reserved much memory that it never touches, and more with
                # more cores.
                process = psutil.Process(self.child.pid)
                most = process.memory_info().data + self._limits.isolate_memory
                process.rlimit(psutil.RLIMIT_DATA, (most, most))
        except TimeoutError:
            raise SandboxFault(Cause.BOOT, "cannot start, as Deno does not answer") from None
        except psutil.AccessDenied:
            raise SandboxFault(Cause.BOOT, "cannot start, as the system will not limit its memory") from None
        except (asyncio.IncompleteReadError, psutil.NoSuchProcess):
            fault = await self.why_it_ended()
            said = self._stderr_tail.decode(errors="replace").strip()[-300:] if fault.cause is Cause.EXITED else ""
            raise SandboxFault(Cause.BOOT, f"cannot start, as Deno {fault}{said and ': '}{said}") from None
        return str(ready["engine"])

    def send(self, head: Json, payload: bytes = b"") -> None:
        if not self.child.stdin.is_closing():
            self.child.stdin.write(frame(head, payload))

    @property
    def is_usable(self) -> bool:
        """Whether it still runs, and no reload has changed a limit that it was started with."""
        return not self.child.stdout.at_eof() and self._started_with == _fixed_at_start(self._limits)

    @property
    def backlog(self) -> int:
        """The number of bytes that have been sent to the worker, and that the gateway still buffers."""
        return 0 if self.child.stdin.is_closing() else self.child.stdin.transport.get_write_buffer_size()

    async def receive(self) -> tuple[Json, bytes]:
        """Return the next frame. Raises `IncompleteReadError` at the pipe's end, and `SandboxFault` for garbage."""
        return await self.frames.read()

    async def why_it_ended(self) -> SandboxFault:
        how = "closed its pipe"
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.wait([self._draining])
                how = await self.child.exited()
        if _HEAP_FULL.search(self._stderr_tail):
            heap = show_size(self._limits.isolate_heap)
            return SandboxFault(Cause.MEMORY, f"ran out of memory: its heap may take {heap} (limits.isolate_heap)")
        return (
            out_of_memory(self._limits) if _MEMORY_FULL.search(self._stderr_tail) else SandboxFault(Cause.EXITED, how)
        )

    async def _drain(self) -> None:
        """Keep the end of the worker's standard error. A bundle can write there, so read slowly and log nothing."""
        with suppress(OSError):
            while said := await self.child.stderr.read(1 << 16):
                self._stderr_tail = (self._stderr_tail + said)[-_STDERR_TAIL_SIZE:]
                await asyncio.sleep(0.005)
