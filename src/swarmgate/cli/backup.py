"""`swarmgate backup`, `restore` and `move`, which copy the stored records from one place to another."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.app import app, config_of
from swarmgate.cli.operations import run
from swarmgate.cli.output import remark
from swarmgate.storage.folder import DataFolder

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from swarmgate.config.models import Config


@app.command()
def backup(context: typer.Context, file: Annotated[Path, typer.Argument(help="A file that does not exist.")]) -> None:
    """Copy the tokens, vault, bundles and audit records to one file, while the gateway runs or not."""
    from swarmgate.retention.backup import back_up

    back_up(config_of(context), file)
    remark(f"Wrote {file}. It holds neither the master key nor swarmgate.yaml, and a restore needs both.")


@app.command()
def restore(context: typer.Context, file: Annotated[Path, typer.Argument(help="What `backup` wrote.")]) -> None:
    """Restore a backup into a data folder or a PostgreSQL database that has no records yet, and halt all calls."""
    from swarmgate.auth.master_key import MasterKey
    from swarmgate.clock import Clock
    from swarmgate.guards.flow.store import tag_restored
    from swarmgate.guards.flow.tags import has_tags
    from swarmgate.guards.halts.restored import REASON, halt_restored
    from swarmgate.installation import check_redis_is_usable
    from swarmgate.retention.backup import restore
    from swarmgate.sinks.cursors import stop_restored

    config = config_of(context)

    def secure(connection: "Connection") -> None:
        # By now `master` is the backup's key. If that has been replaced, the rotation below needs Redis.
        run(lambda: check_redis_is_usable(config, master, must_answer=not master.is_newest))
        halt_restored(connection, now := Clock().now())
        stop_restored(connection, config.audit.sinks)
        if has_tags(config):
            tag_restored(connection, now)

    with ExitStack() as stack:
        stack.callback(DataFolder(config.path(config.data_dir)).release)
        count = restore(config, file, master := MasterKey.load(), secure)
    remark(f"Restored {file}, with {count:,} audit records.")
    remark(f"Everything is halted. {REASON}")
    if has_tags(config):
        remark("Every token now holds both flow tags, as the backup lacks later ones. See: swarmgate flow reset")
    if config.audit.sinks:
        remark(
            f"These sinks are stopped: {', '.join(sorted(config.audit.sinks))}. They may hold records that the backup "
            "lacks, whose numbers are now used again. Give each a new name under audit.sinks, and a new file or index."
        )
    if not master.is_newest:  # A restore must not put a replaced key back in use.
        from swarmgate.admin.rotation import rotate

        rotated = run(lambda: rotate(config, master, lambda: master.held[0], Clock()))
        remark(f"The backup had an older master key, so it was rotated. The public key is {rotated.public_key}")
    run(lambda: _record(config, count))


async def _record(config: "Config", count: int) -> None:
    from swarmgate.app import open_gateway
    from swarmgate.auth.tokens import OPERATOR

    async with open_gateway(config) as gateway:
        await gateway.record("records.restore", OPERATOR, records=count)


@app.command()
def move(context: typer.Context) -> None:
    """Move the data folder's tokens, secrets, audit chains, budgets, workflows and A2A tasks into a new fleet."""
    from swarmgate.admin.move import move_records
    from swarmgate.app import open_gateway
    from swarmgate.auth.master_key import MasterKey

    config = config_of(context)
    moved = run(lambda: move_records(config, MasterKey.load(), partial(open_gateway, own=False)))
    print(f"Moved {', '.join(f'{table} {rows:,}' for table, rows in moved.rows.items() if rows)}.")
    print(f"The old file is now {moved.old_file}. Delete it once `swarmgate audit verify` passes.")
