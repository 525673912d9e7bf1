"""`swarmgate connect`."""

import json
import os
import textwrap
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from swarmgate.cli.app import app, config_of
from swarmgate.cli.operations import perform_on
from swarmgate.cli.output import plain, remark

if TYPE_CHECKING:
    from swarmgate.config.models import Config
    from swarmgate.onboarding.client_file import ClientServer
    from swarmgate.onboarding.clients import KnownClient
    from swarmgate.onboarding.connection import Connecting
    from swarmgate.onboarding.edits import Edit

Client = Annotated[
    str, typer.Argument(help="claude-desktop, claude-code, cursor, vscode, codex, gemini-cli or opencode.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change, and make none.")]


@app.command()
def connect(
    context: typer.Context,
    client: Client,
    path: Annotated[
        Path | None, typer.Option("--file", metavar="FILE", help="The file to change. [default: the client's own]")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also remove the client's servers that the gateway now serves.")
    ] = False,
    offers_all: Annotated[
        bool, typer.Option("--all", help="Also offer the connectors that came from other clients.")
    ] = False,
    name: Annotated[str, typer.Option(help="The gateway's name in the client.")] = "swarmgate",
    dry_run: DryRun = False,
) -> None:
    """Point a client at the gateway, with a token and the client's own rules. Shows the change and keeps a backup."""
    from swarmgate.onboarding.adoption import Adoption, Connection
    from swarmgate.onboarding.clients import client_named
    from swarmgate.onboarding.connection import NO_TOKEN_YET, Connecting, writer
    from swarmgate.onboarding.entry import token_of
    from swarmgate.onboarding.last_gateway import remember
    from swarmgate.onboarding.plan import unused

    known, config = client_named(client), config_of(context)
    file = Path(os.path.abspath(path or known.file))
    wanted = Connection(client=known.name, path=file, name=name, offers_all=offers_all)
    plan = Connecting(known, config, Adoption.load(config), wanted, replace, _tool_lister(config))
    secret, rules = token_of(plan.old_entry), plan.token_rules()
    token_id = perform_on(config, "tokens/recognise", secret=secret)["id"] if secret else None
    active = {each["id"]: each for each in perform_on(config, "tokens/list") if each["status"] == "active"}
    if (token := active.get(token_id)) is None:
        plan.set_token(NO_TOKEN_YET)
    changed = plan.changed()  # A file that cannot be edited fails here, before a token is made.
    has_rules = token is not None and all(list(token["scopes"][kind]) == rules[kind] for kind in rules)
    confirms = token is not None and token["scopes"].get("confirms")
    if has_rules and confirms and not changed:
        print(plain(f"{known.title} is connected already. No change to {file}."))
    else:
        _show(plan, {} if has_rules else rules)
        if token is not None and not confirms:
            print(plain(f"+ The token {token['name']} may confirm calls at the client."))
    if not dry_run:
        with writer(changed) as write:
            for each in changed:
                # A project's folder may be shared or committed, so it gets no copy of its credentials.
                if each.path.exists() and (each is plan.gateway.file or each in plan.setup.user_files()):
                    print(plain(f"Kept a backup: {each.content.back_up()}"))
            if token is None:
                free = unused(known.name, {each["name"] for each in active.values()})
                token = perform_on(config, "tokens/create", name=free, confirms=True, **rules)
                print(f"Made the token {token['name']}.")
                plan.set_token(token["secret"])
            elif not (has_rules and confirms):
                perform_on(config, "tokens/rules", name=token["id"], confirms=True, **rules)
            plan.record(token["id"])
            for each in changed:
                write(each, each.text)
        remember(config.file)
        if changed or not has_rules:
            print(f"Connected. Restart {known.title} to use the gateway. To undo: swarmgate disconnect {known.name}")
    _advise(plan, replace)


