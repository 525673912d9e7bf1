"""`swarmgate demo`."""

import sys
from typing import Annotated

import typer

from swarmgate.cli.app import app
from swarmgate.cli.operations import run


@app.command()
def demo(
    exit_: Annotated[
        bool,
        typer.Option("--exit", help="End after the last scene, as it does without a terminal. Else the console opens."),
    ] = False,
) -> None:
    """Watch twelve agents share a supply chain, and each protection act. It needs no account or network."""
    from swarmgate.demo.live import stay
    from swarmgate.demo.scenes import play

    run(play)
    if not exit_ and sys.stdout.isatty():
        run(stay)
