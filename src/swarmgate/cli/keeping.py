"""`swarmgate audit erase`, `swarmgate backup` and `swarmgate restore`."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.acting import perform, run
from swarmgate.cli.app import AsJson, app, config_of
from swarmgate.cli.audit import commands
from swarmgate.cli.output import print_json, remark
from swarmgate.stores.folder import DataFolder

if TYPE_CHECKING:
    from swarmgate.config.models import Config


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


@app.command()
def backup(context: typer.Context, file: Annotated[Path, typer.Argument(help="A file that does not exist.")]) -> None:
    """Copy the tokens, vault, bundles and audit records to one file, while the gateway runs or not."""
    from swarmgate.keeping.backup import back_up

    back_up(config_of(context), file)
    remark(f"Wrote {file}. It holds neither the master key nor swarmgate.yaml, and a restore needs both.")


@app.command()
def restore(context: typer.Context, file: Annotated[Path, typer.Argument(help="What `backup` wrote.")]) -> None:
    """Restore a backup into a data folder or a PostgreSQL database that has no records yet."""
    from swarmgate.access.master_key import MasterKey
    from swarmgate.keeping.backup import restore

    config = config_of(context)
    with ExitStack() as stack:
        stack.callback(DataFolder(config.path(config.data_dir)).release)
        count = restore(config, file, MasterKey.load())
    remark(f"Restored {file}, with {count:,} audit records. Repeat any revocation, halt or erasure made since.")
    run(lambda: _record(config, count))


async def _record(config: "Config", count: int) -> None:
    from swarmgate.access.tokens import OPERATOR
    from swarmgate.gateway.gateway import open_gateway

    async with open_gateway(config) as gateway:
        await gateway.record("records.restore", OPERATOR, records=count)
