"""`swarmgate secret`."""

import sys

import typer

from swarmgate.cli.app import AsJson, group
from swarmgate.cli.operations import perform
from swarmgate.cli.output import print_json, print_table, remark, when
from swarmgate.errors import SwarmgateError

commands = group("secret", "Keep the credentials that ${secret:NAME} stands for.")


@commands.command("set")
def set_(context: typer.Context, name: str) -> None:
    """Store a secret. It is typed at a prompt or read from standard input, to stay out of the shell's history."""
    if sys.stdin.isatty():
        value = typer.prompt(f"Value of {name}", hide_input=True, err=True)
    else:
        try:
            value = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
            if "\0" in value:  # UTF-16 without its mark is also valid UTF-8, with a zero after each letter.
                raise UnicodeError
        except UnicodeError:
            raise SwarmgateError("A secret must be UTF-8 text.") from None
    stored = perform(context, "secrets/set", name=name, value=value)
    users = stored["used_by"]
    remark(f"Stored {name}. " + (f"Used by: {', '.join(users)}." if users else f"Use it as ${{secret:{name}}}."))
    if stored["weak"]:
        remark(
            "This secret is weak: it is a common word or a well-known default. It is hidden only where it stands "
            "as a credential, and in the errors and logs of the connectors that use it. An agent that sends it "
            "is not halted."
        )


@commands.command("list")
def list_(context: typer.Context, as_json: AsJson = False) -> None:
    """List the secrets' names. Values are never shown."""
    secrets = perform(context, "secrets/list")
    if as_json:
        return print_json(secrets)
    rows = ((each["name"], when(each["updated"]), ", ".join(each["used_by"])) for each in secrets)
    return print_table(("name", "updated", "used by"), rows, "The vault is empty.")


@commands.command()
def delete(context: typer.Context, name: str) -> None:
    """Remove a secret."""
    users = perform(context, "secrets/delete", name=name)["used_by"]
    remark(f"Deleted {name}." + (f" These need it: {', '.join(users)}." if users else ""))


@commands.command()
def rotate(context: typer.Context) -> None:
    """Encrypt the vault under a new key, and destroy the old one. The secrets and the master key stay as they are."""
    remark(f"Encrypted {perform(context, 'secrets/rotate')['secrets']} secret(s) under a new key.")
