"""`swarmgate deploy` and `swarmgate bundle`."""

from base64 import b64encode
from pathlib import Path
from typing import Annotated, Any

import typer

from swarmgate.cli.app import AsJson, app, config_of, group
from swarmgate.cli.operations import perform
from swarmgate.cli.output import plain, print_json, print_table, remark, when
from swarmgate.errors import SwarmgateError

commands = group("bundle", "List and restore the deployed versions of a bundle.")

Name = Annotated[str, typer.Argument(help="The connector's name.")]


@app.command()
def deploy(
    context: typer.Context,
    name: Name,
    path: Annotated[Path, typer.Argument(help="An entry point, a folder with an index.ts, or a built bundle.")],
    built: Annotated[bool, typer.Option("--built", help="Take the file unchanged, whatever it holds.")] = False,
    project: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where imports may come from. [default: the nearest with a package.json]"),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Bundle TypeScript or JavaScript, and switch a connector to it while calls run."""
    from swarmgate.sandbox.bundler import build, read_built

    config = config_of(context)
    limit, private = config.limits.bundle_size, (config.file, config.path(config.data_dir))
    try:
        bundle = read_built(path, limit) if built else build(path, limit, project, private)
        deployed = perform(context, "bundles/deploy", name=name, bundle=b64encode(bundle.source).decode())
    except SwarmgateError as error:
        raise SwarmgateError(plain(str(error))) from None  # The message can quote the bundle.
    _report(deployed, as_json)


def _report(served: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(served)
    name, version = served["name"], f"version {served['number']} ({served['hash'][:12]})"
    if not served["changed"]:
        return remark(f"{name} already serves {version}. Nothing changed.")
    remark(f"{name} now serves {version}, with the tools: {', '.join(served['tools']) or 'none'}")
    if not served["in_file"]:
        remark(f"The gateway's configuration does not name {name}, so it has no secrets and the default policy.")
    for warning in served["warnings"]:
        remark(f"Warning: {warning}")
    return None


@commands.command()
def versions(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """List the versions that were deployed to a connector."""
    found = perform(context, "bundles/versions", name=name)
    if as_json:
        return print_json(found)
    return print_table(
        ("version", "hash", "first deployed", "bytes", "tools", "serving"),
        (
            (v["number"], v["hash"][:12], when(v["created"]), v["size"], len(v["tools"]), "yes" if v["serving"] else "")
            for v in found
        ),
        f"Nothing has been deployed to {name}. To deploy: swarmgate deploy {name} PATH",
    )


@commands.command()
def restore(
    context: typer.Context,
    name: Name,
    version: Annotated[str, typer.Argument(help="Its number, or at least six characters of its hash.")],
    as_json: AsJson = False,
) -> None:
    """Switch a connector to a version that was deployed before."""
    _report(perform(context, "bundles/restore", name=name, version=version), as_json)


@commands.command()
def undeploy(context: typer.Context, name: Name) -> None:
    """Go back to the bundle that the configuration names, or end a connector that it does not have."""
    file = perform(context, "bundles/undeploy", name=name)["file"]
    remark(f"{name} now serves {file}." if file else f"{name} is gone. Its versions can still be restored.")
