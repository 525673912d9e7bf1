"""The group of commands, and what those that read the records share."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.app import config_of, group

if TYPE_CHECKING:
    from sqlalchemy import Connection

commands = group("audit", "Read, export and verify the signed record.")

Connector = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this connector's chain, or `gateway` for the gateway's own.")
]


def snapshot(context: typer.Context) -> AbstractContextManager["Connection"]:
    from swarmgate.storage.records import snapshot_of

    return snapshot_of(config_of(context))
