"""`swarmgate audit erase`."""

from typing import Annotated

import typer

from swarmgate.cli.app import AsJson
from swarmgate.cli.audit.group import commands
from swarmgate.cli.operations import perform
from swarmgate.cli.output import print_json, remark


@commands.command()
def erase(
    context: typer.Context,
    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Every token of this owner, or the signed-in caller oidc:NAME.")
    ] = None,
    token: Annotated[str | None, typer.Option(metavar="NAME", help="One token, by name or id.")] = None,
    trace: Annotated[str | None, typer.Option(metavar="ID", help="The calls of one trace.")] = None,
    rewrite: Annotated[
        bool, typer.Option(help="Rewrite a single gateway's database, so that no copy is left in it. Calls wait.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Delete for good the bodies, salts, approvals and names of a person or a trace. The chains still verify."""
    done = perform(context, "audit/erase", owner=owner, token=token, trace=trace, rewrite=rewrite)
    if as_json:
        return print_json(done)
    names = f" These tokens now go by their ids: {', '.join(done['tokens'])}." if done["tokens"] else ""
    remark(f"Erased. Bodies and salts: {done['bodies']:,}. Approvals: {done['approvals']:,}.{names}")
    return remark(done["remains"]) if done["remains"] else None
