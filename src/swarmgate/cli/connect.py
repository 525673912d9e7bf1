"""`swarmgate connect`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.app import app, config_of
from swarmgate.cli.operations import perform_on
from swarmgate.cli.output import plain, remark
from swarmgate.errors import SwarmgateError

if TYPE_CHECKING:
    from swarmgate.config.models import Config
    from swarmgate.onboarding.client_file import ClientFile, ClientServer
    from swarmgate.onboarding.clients import KnownClient
    from swarmgate.protocol.jsonrpc import Json

_UNSHOWN = "(hidden)"


@app.command()
def connect(
    context: typer.Context,
    client: Annotated[str, typer.Argument(help="claude-desktop, claude-code, cursor, vscode or codex.")],
    path: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="The file to change. [default: the client's own]")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also remove the file's servers that the gateway now serves.")
    ] = False,
    name: Annotated[str, typer.Option(help="The gateway's name in the client.")] = "swarmgate",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the change, and make none.")] = False,
) -> None:
    """Make a token for a client, and point the client at the gateway. Shows the change and keeps a backup."""
    from swarmgate.onboarding.client_file import ClientFile
    from swarmgate.onboarding.clients import client_named
    from swarmgate.onboarding.entry import TOKEN_VARIABLE, entry_for, is_gateway
    from swarmgate.onboarding.plan import is_served

    known, config = client_named(client), config_of(context)
    file, place = ClientFile(path or known.file), (known.section, name)
    old = _old_entry(file, place, config)
    direct = [server for server in file.servers() if not server.disabled and not is_gateway(server)]
    served = [server for server in direct if is_served(server, config)]
    removed = [server.place for server in served] if replace else []
    token = str(old.get("env", {}).get(TOKEN_VARIABLE, ""))
    works = bool(token) and perform_on(config, "tokens/recognise", secret=token)["active"]
    entry = entry_for(known, config, token if works else _UNSHOWN, old)
    # A file that cannot be edited fails here, before a token is made.
    if file.edited(place, entry, removed) == file.content.text:
        print(plain(f"{known.title} is connected already. No change to {file.path}."))
    else:
        print(plain(str(file.path)))
        if entry != old:
            shown = entry | {"env": dict.fromkeys(entry["env"], _UNSHOWN)}
            print(plain(textwrap.indent(file.show(place, shown).rstrip(), "+ ", lambda line: True)))
        for each in removed:
            print(plain(f"- {'.'.join(each)}"))
        if dry_run:
            return
        with file.content.draft() as draft:
            if file.path.exists():
                print(plain(f"Kept a backup: {file.content.back_up()}"))
            entry = entry if works else entry_for(known, config, _new_token(config, known), old)
            file.content.replace(draft, file.edited(place, entry, removed))
        print(f"Connected. Restart {known.title} to use the gateway.")
    _warn(known, [] if replace else served, "The gateway serves them too. To remove them, add --replace.")
    others = [server for server in direct if server not in served]
    _warn(known, others, "No connector is the same as they are. To add one, run: swarmgate init")
    _advise(known, file, config)


def _warn(client: "KnownClient", servers: list["ClientServer"], advice: str) -> None:
    if servers:
        names = ", ".join(server.name for server in servers)
        remark(f"Warning: {client.title} still reaches these directly, unmasked and unrecorded: {names}. {advice}")


def _old_entry(file: "ClientFile", place: tuple[str, str], config: "Config") -> "Json":
    from swarmgate.onboarding.entry import configuration_of

    old: Json = file.section(place[0]).get(place[1], {})
    other = configuration_of(old)
    if old and (other is None or (other.exists() and not other.samefile(config.file))):
        raise SwarmgateError(
            f"{file.path} has a server named {place[1]} that leads {f'to {other}' if other else 'elsewhere'}. "
            "Remove it, or give this one another name with --name."
        )
    return old


def _new_token(config: "Config", client: "KnownClient") -> str:
    from swarmgate.onboarding.plan import unused

    taken = {token["name"] for token in perform_on(config, "tokens/list") if token["status"] == "active"}
    token = perform_on(config, "tokens/create", name=unused(client.name, taken))
    print(f"Made the token {token['name']}.")
    return str(token["secret"])


def _advise(client: "KnownClient", file: "ClientFile", config: "Config") -> None:
    from swarmgate.onboarding.entry import variables_needed

    if file.project:
        remark(f"{file.path} holds a token. Keep it and its backups out of version control.")
    elif client.project_file and Path(client.project_file).is_file():
        remark(f"The servers in {client.project_file} stay. To change that file, add --file {client.project_file}.")
    if names := ", ".join(variables_needed(config)):
        where = f"Start {client.title} with them set, or run" if client.passes_environment else "Run"
        remark(f"The gateway needs these variables: {names}. {where} `swarmgate serve` where they are set.")
