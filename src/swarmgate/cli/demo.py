"""`swarmgate demo`."""

from typing import Annotated

import typer

from swarmgate.cli.acting import run
from swarmgate.cli.app import app


@app.command()
def demo(
    exit_: Annotated[
        bool, typer.Option("--exit", help="End after the last scene, as it also does by default.")
    ] = False,
) -> None:
    """Watch each protection act on example connectors, in a temporary folder. It needs no account or network."""
    from swarmgate.demo.scenes import play

    run(play)
