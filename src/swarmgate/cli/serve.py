"""`swarmgate serve`."""

import gc
import resource
import sys
from typing import TYPE_CHECKING

import typer

from swarmgate.cli.app import app, config_of
from swarmgate.cli.operations import run

if TYPE_CHECKING:
    from swarmgate.config.models import Config

# Python looks for garbage after every 700 new objects, which is every few calls. A call leaves next to none.
_OBJECTS_BETWEEN_COLLECTIONS = 30_000
# A call gives up the GIL a dozen times, and waits this many seconds for it whenever a large result is being masked.
_THREAD_TURN = 0.001
# A call takes up to two sockets, and shells allow 256 or 1,024 files unless a program asks for more.
_OPEN_FILES = 65_536


@app.command()
def serve(context: typer.Context) -> None:
    """Run the gateway. SIGHUP reloads it. SIGTERM or Ctrl-C lets running calls finish, then ends every child."""
    from swarmgate.memory.heap import use_one_heap

    use_one_heap()
    sys.setswitchinterval(_THREAD_TURN)
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _OPEN_FILES)), most))
    config = config_of(context)
    run(lambda: _serve(config))


async def _serve(config: "Config") -> None:
    import asyncio
    import logging
    import signal

    from swarmgate.admin.reload import reload_on_signal
    from swarmgate.app import open_gateway
    from swarmgate.onboarding.running import leave_note
    from swarmgate.server import handover
    from swarmgate.server.logs import log_to_file_too, log_to_stderr
    from swarmgate.server.server import bind, serving
    from swarmgate.storage.folder import LOG

    log = logging.getLogger("swarmgate")
    stop, handed_over, folder = asyncio.Event(), asyncio.Event(), config.path(config.data_dir)
    async with open_gateway(config) as gateway:

        def on_signal() -> None:
            if stop.is_set():
                gateway.pipeline.cancel_all_calls()
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGHUP, lambda: gateway.tasks.spawn(reload_on_signal(gateway))
        )
        log_to_stderr(gateway.maskers.scrub, as_json=lambda: gateway.config.telemetry.logs == "json")
        log_to_file_too(folder / LOG)
        listener = handover.inherited_listener() or bind(config.listen)

        def hand_over() -> None:
            try:
                handover.give_listener(folder, listener)
            except OSError as error:
                log.warning("Could not hand the listening socket to a new gateway: %s", error)
            else:
                handed_over.set()
                stop.set()

        asyncio.get_running_loop().add_signal_handler(handover.SIGNAL, hand_over)
        leave_note(config, gateway.clock.now())
        async with serving(gateway, listener, handed_over.is_set) as url:
            gc.freeze()  # What start-up made lives for good, and need not be scanned again.
            # Otherwise closed sessions would stay in memory for hours.
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, 1, 1)
            if halt := gateway.installation.halts.restored:
                log.warning("Everything is halted. %s", halt.reason)
            log.info("Serving MCP at %s/mcp", url)
            if not gateway.tokens.all() and not config.auth.anonymous and not config.auth.oidc:
                log.info("There is no token yet. To make one: swarmgate token create NAME")
            await stop.wait()
            log.info("Stopping. Running calls finish first; signal again to cut them short.")
