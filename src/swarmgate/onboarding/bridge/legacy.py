"""Relays a legacy client's session. When the gateway's session is gone, another is opened in the same state."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.bridge.link import RECONNECT_DELAY, GatewayLink, Headers, RequestFailed, messages
from swarmgate.protocol import eras, jsonrpc
from swarmgate.protocol.jsonrpc import INVALID_REQUEST, Json, RpcError

_SESSION = "mcp-session-id"
_ENDED = 404


class LegacyRelay:
    def __init__(self, link: GatewayLink, label: Headers, write: Callable[[Json], None]) -> None:
        self._link = link
        self._label = label
        self._write = write
        self._initialize: Json = {}
        self._session: Headers = {}
        # These requests set a session's state, and are repeated in a new session.
        self._state_requests: dict[str, Json] = {}
        self._renewing = asyncio.Lock()
        self._stream: asyncio.Task[None] | None = None

    async def exchange(self, message: Json, label: Headers) -> AsyncIterator[Json]:
        if message.get("method") == "initialize":
            await self.close()
            self._initialize, self._state_requests = message, {}
            yield await self._open()
            if self._session:
                self._stream = asyncio.create_task(self._listen())
            return
        if not (session := self._session):
            if message.get("method") == "ping":
                yield jsonrpc.response(message.get("id"), {})
                return
            raise RpcError(INVALID_REQUEST, f"Send initialize first, or speak MCP {eras.MODERN}.")
        response = await self._link.post(message, session | label)
        if response.status == _ENDED:  # The session has ended, so the request did not run.
            response.release()
            await self._renew(session)
            response = await self._link.post(message, self._session | label)
        async for each in messages(response):
            if "result" in each:
                self._remember(message)
            yield each

    async def tell(self, message: Json) -> None:
        """Send a notification or a response. It would mean nothing to a new gateway, so none is started for it."""
        if self._session and (response := await self._link.if_running("POST", message, self._session)):
            response.release()

    def _remember(self, message: Json) -> None:
        method, uri = message["method"], (message.get("params") or {}).get("uri")
        if method == "resources/unsubscribe":
            self._state_requests.pop(f"resources/subscribe {uri}", None)
        elif method in ("resources/subscribe", "logging/setLevel"):
            self._state_requests[f"{method} {uri}"] = message

    async def _open(self) -> Json:
        async with await self._link.post(self._initialize, {}) as response:
            answer: Json = await response.json()
        if "result" in answer:
            version = answer["result"]["protocolVersion"]
            session = {_SESSION: response.headers[_SESSION], "mcp-protocol-version": version}
            for message in list(self._state_requests.values()):
                async with await self._link.post(message, session | self._label) as response:
                    await response.read()
            self._session = session
        return answer

    async def _renew(self, ended: Headers) -> None:
        async with self._renewing:
            if self._session is not ended:
                return
            if "error" in (answer := await self._open()):
                raise RpcError.from_json(answer["error"])
            for method in eras.LIST_CHANGES.values():  # The new gateway may have other connectors.
                self._write(jsonrpc.notification(method, {}))

    async def _listen(self) -> None:
        """Relay the session's notifications. This starts no gateway, as that would race with an operator's restart."""
        while True:
            session = self._session
            with suppress(RequestFailed, RpcError, SwarmgateError):  # The next request reports the failure.
                if response := await self._link.if_running("GET", None, session | self._label):
                    async for each in messages(response):
                        if "method" in each:
                            self._write(each)
                    if response.status == 401:
                        return
                    if response.status == _ENDED:
                        await self._renew(session)
                        continue
            await asyncio.sleep(RECONNECT_DELAY)

    async def close(self) -> None:
        if self._stream:
            self._stream.cancel()
        session, self._session = self._session, {}
        with suppress(RequestFailed):
            if session and (response := await self._link.if_running("DELETE", None, session)):
                response.release()
