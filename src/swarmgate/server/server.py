"""Listening, and stopping in good order."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from math import ceil

import uvicorn

from swarmgate.app import Gateway
from swarmgate.auth.tokens import OPERATOR
from swarmgate.config.models import Address
from swarmgate.errors import SwarmgateError
from swarmgate.server.app import GatewayApp
from swarmgate.server.connection import HttpConnection

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LAST_REPLIES = 2  # seconds for finished replies to reach slow clients


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Whoever runs the gateway decides when it stops."""
        yield


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host name is not known"
        raise SwarmgateError(f"Cannot listen on {address}: {reason}. Set another address under listen.") from None


@asynccontextmanager
async def serving(gateway: Gateway) -> AsyncIterator[str]:
    """Serve until the block ends, then finish the running calls. Yields the base URL as seen from this machine."""
    listen = gateway.config.listen
    with _bind(listen) as listener:
        url = f"http://{Address(_ANY_ADDRESS.get(listen.host, listen.host), listener.getsockname()[1])}"
        server = _Server(
            uvicorn.Config(
                GatewayApp(gateway),
                interface="asgi3",
                http=HttpConnection,
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=ceil(gateway.limits.keep_alive),
                timeout_graceful_shutdown=_LAST_REPLIES,
            )
        )
        gateway.start()
        await gateway.record("gateway.start", OPERATOR, connectors=list(gateway.config.connectors))
        running = asyncio.create_task(server.serve([listener]))
        try:
            if folder := gateway.installation.folder:
                folder.announce(url)
            yield url
        finally:
            await gateway.drain()
            server.should_exit = True
            await running
