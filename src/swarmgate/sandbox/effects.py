"""What a bundle may ask of the host, and the HTTP requests that one isolate has under way."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.trace import Trace
from swarmgate.sandbox.frames import garbage
from swarmgate.tasks import Tasks


@dataclass(frozen=True)
class Fetch:
    method: str
    url: str
    headers: list[tuple[str, str]]
    body: bytes
    redirect: str  # This is "follow", "manual" or "error".
    trace: Trace | None  # This is the trace of the call that made the request.


@dataclass(frozen=True)
class Fetched:
    status: int
    url: str  # This is the URL after any redirects.
    headers: list[tuple[str, str]]
    body: bytes


class FetchFailed(Exception):
    """A bundle's request failed. The bundle sees the code and the message, so never use another exception's text."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Effects(Protocol):
    """The services that a bundle gets from the host. Whoever starts an isolate supplies them."""

    async def fetch(self, request: Fetch) -> Fetched: ...

    def log(self, level: str, text: str) -> None: ...

    def keep_state(self, state: str) -> None:
        """Store the bundle's state, which is JSON. This runs whenever a call has changed the state."""


log = logging.getLogger(__name__)


def _request(head: Json, body: bytes, trace: Trace | None) -> Fetch:
    match head:
        case {"method": str(method), "url": str(url), "headers": list(given), "redirect": str(redirect)}:
            pairs = all(type(each) is list and list(map(type, each)) == [str, str] for each in given)
            if pairs and redirect in ("follow", "manual", "error"):
                return Fetch(method, url, [(name, value) for name, value in given], body, redirect, trace)
    raise garbage()


class Fetches:
    """The HTTP requests that one isolate has under way."""

    def __init__(self, effects: Effects, send: Callable[[Json, bytes], None], tasks: Tasks, most: int) -> None:
        self._effects = effects
        self._send = send
        self._tasks = tasks
        self._most = most
        # This maps each request's id to the call that made it, and its task.
        self._running: dict[int, tuple[int, asyncio.Task[None]]] = {}

    def start(self, id: int, call: int, head: Json, body: bytes, trace: Trace | None) -> None:
        request = _request(head, body, trace)
        if id in self._running:
            raise garbage()
        if len(self._running) >= self._most:
            self._fail(id, "TOO_MANY_FETCHES", f"{self._most} requests are under way already (limits.isolate_fetches)")
        else:
            self._running[id] = call, self._tasks.spawn(self._fetch(id, request))

    async def _fetch(self, id: int, request: Fetch) -> None:
        try:
            got = await self._effects.fetch(request)
            head = {"type": "fetched", "id": id, "status": got.status, "url": got.url, "headers": got.headers}
            self._send(head, got.body)
        except FetchFailed as failed:
            self._fail(id, failed.code, str(failed))
        except Exception as error:
            log.error("A bundle's request failed with %s", type(error).__name__)  # The error's text may quote a secret.
            self._fail(id, "FETCH_FAILED", "the request failed in the gateway")
        self._running.pop(id, None)

    def _fail(self, id: int, code: str, message: str) -> None:
        self._send({"type": "fetched", "id": id, "code": code, "message": message}, b"")

    def made_by(self, call: int) -> list[int]:
        return [id for id, (maker, _) in self._running.items() if maker == call]

    def abort(self, id: int) -> None:
        if running := self._running.pop(id, None):
            running[1].cancel()
            self._fail(id, "ABORTED", "the request was aborted")

    def abort_all(self) -> None:
        for id in list(self._running):
            self.abort(id)
