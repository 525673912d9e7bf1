"""HTTP to the gateway of one data folder, wherever it listens now."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp
from msgspec.json import decode

from swarmgate.config.units import show_duration
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.background import BETWEEN_LOOKS, Background
from swarmgate.protocol import sse
from swarmgate.protocol.jsonrpc import encode

Headers = dict[str, str]
Response = aiohttp.ClientResponse
Broken = aiohttp.ClientError  # the request may have arrived

BETWEEN_STREAMS = 0.5  # seconds before a stream that has ended is opened again
_DYING = 2.0  # seconds


class GatewayLink:
    def __init__(self, background: Background, token: str, patience: float) -> None:
        self._background = background
        self._patience = patience
        self._url: str | None = None  # where the last request went
        self._finding = asyncio.Lock()
        headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        self._http = aiohttp.ClientSession(
            # A connection for each request: only a refused connection proves that nothing was sent.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            headers=headers | ({"authorization": f"Bearer {token}"} if token else {}),
        )

    async def close(self) -> None:
        await self._http.close()

    async def post(self, message: object, headers: Headers) -> Response:
        """Starts a gateway if there is none."""
        while True:
            if response := await self.if_running("POST", message, headers):
                return response
            try:
                async with asyncio.timeout(self._patience), self._finding:
                    while not await self._listens(await self._background.start()):
                        await asyncio.sleep(BETWEEN_LOOKS)  # it is stopping, and still owns the folder
            except TimeoutError:
                raise SwarmgateError(
                    f"No gateway answered within {show_duration(self._patience)} (limits.stdio_start). "
                    f"See {self._background.log}"
                ) from None

    async def settle(self) -> None:
        """A dying gateway drops its calls a moment before its port, where the next request would be lost too."""
        if url := self._url:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._listens(url), _DYING)

    async def _listens(self, url: str) -> bool:
        try:
            async with self._http.get(f"{url}/healthz"):
                return True
        except Broken:
            return False

    async def if_running(self, method: str, message: object, headers: Headers) -> Response | None:
        """The folder is asked each time, as another program may have the port of a gateway that has ended."""
        if url := self._background.url():
            self._url = url
            try:
                body = None if message is None else encode(message)
                return await self._http.request(method, f"{url}/mcp", data=body, headers=headers)
            except aiohttp.ClientConnectorError:
                pass
        return None


async def messages(response: Response) -> AsyncIterator[Any]:
    """What the gateway sends in reply, as it comes. The gateway has bounded its size."""
    async with response:
        if response.content_type == "text/event-stream":
            parser = sse.Parser(sys.maxsize)
            async for chunk in response.content.iter_any():
                for event in parser.feed(chunk):
                    yield decode(event.data)
        elif response.content_type == "application/json" and (body := await response.read()):
            yield decode(body)
