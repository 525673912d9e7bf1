"""`swarmgate audit sinks`."""

import typer

from swarmgate.cli.app import AsJson
from swarmgate.cli.audit.group import commands
from swarmgate.cli.operations import perform
from swarmgate.cli.output import print_json, print_table, when


@commands.command()
def sinks(context: typer.Context, as_json: AsJson = False) -> None:
    """Show how far behind each sink is, and why one fails."""
    found = perform(context, "sinks/list")
    if as_json:
        return print_json(found)
    rows = ((it["name"], it["kind"], it["state"], it["behind"], when(it["delivered"]), it["error"]) for it in found)
    return print_table(("sink", "kind", "state", "behind", "last delivery", "error"), rows, "audit.sinks names none.")
