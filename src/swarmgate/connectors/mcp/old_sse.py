"""The 2024-11-05 transport: requests are posted, and every reply comes back on one event stream."""

import asyncio
from collections.abc import Mapping
from contextlib import closing

from yarl import URL

from swarmgate.connectors.base import NotSent, ReplyTooLarge
from swarmgate.connectors.mcp.endpoint import Endpoint, is_event_stream, noting_redirect
from swarmgate.connectors.mcp.messages import Unreadable, read_message
from swarmgate.connectors.mcp.transport import Channel, Gone, Rejected
from swarmgate.egress import HttpResponse, origin_of
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.sse import EVENT_STREAM
from swarmgate.tasks import Tasks


class OldSseTransport(Channel):
    """The stream's first event names the URL to which requests are posted. The session lasts as long as the stream."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint.name, endpoint.replies)
        self._endpoint = endpoint
        self._post_to: URL | None = None
        self._tasks = Tasks()

    async def start(self) -> None:
        response = await self._endpoint.open("GET", {"accept": EVENT_STREAM, **self._endpoint.delegation_header()})
        if not is_event_stream(response):
            response.close()
            raise (Rejected("offers no event stream") if response.status < 400 else self._endpoint.failure(response))
        announced: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._tasks.spawn(self._read(response, announced))
        if (address := await announced) is None:
            raise Rejected("ended its event stream without naming an endpoint")
        try:
            self._post_to = self._endpoint.url.join(URL(address))
        except ValueError:
            raise NotSent("named an endpoint that is not a URL") from None
        if origin_of(self._post_to) != origin_of(self._endpoint.url):
            raise NotSent("named an endpoint on another origin, where the gateway will not send its credentials")

    async def _read(self, response: HttpResponse, announced: asyncio.Future[str | None]) -> None:
        parser = self._endpoint.parser()
        try:
            while events := await self._endpoint.next_events(response, parser, self._claim.grown_to):
                for event in events:
                    if event.name == b"endpoint" and not announced.done():
                        announced.set_result(event.data.decode(errors="replace").strip())
                    elif event.name == b"message":
                        await self._take(event.data)
                self._claim.release()
        except ReplyTooLarge as error:
            self._discard(Unreadable(error, None))
        finally:
            response.close()
            if not announced.done():
                announced.set_result(None)
            self._end("ended its event stream")

    async def _take(self, data: bytes) -> None:
        try:
            if message := await read_message(data, self._endpoint.limits):
                self._deliver(message)
        except Unreadable as reply:
            self._discard(reply)

    async def _write(self, message: Json, headers: Mapping[str, str]) -> None:
        headers = {**self._endpoint.delegation_header(), **headers, "content-type": "application/json"}
        with closing(await self._endpoint.open("POST", headers, encode(message), url=self._post_to)) as response:
            body = await self._endpoint.body(response)
        with noting_redirect(response):
            if response.status == 404:
                self.on_end()
                raise Gone("no longer knows the gateway's session")
            if response.status >= 400:
                raise self._endpoint.failure(response, body)

    async def close(self) -> None:
        await self._tasks.cancel()
