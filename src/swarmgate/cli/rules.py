"""`swarmgate rules`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from swarmgate.cli.app import AsJson, group
from swarmgate.cli.operations import perform
from swarmgate.cli.output import plain, print_json, print_table, remark, when
from swarmgate.cli.tools import Arguments, parse_arguments
from swarmgate.errors import SwarmgateError

commands = group("rules", "Try rules before they go live.")
_FILE = "A file with `rules:`. [default: the rules in force]"


def _rules_in(file: Path | None) -> list[dict[str, Any]] | None:
    from swarmgate.config.rules_file import load_rules

    return None if file is None else [rule.model_dump(mode="json") for rule in load_rules(file)]


@commands.command()
def test(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help=_FILE)] = None,
    since: Annotated[str, typer.Option(metavar="AGE", help="How far back to go, such as 12h or 30d.")] = "7d",
    as_json: AsJson = False,
) -> None:
    """Replay the recorded calls, and say what each rule would have done. Nothing is sent."""
    from swarmgate.config.units import parse_duration

    try:
        seconds = parse_duration(since)
    except ValueError as error:
        raise SwarmgateError(f"--since {error}.") from None
    found = perform(context, "rules/test", rules=_rules_in(file), seconds=seconds)
    if as_json:
        print_json(found)
        return
    keys = ("name", "then", "calls", "matches", "unevaluated", "unjudged")
    rows = ([rule[key] for key in keys] for rule in found["rules"])
    print_table(
        ("rule", "then", "calls", "matches", "of them not evaluated", "cannot judge"), rows, "There is no rule."
    )
    for rule in (each for each in found["rules"] if each["examples"]):
        print(plain(f"\nThe latest matches of {rule['name']}:"))
        for each in rule["examples"]:
            call = f"{when(each['time'])}  {each['token_name']}  {each['tool']} {each['arguments'] or '(not stored)'}"
            print(plain(f"  {call}" + (f"  (not evaluated: {each['error']})" if each["error"] else "")))
    verdicts = found["verdicts"]
    print(
        f"\nCalls since {when(found['since'])}: {found['calls']:,}. The rules would deny {verdicts['deny']:,}, "
        f"hold {verdicts['approve'] + verdicts['confirm']:,} and only log {verdicts['log']:,}."
    )
    if any(rule["unjudged"] for rule in found["rules"]):
        remark("A rule cannot judge a call if what it reads was masked or not stored. Use `rules try` for those.")


@commands.command("try")
def try_(
    context: typer.Context,
    tool: str,
    arguments: Arguments = "{}",
    file: Annotated[Path | None, typer.Option("--rules", metavar="FILE", help=_FILE)] = None,
    token: Annotated[str | None, typer.Option(metavar="NAME", help="The caller that the rules see.")] = None,
    agent: Annotated[str, typer.Option(metavar="LABEL", help="The caller's label.")] = "",
    as_json: AsJson = False,
) -> None:
    """Show each rule's verdict on one call. Nothing is sent."""
    parsed = parse_arguments(arguments)
    found = perform(context, "rules/try", name=tool, arguments=parsed, rules=_rules_in(file), token=token, agent=agent)
    if as_json:
        print_json(found)
        return
    rows = ((rule["name"], rule["then"], _verdict(rule)) for rule in found["rules"])
    print_table(("rule", "then", "on this call"), rows, "There is no rule.")
    print(f"Verdict: {found['verdict']}")
    for rule in found["rules"]:
        for warning in rule["warnings"]:
            remark(f"Warning: {rule['name']}: {warning}")


def _verdict(rule: dict[str, Any]) -> str:
    if rule["error"]:
        return f"matches, as it cannot be evaluated: {rule['error']}"
    return "matches" if rule["matches"] else "does not match" if rule["applies"] else "is for other tools"
