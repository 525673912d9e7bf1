"""`swarmgate audit seal`."""

from typing import TYPE_CHECKING

import typer

from swarmgate.cli.app import config_of
from swarmgate.cli.audit.group import commands
from swarmgate.cli.operations import run

if TYPE_CHECKING:
    from swarmgate.config.models import Config


@commands.command()
def seal(context: typer.Context) -> None:
    """Seal a fleet's audit events here until stopped, in place of the replicas, which take over when it ends."""
    config = config_of(context)
    run(lambda: _seal(config))


async def _seal(config: "Config") -> None:
    import asyncio
    import signal

    from swarmgate.auth.master_key import MasterKey
    from swarmgate.clock import Clock
    from swarmgate.installation import open_sealer
    from swarmgate.server.logs import log_to_stderr

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    log_to_stderr(str)  # it opens no vault, and so holds no secret to scrub
    async with open_sealer(config, MasterKey.load(), Clock()):
        await stop.wait()