def _tool_lister(config: "Config") -> Callable[[str], list[str] | None]:
    @cache
    def listing() -> Any:
        remark("Starting the connectors, to name their tools in the client's rules.")
        return perform_on(config, "tools/list")

    def tools_of(connector: str) -> list[str] | None:
        if connector not in config.connectors:
            return []
        if connector in listing()["unavailable"]:
            return None
        names = (tool["name"] for tool in listing()["tools"] if tool["connector"] == connector)
        return [name.removeprefix(f"{connector}__") for name in names]

    return tools_of


def show_edits(edits: Iterable["Edit"], undone: bool = False) -> None:
    """Print edits under their files. A server's entry is left out, since it may hold credentials."""
    by_file: dict[Path, list[str]] = {}
    for edit in edits:
        sign = "-" if (edit.kind == "remove") != undone else "+"
        value = "" if edit.kind == "remove" else f": {json.dumps(edit.value, ensure_ascii=False)}"
        by_file.setdefault(edit.path, []).append(f"{sign} {'.'.join(edit.place)}{value}")
    for path, lines in by_file.items():
        print(plain("\n".join([str(path), *lines])))


def _show(plan: "Connecting", rules: dict[str, list[str]]) -> None:
    from swarmgate.onboarding.connection import NO_TOKEN_YET

    file, entry = plan.gateway.file, plan.entry
    if entry != plan.old_entry:
        shown = entry | {key: dict.fromkeys(entry[key], NO_TOKEN_YET) for key in entry.keys() & {"env", "environment"}}
        print(plain(str(file.path)))
        print(plain(textwrap.indent(file.show(plan.gateway.place, shown).rstrip(), "+ ", lambda line: True)))
    before, now = plan.earlier.edits if plan.earlier else [], plan.connection.edits
    show_edits(each for each in _not_among(before, now) if each.place[:2] != plan.gateway.place)
    show_edits(_not_among(now, before), undone=True)
    for kind, globs in rules.items():
        if globs:
            print(plain(f"The token's {kind} rules: {', '.join(globs)}"))


def _not_among(others: list["Edit"], edits: list["Edit"]) -> list["Edit"]:
    def written(edit: "Edit") -> str:
        return json.dumps(dict(edit), sort_keys=True, default=str)

    known = set(map(written, others))
    return [each for each in edits if written(each) not in known]


def _warn(client: "KnownClient", servers: list["ClientServer"], advice: str) -> None:
    if servers:
        names = ", ".join(server.title for server in servers)
        remark(f"Warning: {client.title} still reaches these directly, unmasked and unrecorded: {names}. {advice}")


def _advise(plan: "Connecting", replace: bool) -> None:
    from swarmgate.onboarding.entry import variables_needed

    client, file = plan.client, plan.gateway.file
    for move in plan.held:
        for obstacle in dict.fromkeys(move.obstacles):
            remark(f"{move.server.title}: left alone: {obstacle}")
    _warn(client, [move.server for move in plan.held], "Their connectors are kept from it, for the reasons above.")
    removing = f"They are not in {file.path}." if replace else "To remove them, add --replace."
    _warn(client, plan.still_direct, f"The gateway serves them too. {removing}")
    _warn(client, plan.unserved, "No connector is the same as they are. To add one, run: swarmgate init")
    if withheld := ", ".join(plan.withheld()):
        remark(f"{client.title} does not use these servers, so it is not offered them: {withheld}. --all offers them.")
    for note in dict.fromkeys(plan.setup.notes):
        remark(note)
    if file.project:
        remark(f"{file.path} holds a token. Keep it and its backups out of version control.")
    for path in dict.fromkeys(each.path for each in plan.connection.edits if each.kind == "remove"):
        if path != file.path and plan.files[path].project:
            remark(f"Servers were taken out of {path}. If others share that file, do not commit the change.")
    if names := ", ".join(variables_needed(plan.config)):
        where = "Run" if client.environment == "none" else f"Start {client.title} with them set, or run"
        remark(f"The gateway needs these variables: {names}. {where} `swarmgate serve` where they are set.")
