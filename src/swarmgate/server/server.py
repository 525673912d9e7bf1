"""Runs a gateway behind the HTTP server, and stops both in order."""

import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from swarmgate.auth.tokens import OPERATOR
from swarmgate.config.models import Address
from swarmgate.errors import SwarmgateError
from swarmgate.gateway import Gateway
from swarmgate.reload.certificate import load_certificate, url_for_certificate
from swarmgate.server.app import GatewayApp
from swarmgate.server.http import BACKLOG, HttpServer

log = logging.getLogger(__name__)

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SHUTDOWN_GRACE = 2  # Finished replies have this many seconds to reach slow clients.
_WIND_DOWN = 0.5  # Before a successor takes over, open connections are served for this many more seconds.


def bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "the host name is not known"
        raise SwarmgateError(f"Cannot listen on {address}: {reason}. Set another address under listen.") from None


@asynccontextmanager
async def serving(
    gateway: Gateway, listener: socket.socket | None = None, has_successor: Callable[[], bool] = lambda: False
) -> AsyncIterator[str]:
    """Serve until the block ends, then finish the running calls. Yields the base URL as seen from this machine.

    If a successor holds the listener by then, new requests are left to it instead of being refused.
    """
    listen, data_dir = gateway.config.listen, gateway.config.path(gateway.config.data_dir)
    with listener or bind(listen) as listener:
        if certificate := load_certificate(gateway.config):
            gateway.reloader.use_certificate(certificate)
            if problem := certificate.untimely(gateway.clock.now()):
                log.warning("%s Clients will refuse it. Renew it, and run: swarmgate reload", problem)
        scheme = "https" if certificate else "http"
        url = f"{scheme}://{Address(_ANY_ADDRESS.get(listen.host, listen.host), listener.getsockname()[1])}"
        gateway.context.own_ports.add(listener.getsockname()[1])
        server = HttpServer(GatewayApp(gateway), gateway.limits.keep_alive)
        gateway.messenger.start(url_for_certificate(url, data_dir))
        gateway.start()
        await gateway.record("gateway.start", OPERATOR, connectors=list(gateway.config.connectors))
        await server.start(listener, gateway.reloader.tls_context if certificate else None)
        try:
            if folder := gateway.installation.folder:
                gateway.workspaces.publish_key(folder.path)
                folder.announce(url)
            yield url
        finally:
            if has_successor():
                await server.wind_down(_WIND_DOWN)
            await gateway.drain()
            await server.stop(_SHUTDOWN_GRACE)
