"""Starts isolates quickly, from a spare worker that is already running and from the code cache."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.code_cache import CodeCache
from swarmgate.sandbox.effects import Effects
from swarmgate.sandbox.faults import Cause, SandboxFault
from swarmgate.sandbox.isolate import Isolate
from swarmgate.sandbox.worker import Worker
from swarmgate.tasks import Tasks

# The next spare starts after this many seconds, so that it does not slow the call that took the last one.
_SPARE_DELAY = 0.02
_WORTH_CACHING = 16 * 1024  # A script of fewer bytes has little to compile, and making a cache takes a worker.


class Sandbox:
    def __init__(self, folder: Path, cache_key: bytes, clock: Clock, limits: Limits) -> None:
        self._home = folder / "workers"
        self._cache = CodeCache(folder / "code", cache_key, limits.response_size)
        self._clock = clock
        self._limits = limits
        self._spare: Worker | None = None
        self._refilling = False
        self._compiling: set[str] = set()
        self._background = asyncio.Lock()  # Starting spares and compiling take one core at most.
        # If many workers started at once, they would all miss their deadline.
        self._starting = asyncio.Semaphore(os.cpu_count() or 1)
        self._tasks = Tasks()

    async def start(self, bundle: Bundle, secrets: Mapping[str, str], state: str | None, effects: Effects) -> Isolate:
        """Boot a bundle in a new isolate. Raises `SandboxFault`."""
        worker, self._spare = self._spare, None
        if worker is None or not worker.is_usable:
            if worker:
                await worker.child.stop()
            worker = await self._new_worker()
        try:
            code = self._cache.load(bundle.hash, worker.engine)
            isolate = Isolate(worker, effects, self._clock, self._limits)
            await isolate.boot(bundle, code or b"", secrets, state)
        finally:
            if not self._refilling:
                self._refilling = True
                self._tasks.spawn(self._refill())
        if code is None and len(bundle.source) >= _WORTH_CACHING and bundle.hash not in self._compiling:
            self._compiling.add(bundle.hash)
            self._tasks.spawn(self._compile(bundle))
        return isolate

    async def start_runtime(self, runtime: Bundle, effects: Effects) -> Isolate:
        """Boot one of the gateway's own bundles, which may send requests. It leaves the spare to the connectors."""
        isolate = Isolate(await self._new_worker(), effects, self._clock, self._limits)
        await isolate.boot(runtime, b"", {}, None, is_runtime=True)
        return isolate

    async def _new_worker(self) -> Worker:
        try:
            self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SandboxFault(Cause.BOOT, f"cannot start, as {self._home} cannot be made: {error.strerror}") from None
        async with self._starting:
            return await Worker.start(self._home, self._limits)

    async def _refill(self) -> None:
        try:
            await asyncio.sleep(_SPARE_DELAY)
            with suppress(SandboxFault):  # The next call of `start` tries again, and reports the cause.
                async with self._background:
                    self._spare = self._spare or await self._new_worker()
        finally:
            self._refilling = False

    async def _compile(self, bundle: Bundle) -> None:
        try:
            with suppress(SandboxFault, TimeoutError, asyncio.IncompleteReadError):
                async with self._background:
                    worker = await self._new_worker()
                    try:
                        worker.send({"type": "compile"}, bundle.source)
                        head, code = await asyncio.wait_for(worker.receive(), self._limits.isolate_boot)
                    finally:
                        worker.child.kill()
                        await worker.child.stop()
                if head["type"] == "compiled":
                    await asyncio.to_thread(self._cache.store, bundle.hash, worker.engine, code)
        finally:
            self._compiling.discard(bundle.hash)

    async def settled(self) -> None:
        """Returns once the spare is running and every cache is written."""
        await self._tasks.wait()

    async def close(self) -> None:
        """Stop the spare worker and the background work. Isolates are closed by whoever started them."""
        await self._tasks.cancel()
        spare, self._spare = self._spare, None
        if spare:
            await spare.child.stop()
