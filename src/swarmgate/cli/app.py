"""The top-level command and its options."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate import __version__
from swarmgate.cli.help import Commands

if TYPE_CHECKING:
    from swarmgate.config.models import Config

app = typer.Typer(
    cls=Commands,
    help="One governed MCP endpoint between AI agents and their tools.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def group(name: str, help: str) -> typer.Typer:
    commands = typer.Typer(help=help, no_args_is_help=True)
    app.add_typer(commands, name=name)
    return commands


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option("--config", "-c", help="The configuration file. [default: $SWARMGATE_CONFIG, or swarmgate.yaml]"),
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    context.obj = config


def config_of(context: typer.Context) -> "Config":
    from swarmgate.config.load import load_config

    return load_config(context.obj)
