"""The places for running scripts, and the fresh isolates that they run in."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path

from swarmgate.capacity.shares import has_place
from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration
from swarmgate.pipeline.call import Call
from swarmgate.protocol.refusal import busy
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.effects import Fetch, Fetched, FetchFailed
from swarmgate.sandbox.faults import SandboxFault
from swarmgate.sandbox.isolate import Isolate
from swarmgate.sandbox.sandbox import Sandbox
from swarmgate.tasks import Tasks

_LOG_SIZE = 16 * 1024  # A script's result has at most this many bytes of what it logged.
_LOG_LINES = 200
_SPARES = 2  # This many isolates are kept ready once a script has run, and one before that.
_SPARE_DELAY = 0.02  # The next spare starts after this many seconds, so that it does not slow a short script.


class Places:
    """Bounds the scripts that run at once. A free place goes to the waiting token that holds the fewest."""

    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._running: dict[Call, str] = {}
        self._waiting: dict[Call, asyncio.Event] = {}

    @asynccontextmanager
    async def hold(self, call: Call) -> AsyncIterator[None]:
        granted = self._waiting[call] = asyncio.Event()
        try:
            self._grant()
            if not granted.is_set():
                await self._wait(call, granted)
            yield
        finally:
            self._waiting.pop(call, None)
            self._running.pop(call, None)
            self._grant()

    async def _wait(self, call: Call, granted: asyncio.Event) -> None:
        try:
            with call.waiting():
                async with self._clock.timeout(self._limits.script_time):
                    await granted.wait()
        except TimeoutError:
            waited = show_duration(self._limits.script_time)
            raise busy(f"This script waited {waited} for others to end (limits.scripts), and did not run.") from None

    def _grant(self) -> None:
        while self._waiting and len(self._running) < self._limits.scripts:
            tokens = list(self._running.values())
            call = min(self._waiting, key=lambda each: tokens.count(each.token.id))
            # The last places are kept for tokens that have none, so that long scripts of one cannot hold up another.
            if not has_place([(each, each) for each in tokens], self._limits.scripts, (call.token.id, call.token.id)):
                return
            self._running[call] = call.token.id
            self._waiting.pop(call).set()


class Console:
    """The `Effects` of a script's isolate. It keeps the first lines that are logged, and grants nothing else."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.is_cut = False
        self._room = _LOG_SIZE

    def log(self, level: str, text: str) -> None:
        """A line is kept whole or not at all, since a part of a private value would escape masking."""
        self._room -= len(text.encode())
        if self._room < 0 or len(self.lines) >= _LOG_LINES:
            self.is_cut = True
        else:
            self.lines.append(text)

    async def fetch(self, request: Fetch) -> Fetched:
        raise FetchFailed("EGRESS_DENIED", "A script has no network. Call a tool instead.")

    def keep_state(self, state: str) -> None:
        pass


class Isolates:
    """Gives each script an isolate in which nothing but the runtime has run, and keeps the next ones ready."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._keeps_spare = False
        self._wanted = 1
        self._spares: list[asyncio.Task[tuple[Isolate, Console]]] = []
        self._tasks = Tasks()

    @cached_property
    def _runtime(self) -> Bundle:
        # The function keeps the runtime's names out of the script's sight.
        return Bundle(b"(() => {%b})();" % Path(__file__).with_name("runtime.js").read_bytes())

    async def _start(self) -> tuple[Isolate, Console]:
        console = Console()
        return await self._sandbox.start_runtime(self._runtime, console), console

    def keep_spare(self, is_wanted: bool) -> None:
        """Replace the spares, which were made to the limits of their time, or stop keeping any."""
        self._keeps_spare, spares, self._spares = is_wanted, self._spares, []
        for spare in spares:
            self._tasks.spawn(self._drop(spare))
        self._refill()

    def _refill(self) -> None:
        while self._keeps_spare and len(self._spares) < self._wanted:
            self._spares.append(asyncio.create_task(self._start()))

    async def take(self) -> tuple[Isolate, Console]:
        """Raises `SandboxFault`. Pass the isolate to `discard` once its script has ended."""
        self._wanted = _SPARES
        starting = self._spares.pop(0) if self._spares else None
        if starting and starting.done() and (starting.exception() or starting.result()[0].fault):
            self._tasks.spawn(self._drop(starting))
            starting = None
        starting = starting or asyncio.create_task(self._start())
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            self._tasks.spawn(self._drop(starting))
            raise
        finally:
            asyncio.get_running_loop().call_later(_SPARE_DELAY, self._refill)

    def discard(self, isolate: Isolate) -> None:
        isolate.kill()
        self._tasks.spawn(isolate.close())

    async def _drop(self, starting: asyncio.Task[tuple[Isolate, Console]]) -> None:
        with suppress(SandboxFault):  # The next script starts its own isolate, and reports the cause.
            isolate, _ = await starting
            await isolate.close()

    async def close(self) -> None:
        self.keep_spare(False)
        await self._tasks.wait()
