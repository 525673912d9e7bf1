"""A booted bundle: its overlapping calls, and the effects that it asks for."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.trace import Trace
from swarmgate.sandbox.bundle import Bundle
from swarmgate.sandbox.effects import Effects, Fetch, FetchFailed
from swarmgate.sandbox.faults import Cause, SandboxFault, Thrown
from swarmgate.sandbox.worker import Worker
from swarmgate.tasks import Tasks

_BOOT = 0  # the id under which the definition comes back


@dataclass
class _Running:
    trace: Trace | None
    answer: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    fetches: set[asyncio.Task[None]] = field(default_factory=set)


class Isolate:
    def __init__(self, worker: Worker, effects: Effects, clock: Clock, limits: Limits) -> None:
        self.definition: Any = None  # as the bundle gave it, unchecked
        self.fault: SandboxFault | None = None  # set once it has ended
        self.on_end: Callable[[], None] = lambda: None
        self.pid = worker.child.pid
        self._worker = worker
        self._effects = effects
        self._clock = clock
        self._limits = limits
        self._ids = count(_BOOT + 1)
        self._running: dict[int, _Running] = {}
        self._fetches: dict[int, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    async def boot(self, bundle: Bundle, code_cache: bytes, secrets: Mapping[str, str], state: str | None) -> None:
        self._tasks.spawn(self._read())
        head = {"type": "boot", "size": len(bundle.source), "fusion": bundle.is_fusion, "secrets": secrets}
        try:
            self.definition = await self._ask(
                _BOOT, head | {"state": state}, bundle.source + code_cache, None, self._limits.isolate_boot
            )
        except BaseException as error:
            await self.close()
            if isinstance(error, Thrown):
                raise SandboxFault(Cause.BOOT, f"failed as it started: {error}") from None
            raise

    async def call(self, kind: str, name: str, arguments: Json, trace: Trace, timeout: float | None = None) -> Any:
        """What the "tool" or "prompt" handler returned, as JSON. Raises `Thrown` or `SandboxFault`."""
        head = {"type": "call", "kind": kind, "name": name, "arguments": arguments}
        return await self._ask(next(self._ids), head, b"", trace, timeout or self._limits.isolate_call)

    async def _ask(self, id: int, head: Json, payload: bytes, trace: Trace | None, timeout: float) -> Any:
        if self.fault:
            raise self.fault
        running = self._running[id] = _Running(trace)
        try:
            self._worker.send(head | {"id": id}, payload)
            async with self._clock.timeout(timeout):
                return await running.answer
        except TimeoutError:
            if running.fetches:
                raise SandboxFault(Cause.WAITING, f"was still waiting on I/O after {show_duration(timeout)}") from None
            raise SandboxFault(Cause.UNSETTLED, f"had not settled its promise after {show_duration(timeout)}") from None
        finally:
            del self._running[id]
            if running.answer.cancelled():
                self._worker.send({"type": "cancel", "id": id})
                for fetch in running.fetches:
                    fetch.cancel()

    async def _read(self) -> None:
        try:
            while True:
                self._take(*await self._worker.receive())
        except asyncio.IncompleteReadError:
            self.end(SandboxFault(Cause.EXITED, await self._worker.child.exited()))
        except SandboxFault as fault:
            self.end(fault)

    def _take(self, head: Json, payload: bytes) -> None:
        match head:
            case {"type": "answer", "id": int(id)}:
                if isinstance(state := head.get("state"), str):
                    self._effects.keep_state(state)
                if (running := self._running.get(id)) and not running.answer.done():
                    if "thrown" in head:
                        code = head.get("code")
                        running.answer.set_exception(Thrown(str(head["thrown"]), code if type(code) is str else None))
                    else:
                        running.answer.set_result(head.get("value"))
            case {"type": "fetch", "id": int(id), "call": int(call), "method": str(method), "url": str(url)}:
                running = self._running.get(call)
                headers = [(name, value) for name, value in head["headers"]]
                request = Fetch(method, url, headers, payload, head["redirect"], running.trace if running else None)
                task = self._fetches[id] = self._tasks.spawn(self._fetch(id, request))
                task.add_done_callback(lambda _: self._fetches.pop(id, None))
                if running:
                    running.fetches.add(task)
                    task.add_done_callback(running.fetches.discard)
            case {"type": "abort", "id": int(id)}:
                if fetch := self._fetches.get(id):
                    fetch.cancel()
            case {"type": "log", "level": str(level), "text": str(text)}:
                self._effects.log(level, text)
            case _:
                raise SandboxFault(Cause.PROTOCOL, "wrote a frame that the host does not know")

    async def _fetch(self, id: int, request: Fetch) -> None:
        try:
            got = await self._effects.fetch(request)
        except FetchFailed as failed:
            self._worker.send({"type": "fetched", "id": id, "code": failed.code, "message": str(failed)})
        else:
            head = {"type": "fetched", "id": id, "status": got.status, "url": got.url, "headers": got.headers}
            self._worker.send(head, got.body)

    def end(self, fault: SandboxFault) -> None:
        """Kill the worker, fail its calls and abort its requests, at once. Safe to call twice."""
        if self.fault is None:
            self.fault = fault
            self._worker.child.kill()
            for running in self._running.values():
                if not running.answer.done():
                    running.answer.set_exception(fault)
            for fetch in list(self._fetches.values()):
                fetch.cancel()
            self.on_end()

    async def close(self) -> None:
        self.end(SandboxFault(Cause.CLOSED, "was closed"))
        await self._tasks.cancel()
        await self._worker.child.stop()
