"""`swarmgate console`."""

import typer

from swarmgate.cli.app import app, config_of
from swarmgate.cli.operations import perform_on
from swarmgate.cli.output import remark
from swarmgate.errors import SwarmgateError
from swarmgate.storage.folder import owner_of


@app.command()
def console(context: typer.Context) -> None:
    """Print a link that signs one browser in to the running gateway's console."""
    from swarmgate.reload.certificate import url_for_certificate

    config = config_of(context)
    owner = owner_of(folder := config.path(config.data_dir))
    url = url_for_certificate(owner.url, folder) if owner and owner.url else None
    if config.database:  # Any replica of a fleet accepts the link.
        url = url or config.public_url
    if url is None:
        raise SwarmgateError("No gateway is running here. Start one with: swarmgate serve")
    link = perform_on(config, "console/link")
    print((config.public_url or url) + link["path"])
    remark(f"It works once, within {link['expires_in'] // 60} minutes.")
