"""A load balancer that sends each request, and not each connection, to the next replica that accepts it."""

from contextlib import asynccontextmanager, suppress
from itertools import cycle

import aiohttp
from aiohttp import web

from tests.support.ports import free_port

_OWN = {"host", "content-length", "transfer-encoding", "connection", "date"}


def _passed_on(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _OWN}


@asynccontextmanager
async def round_robin(urls):
    turns = cycle(urls)

    async def forward(request):
        body, headers = await request.read(), _passed_on(request.headers)
        for _ in urls:
            try:
                async with http.request(
                    request.method, next(turns) + request.path_qs, data=body, headers=headers
                ) as got:
                    return await _relayed(request, got)
            except aiohttp.ClientConnectorError:
                continue
            except aiohttp.ClientError:  # it may have arrived, so it is not sent again
                break
        return web.Response(status=502)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", forward)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", free_port()).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()


async def _relayed(request, got):
    if got.content_type != "text/event-stream":
        return web.Response(status=got.status, headers=_passed_on(got.headers), body=await got.read())
    stream = web.StreamResponse(status=got.status, headers=_passed_on(got.headers))
    await stream.prepare(request)
    with suppress(aiohttp.ClientError, ConnectionError):
        async for chunk in got.content.iter_any():
            await stream.write(chunk)
    return stream
