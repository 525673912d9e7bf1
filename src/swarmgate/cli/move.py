"""`swarmgate move`."""

import typer

from swarmgate.cli.acting import run
from swarmgate.cli.app import app, config_of


@app.command()
def move(context: typer.Context) -> None:
    """Move the data folder's tokens, secrets and audit chains into the empty database of a fleet."""
    from swarmgate.access.master_key import MasterKey
    from swarmgate.admin.move import move_records

    config = config_of(context)
    moved = run(lambda: move_records(config, MasterKey.load()))
    print(f"Moved {', '.join(f'{table} {rows:,}' for table, rows in moved.rows.items() if rows)}.")
    print(f"The old file is now {moved.old_file}. Delete it once `swarmgate audit verify` passes.")
