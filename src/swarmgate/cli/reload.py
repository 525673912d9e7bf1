"""`swarmgate reload`."""

from typing import Annotated, Any

import typer

from swarmgate.cli.app import AsJson, app, config_of
from swarmgate.cli.operations import perform
from swarmgate.cli.output import plain, print_json, remark
from swarmgate.errors import SwarmgateError
from swarmgate.storage.folder import owner_of

_HEADINGS = {
    "added": "Added",
    "removed": "Removed",
    "replaced": "Started anew",
    "updated": "New rules for",
    "settings": "Applied",
    "needs_restart": "Not changed until a restart",
    "withheld": "Withheld by the lockfile, in whole or in part",
}


@app.command()
def reload(
    context: typer.Context,
    restart: Annotated[
        list[str] | None, typer.Option(metavar="CONNECTOR", help="Start this connector anew although it is unchanged.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Have the running gateway read its configuration and lockfile again, without dropping a call."""
    try:
        config = config_of(context)
    except SwarmgateError as error:
        raise SwarmgateError(f"{error}\nNothing was reloaded.") from None
    if not owner_of(folder := config.path(config.data_dir)):
        raise SwarmgateError(f"No gateway is running on {folder}. If you changed data_dir, that takes a restart.")
    done = perform(context, "config/reload", restart=restart or [])
    print_changes(done, as_json)


def print_changes(done: dict[str, Any], as_json: bool = False) -> None:
    if as_json:
        print_json(done)
    else:
        lines = [f"{heading}: {', '.join(done[key])}" for key, heading in _HEADINGS.items() if done[key]]
        if done["lock_changed"]:
            lines.append("The new lockfile is enforced." if done["lock"] else "No lockfile is enforced any more.")
        print(plain("\n".join([f"Reloaded {done['file']}.", *(lines or ["Nothing had changed."])])))
    for name, reason in done["unavailable"].items():
        remark(f"Warning: {name} {reason or 'is still starting'}")
