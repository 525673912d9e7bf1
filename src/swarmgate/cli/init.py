"""`swarmgate init`."""

import os
import re
import shlex
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.app import app
from swarmgate.cli.operations import perform_each, perform_on
from swarmgate.cli.output import plain, remark
from swarmgate.errors import SwarmgateError

if TYPE_CHECKING:
    from swarmgate.onboarding.client_file import ClientServer
    from swarmgate.onboarding.plan import ImportOutcome

_ONLY_A_REFERENCE = re.compile(r"(?i)(?:(?:bearer|basic|token) +)?\$\{[^}]*\}")


@app.command()
def init(
    context: typer.Context,
    sources: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="FILE", help="Read this client's file, and look for no other. Repeatable."),
    ] = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="The address for a new file.")] = "127.0.0.1:8787",
    confine: Annotated[
        bool, typer.Option("--confine", help="Give a sandbox to each server whose needs are known, new or not.")
    ] = False,
    measure: Annotated[
        bool | None,
        typer.Option(help="Start the servers, and say what their tools cost in tokens. A terminal is asked first."),
    ] = None,
) -> None:
    """Add your MCP clients' servers to swarmgate.yaml, and their secrets to the vault. What is there already stays."""
    from swarmgate.cli.check import print_costs
    from swarmgate.cli.connectors import reload_if_running, withhold
    from swarmgate.config.load import config_path, load_config, load_text
    from swarmgate.onboarding import yaml_text
    from swarmgate.onboarding.adoption import Adoption
    from swarmgate.onboarding.files import TextFile
    from swarmgate.onboarding.flow_tags import with_tagged_connectors
    from swarmgate.onboarding.plan import plan
    from swarmgate.onboarding.sandboxes import offer, with_sandboxes

    servers, all_read = _servers(sources)
    file = TextFile.read(config_path(context.obj))
    waiting: list[str] = []
    is_new = not file.text.strip()
    text = yaml_text.first_text(listen) if is_new else file.text
    with file.draft() as draft:
        config = load_text(text, file.path) if is_new else load_config(file.path)
        in_vault = {each["name"] for each in perform_on(config, "secrets/list")}
        adoption = Adoption.load(config)
        servers = adoption.with_replaced(servers, [Path(os.path.abspath(each)) for each in sources or ()])
        outcomes = plan(servers, config, in_vault, adoption.imported())
        added = [each for each in outcomes if each.settings]
        text, about_flow = with_tagged_connectors(text, config, added)
        unconfined = text
        text, about_sandboxes = with_sandboxes(text, file.path) if confine else (text, [])
        written = load_text(text, file.path)
        # The secrets are stored first, so that the file never names one that is missing.
        secrets = [{"name": name, "value": value} for each in added for name, value in each.secrets.items()]
        perform_each(config, "secrets/set", secrets)
        if adoption.note_imports(outcomes, config):
            # The connected clients' rules for the new connectors are not carried over yet.
            waiting = withhold(config, adoption.connections, [each.name for each in added if each.server.file.client])
            adoption.save(config)
        if text != file.text:
            file.replace(draft, text)
    for outcome in outcomes:
        print(plain("\n".join(_lines(outcome, in_vault))))
    for line in about_sandboxes:
        print(plain(line))
    print(plain(f"{'Wrote' if text != file.text else 'No change to'} {file.path}."))
    if added:
        remark(
            "The command lines, URLs and plain settings above can be read in that file. If one holds a secret, "
            "run `swarmgate secret set NAME` and write ${secret:NAME} in its place."
        )
    if about_flow:
        remark(about_flow)
    if not confine and (offered := offer(written)):
        remark(offered)
    if text != unconfined and not is_new:  # A memory server that ran on would add to the graph that was just copied.
        reload_if_running(config)
    elif added and not is_new:
        remark("A gateway that is running takes the new connectors after: swarmgate reload")
    for client in waiting:
        remark(f"{client} gets its new servers, with their rules, after: swarmgate connect {client} --replace")
    if measure is None and added and sys.stdin.isatty() and sys.stdout.isatty():
        measure = typer.confirm("Start the servers now, to see what their tools cost in tokens?", default=True)
    if measure:
        print_costs(load_config(file.path))
    elif added:
        remark("`swarmgate check` says what each server's tools cost in tokens, and where `expose: search` would help.")
    if not all_read or any(each.failed for each in outcomes):
        raise SwarmgateError("Not every server was added. Mend what is named above, and run this again.")
    if added or config.connectors:
        remark("Next: swarmgate check, then swarmgate connect CLIENT")
    else:
        remark(f"Next: add a server under `connectors` in {file.path}, or write one with: swarmgate new NAME")


def _servers(sources: list[Path] | None) -> tuple[list["ClientServer"], bool]:
    """Return the clients' servers, and whether all files were read. A broken file is skipped unless it was named."""
    from swarmgate.onboarding.clients import clients
    from swarmgate.onboarding.setups import servers_in, setup_of

    servers: list[ClientServer] = []
    all_read = True
    for path in dict.fromkeys(sources or ()):
        servers += servers_in(path)
    for client in () if sources else clients():
        setup = setup_of(client)
        servers += setup.servers
        for error in setup.errors:
            remark(f"Skipped {error}")
            all_read = False
    for path in dict.fromkeys(server.file.path for server in servers):
        remark(f"Read {path}")
    if not servers and all_read:
        remark(f"Found no server of {', '.join(each.title for each in clients())}. Name a file with --from FILE.")
    return servers, all_read


def _lines(outcome: "ImportOutcome", in_vault: Collection[str]) -> Iterator[str]:
    from swarmgate.onboarding.entry import needs

    settings = outcome.settings
    if not settings:
        yield f"{outcome.server.title}: skipped: {outcome.skipped}"
        return
    yield f"{outcome.name}: added: " + (
        settings.get("url") or shlex.join([settings["command"], *settings.get("args", ())])
    )
    if projects := settings.get("projects"):
        yield f"  offered only in: {', '.join(projects)}"
    yield from (f"  moved to the vault: {name}" for name in outcome.secrets)
    named = settings.get("env", {}) | settings.get("headers", {})
    if as_written := [name for name, text in named.items() if text and not _ONLY_A_REFERENCE.fullmatch(text)]:
        yield f"  in plain text: {', '.join(as_written)}"
    for name in needs(settings, "secret"):
        if name not in outcome.secrets and name not in in_vault:
            yield f"  needs a secret that the client asked you for; run: swarmgate secret set {name}"
    for name in needs(settings, "env"):
        yield f"  needs the environment variable {name}" + ("" if name in os.environ else ", which is not set here")
    if "oauth" in settings:
        yield f"  needs a login, which is not copied from the client; run: swarmgate login {outcome.name}"
    elif settings.get("url", "").startswith("https:") and not (needs(settings, "secret") or needs(settings, "env")):
        yield f"  if you logged in to it in the client, run: swarmgate login {outcome.name}"
    yield from (f"  {note}" for note in dict.fromkeys(outcome.notes))
