"""`swarmgate stdio`, and `swarmgate stop` for the gateway that it leaves running."""

import os
import secrets
import signal
import time
from contextlib import suppress
from typing import Annotated

import typer

from swarmgate.cli.app import app, config_of
from swarmgate.cli.output import remark
from swarmgate.errors import SwarmgateError

_TO_CLOSE = 30.0  # A gateway gets this many seconds to end its children, once its calls have ended.


@app.command()
def stdio(
    context: typer.Context,
    label: Annotated[str | None, typer.Option(help="This agent's label. [default: a new one, stdio-...]")] = None,
) -> None:
    """Serve MCP on standard input and output with $SWARMGATE_TOKEN, through the gateway. Starts one if none runs."""
    import uvloop

    from swarmgate.onboarding.bridge.relay import StdioRelay
    from swarmgate.onboarding.entry import TOKEN_VARIABLE

    config, token = config_of(context), os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token or config.auth.anonymous) or not (token.isascii() and token.isprintable()):
        raise SwarmgateError(
            f"{TOKEN_VARIABLE} holds no token. Run `swarmgate connect CLIENT`, "
            "or set it to what `swarmgate token create NAME` prints."
        )

    async def relay() -> None:
        await StdioRelay(config, token, label or f"stdio-{secrets.token_hex(6)}").run()

    uvloop.run(relay())


@app.command()
def stop(context: typer.Context) -> None:
    """Stop the running gateway, once its calls have finished. A connected client's next request starts a new one."""
    from swarmgate.onboarding.background import POLL_INTERVAL, BackgroundGateway

    config = config_of(context)
    background = BackgroundGateway(config)
    if not (owner := background.owner()) or not owner.url or not owner.pid:
        return remark("No gateway is running.")
    with suppress(ProcessLookupError):
        os.kill(owner.pid, signal.SIGTERM)
    gives_up = time.monotonic() + config.limits.shutdown_wait + _TO_CLOSE
    while background.owner() == owner:
        if time.monotonic() > gives_up:
            raise SwarmgateError(f"The gateway (process {owner.pid}) has not stopped.")
        time.sleep(POLL_INTERVAL)
    return remark(f"Stopped the gateway at {owner.url}.")
