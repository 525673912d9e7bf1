"""`swarmgate add` and `swarmgate remove`."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from swarmgate.cli.app import app, config_file, config_of
from swarmgate.cli.operations import perform_on
from swarmgate.cli.output import plain, remark
from swarmgate.cli.reload import print_changes
from swarmgate.errors import SwarmgateError
from swarmgate.storage.folder import owner_of

if TYPE_CHECKING:
    from swarmgate.config.models import Config
    from swarmgate.onboarding.adoption import Connection

Name = Annotated[str, typer.Argument(metavar="NAME", help="The connector's name.")]


@app.command()
def add(
    context: typer.Context,
    name: Name,
    words: Annotated[list[str], typer.Argument(metavar="URL | -- COMMAND...", help="Where the server is.")],
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE", help="A command's variable. Repeatable.")
    ] = None,
    headers: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="A URL's header. Repeatable.")
    ] = None,
    cwd: Annotated[str, typer.Option(metavar="FOLDER", help="Where the command starts.")] = "",
    confine: Annotated[bool, typer.Option("--confine", help="Give it a sandbox, if its needs are known.")] = False,
) -> None:
    """Add an MCP server to swarmgate.yaml, with its credentials in the vault, and reload the running gateway."""
    from swarmgate.config.load import load_text
    from swarmgate.onboarding import yaml_text
    from swarmgate.onboarding.adding import addition, settings_of
    from swarmgate.onboarding.entry import needs
    from swarmgate.onboarding.files import TextFile
    from swarmgate.onboarding.flow_tags import with_tagged_connectors
    from swarmgate.onboarding.running import stand_in
    from swarmgate.onboarding.sandboxes import with_sandboxes

    file = TextFile.read(config_file(context))
    is_new = not file.text.strip()
    if is_new and stand_in(file.path, or_unnoted=True):  # Reloading a new file would end all its other connectors.
        raise SwarmgateError(f"{file.path} is empty or gone, and its gateway still runs. Put the file back first.")
    text = yaml_text.first_text("127.0.0.1:8787") if is_new else file.text
    with file.draft() as draft:
        config = load_text(text, file.path) if is_new else config_of(context)
        if name in config.connectors:
            raise SwarmgateError(f"{file.path} has a connector named {name}. To replace it: swarmgate remove {name}")
        settings = settings_of(words, env or (), headers or (), cwd, config.file.parent)
        in_vault = {each["name"] for each in perform_on(config, "secrets/list")}
        added = addition(name, settings, in_vault)
        text, about_flow = with_tagged_connectors(text, config, [added])
        load_text(text, file.path)
        if confine and "url" in settings:
            raise SwarmgateError("--confine is for a command. A server at a URL does not run here.")
        text, about_sandbox = with_sandboxes(text, file.path, [name]) if confine else (text, [])
        _free_name(config, name)  # A connector of this name may have been deleted by hand.
        for secret, value in added.secrets.items():  # The file must never name a secret that is missing.
            perform_on(config, "secrets/set", name=secret, value=value)
        file.replace(draft, text)
    settings = added.settings
    where = settings.get("url") or shlex.join([settings["command"], *settings.get("args", ())])
    lines = [f"Added {name} to {file.path}: {where}", *(f"moved to the vault: {each}" for each in added.secrets)]
    named = settings.get("env", {}) | settings.get("headers", {})
    if as_written := [each for each, value in named.items() if "${" not in value]:
        lines.append(f"in plain text: {', '.join(as_written)}")
    missing = (each for each in needs(settings, "secret") if each not in in_vault and each not in added.secrets)
    lines += (f"needs a secret; run: swarmgate secret set {each}" for each in missing)
    lines += filter(None, [settings.get("cwd") and f"starts in: {settings['cwd']}", added.comment, *added.notes])
    print(plain("\n".join(["\n  ".join(lines), *about_sandbox])))
    if about_flow:
        remark(about_flow)
    reload_if_running(config)


@app.command()
def remove(context: typer.Context, name: Name) -> None:
    """Remove a connector from swarmgate.yaml, and reload the running gateway. Its secrets stay in the vault."""
    from swarmgate.config.connectors import OUTBOUND
    from swarmgate.config.load import load_text
    from swarmgate.onboarding import yaml_text
    from swarmgate.onboarding.entry import needs
    from swarmgate.onboarding.files import TextFile
    from swarmgate.onboarding.flow_tags import without_idle_flow
    from swarmgate.operations import no_connector

    file, config = TextFile.read(config_file(context)), config_of(context)
    if name not in config.connectors:
        raise no_connector(name, config.connectors)
    with file.draft() as draft:
        text = yaml_text.without_connector(file.text, name)
        remaining = load_text(text, file.path)
        text = without_idle_flow(text, config, remaining)
        file.replace(draft, text)
    print(plain(f"Removed {name} from {file.path}."))
    for secret in needs(config.connectors[name].model_dump(include=set(OUTBOUND)), "secret"):
        if f"${{secret:{secret}}}" not in text:
            remark(f"Nothing uses the secret {secret} now. To delete it: swarmgate secret delete {secret}")
    reload_if_running(config)
    _free_name(remaining, name)


def _free_name(config: "Config", name: str) -> None:
    """Keep what the clients allowed a removed connector from covering the next one of its name."""
    from swarmgate.onboarding.adoption import forget_removed

    connections = [each for each in forget_removed(config).connections if each.may_have_rules_for(name)]
    for client in withhold(config, connections, [name]):
        remark(f"{client} had rules for {name}, so it gets a new {name} only after: swarmgate connect {client}")


def withhold(config: "Config", connections: list["Connection"], names: list[str]) -> list[str]:
    """Deny connectors to connected clients until they are connected again. Return those clients."""
    if not names or not connections:
        return []
    active = {each["id"]: each["scopes"] for each in perform_on(config, "tokens/list") if each["status"] == "active"}
    connections = [each for each in connections if each.token in active]
    for each in connections:
        scopes = active[each.token]
        deny = sorted({*scopes["deny"], *(f"{name}__*" for name in names)})
        perform_on(config, "tokens/rules", name=each.token, deny=deny, ask=scopes["ask"])
    return sorted({each.client for each in connections})


def reload_if_running(config: "Config") -> None:
    if (owner := owner_of(config.path(config.data_dir))) and owner.url:
        print_changes(perform_on(config, "config/reload"))
