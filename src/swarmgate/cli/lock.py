"""`swarmgate lock`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from swarmgate.cli.app import AsJson, app, config_of
from swarmgate.cli.operations import inspect_gateway, perform
from swarmgate.cli.output import plain, print_json, remark
from swarmgate.errors import SwarmgateError

if TYPE_CHECKING:
    from swarmgate.config.models import Config
    from swarmgate.gateway import Gateway
    from swarmgate.guards.lockfile.admin import Survey
    from swarmgate.guards.lockfile.contracts import ContractChange


@app.command()
def lock(
    context: typer.Context,
    connectors: Annotated[list[str] | None, typer.Argument(help="Only these. [default: all]")] = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and fail on any difference.")] = False,
    fail_on: Annotated[
        Literal["cosmetic", "safe", "risky", "breaking"] | None,
        typer.Option(case_sensitive=False, help="Check, and fail only on a difference of this level or worse."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Record what every connector offers in swarmgate.lock. The gateway then withholds whatever departs from it."""
    from swarmgate.guards.lockfile.contracts import Level
    from swarmgate.guards.lockfile.file import FILE_NAME

    config, check = config_of(context), check or fail_on is not None
    first = not config.path(FILE_NAME).exists()
    if check and first:
        raise SwarmgateError(f"There is no {config.path(FILE_NAME)} to check. To write it: swarmgate lock")
    found, is_served = _survey(config, connectors or [], write=not check)
    failing = [each for each in found.changes if check and each.level.reaches(Level(fail_on or "cosmetic"))]
    failed = bool(failing or found.unreachable)
    if as_json:
        changes = [asdict(each) for each in found.changes]
        print_json({"ok": not failed, "changes": changes, "unreachable": found.unreachable, "warnings": found.warnings})
    else:
        for change in () if first else found.changes:
            print(plain(_explained(change, check)))
        print(_summary(found, FILE_NAME, check, first))
        for warning in found.warnings:
            remark(f"Warning: {warning}")
    for name, reason in found.unreachable.items():
        fate = "Its entry is kept" if name in found.contracts else "It has no entry, and is withheld until it is locked"
        remark(f"Error: {name} {reason}. {'It was not checked' if check else fate}.")
    if is_served and not check:
        behind = {each["connector"] for each in perform(context, "lock/load")["changes"] if each["withheld"]}
        remark("The running gateway now enforces it.")
        for name in sorted(behind):
            remark(f"It still finds drift in {name}. If that is an old version: swarmgate reload --restart {name}")
    if failed:
        raise typer.Exit(1)


def _survey(config: "Config", only: list[str], write: bool) -> tuple["Survey", bool]:
    """Compare the connectors with the lockfile, and write it if asked. Also return whether a gateway is running."""
    from swarmgate.auth.tokens import OPERATOR
    from swarmgate.guards.lockfile.admin import survey
    from swarmgate.guards.lockfile.file import digest, write_lock
    from swarmgate.guards.lockfile.guard import LockfileGuard

    async def look(gateway: "Gateway") -> "Survey":
        found, guard = await survey(gateway, only, will_lock=write), gateway.guards[LockfileGuard]
        if write and gateway.installation.folder:  # A running gateway makes the record itself, as it loads the file.
            await gateway.record("lock.load", OPERATOR, lock=digest(found.contracts), previous=digest(guard.locked))
        if write:
            write_lock(guard.path, found.contracts)
        return found

    return inspect_gateway(config, look)


def _explained(change: "ContractChange", check: bool) -> str:
    subject = change.part if change.part in ("connector", "instructions") else f"{change.part} {change.name}"
    said = f"{change.level:<8}  {change.connector}: {subject}: {change.what}."
    lines = [said.replace("\n", "\\n") + (" Withheld." if check and change.withheld else "")]
    for sign, value in (("-", change.before), ("+", change.after)):
        if value is not None:
            lines.append(f"          {sign} {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(lines)


def _summary(found: "Survey", file: str, check: bool, first: bool) -> str:
    differences = f"{len(found.changes) or 'no'} difference{'' if len(found.changes) == 1 else 's'}"
    if check:
        return f"Found {differences} from {file}." + (" To accept: swarmgate lock" if found.changes else "")
    tools = sum(len(each.tools) for each in found.contracts.values())
    wrote = f"Wrote {file}: {len(found.contracts)} connector(s), {tools} tool(s)"
    return f"{wrote}." if first else f"{wrote}, {differences}."
