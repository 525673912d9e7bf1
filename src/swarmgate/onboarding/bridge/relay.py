"""The bridge's main loop, which gives every request exactly one answer unless the client cancels it."""

import asyncio
import signal
import sys
from contextlib import suppress
from typing import Any

from swarmgate.config.models import Config
from swarmgate.config.units import show_size
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.background import BackgroundGateway
from swarmgate.onboarding.bridge.legacy import LegacyRelay
from swarmgate.onboarding.bridge.lines import OversizedLine, StdioLines
from swarmgate.onboarding.bridge.link import GatewayLink, RequestFailed
from swarmgate.onboarding.bridge.modern import LISTEN, ModernRelay
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.headers import encode_value
from swarmgate.protocol.jsonrpc import INTERNAL_ERROR, INVALID_REQUEST, REFUSED, Json, RpcError, is_id, meta_of

_LOST = "The gateway stopped before it answered, so the request may or may not have run. Check before you repeat it."
_CLOSE_TIMEOUT = 1.0  # Ending the session may take this many seconds.


class StdioRelay:
    def __init__(self, config: Config, token: str, label: str) -> None:
        self._limits = config.limits
        self._label = {"swarmgate-agent": encode_value(label)}
        self._lines = StdioLines(config.limits.request_size)
        self._link = GatewayLink(BackgroundGateway(config), token, config.limits.stdio_start)
        self._legacy = LegacyRelay(self._link, self._label, self._lines.write)
        self._modern = ModernRelay(self._link)
        self._running: dict[asyncio.Task[None], Any] = {}  # This maps each task to the message or batch that it serves.

    async def run(self) -> None:
        """Relay messages until the input ends or a signal comes."""
        serving = asyncio.create_task(self._serve())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        try:
            with suppress(asyncio.CancelledError):
                await serving
        finally:
            for task in self._running:
                task.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._legacy.close(), _CLOSE_TIMEOUT)
            await self._link.close()

    async def _serve(self) -> None:
        async for line in self._lines.read():
            if isinstance(line, OversizedLine):
                problem = f"The message is larger than {show_size(self._limits.request_size)} (limits.request_size)."
                self._lines.write(jsonrpc.response(line.id, RpcError(INVALID_REQUEST, problem)))
            elif line.strip():
                await self._take(line)
        if waited := [task for task, body in self._running.items() if _method(body) != LISTEN]:
            await asyncio.wait(waited, timeout=self._limits.shutdown_wait)

    async def _take(self, line: bytes) -> None:
        body = None
        try:
            body = jsonrpc.decode(line, self._limits.json_depth)
            for message in body if isinstance(body, list) and body else [body]:
                jsonrpc.check_message(message)
            if isinstance(body, dict) and "id" in body and len(self._running) >= self._limits.calls_in_flight:
                raise RpcError(REFUSED, f"{len(self._running)} requests are running (limits.calls_in_flight).")
        except RpcError as error:
            request_id = body.get("id") if isinstance(body, dict) else None
            return self._lines.write(jsonrpc.response(request_id if is_id(request_id) else None, error))
        if _method(body) == "initialize" or (isinstance(body, dict) and not _is_request(body)):
            return await self._answer(body)  # Later messages depend on this one, so they wait for it.
        task = asyncio.create_task(self._answer(body))
        self._running[task] = body
        return task.add_done_callback(self._running.pop)

    async def _answer(self, body: Json | list[Json]) -> None:
        answers = await asyncio.gather(*map(self._handle, body if isinstance(body, list) else [body]))
        if given := [each for each in answers if each]:
            self._lines.write(given if isinstance(body, list) else given[0])

    async def _handle(self, message: Json) -> Json | None:
        if not _is_request(message):
            self._cancel(message)
            with suppress(RequestFailed, SwarmgateError):
                await self._legacy.tell(message)
            return None
        meta = meta_of(message.get("params") or {})
        era = self._modern if eras.PROTOCOL_VERSION in meta else self._legacy
        answer = jsonrpc.response(None, RpcError(INTERNAL_ERROR, _LOST))
        try:
            async for each in era.exchange(message, {} if eras.AGENT in meta else self._label):
                if "method" in each:
                    self._lines.write(each)
                else:
                    answer = each
        except RequestFailed:
            await self._link.settle()
        except RpcError as error:
            answer = jsonrpc.response(None, error)
        except (SwarmgateError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            answer = jsonrpc.response(None, RpcError(INTERNAL_ERROR, str(error)))
        return answer | {"id": message["id"]}  # The answer to an HTTP error has no id of its own.

    def _cancel(self, message: Json) -> None:
        """Cancel the task of a request. That closes its connection, or keeps it from being sent if it still waits."""
        if message.get("method") == eras.CANCELLED:
            wanted = (message.get("params") or {}).get("requestId")
            for task, body in self._running.items():
                if isinstance(body, dict) and body["id"] == wanted:
                    task.cancel()


def _method(body: Any) -> str | None:
    return body.get("method") if isinstance(body, dict) else None


def _is_request(message: Json) -> bool:
    return "method" in message and "id" in message
