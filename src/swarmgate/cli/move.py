"""`swarmgate move`."""

import typer

from swarmgate.cli.app import app, config_of
from swarmgate.cli.operations import run


@app.command()
def move(context: typer.Context) -> None:
    """Move the data folder's tokens, secrets and audit chains into the empty database of a fleet."""
    from swarmgate.admin.move import move_records
    from swarmgate.auth.master_key import MasterKey

    config = config_of(context)
    moved = run(lambda: move_records(config, MasterKey.load()))
    print(f"Moved {', '.join(f'{table} {rows:,}' for table, rows in moved.rows.items() if rows)}.")
    print(f"The old file is now {moved.old_file}. Delete it once `swarmgate audit verify` passes.")
