"""`swarmgate tools`, `call` and `budget`."""

import json
import sys
from typing import Annotated, Any

import typer

from swarmgate.cli.app import AsJson, app, group
from swarmgate.cli.operations import perform
from swarmgate.cli.output import plain, print_json, print_table, remark
from swarmgate.errors import SwarmgateError

budget = group("budget", "Lift a budget's block.")

Arguments = Annotated[str, typer.Argument(help="A JSON object, or - to read one from standard input.")]


def parse_arguments(arguments: str) -> Any:
    try:
        return json.loads(sys.stdin.buffer.read() if arguments == "-" else arguments)
    except (ValueError, RecursionError) as error:
        raise SwarmgateError(
            f"""The arguments must be a JSON object, such as '{{"path": "a.txt"}}': {error}"""
        ) from None


@app.command()
def tools(
    context: typer.Context,
    token: Annotated[str | None, typer.Option(metavar="NAME", help="Show only what this token may use.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the tools as agents see them."""
    found = perform(context, "tools/list", token=token)
    for connector, reason in found["unavailable"].items():
        remark(f"The connector {connector} is left out: it {reason}.")
    if as_json:
        return print_json(found["tools"])
    rows = (
        (tool["name"], tool["verb"], str(tool.get("description") or "").strip().partition("\n")[0][:100])
        for tool in found["tools"]
    )
    return print_table(("tool", "verb", "description"), rows, "There are no tools.")


@app.command()
def call(
    context: typer.Context,
    tool: str,
    arguments: Arguments = "{}",
    as_json: AsJson = False,
) -> None:
    """Call a tool through the whole pipeline: checked, budgeted, masked and recorded."""
    result = perform(context, "tools/call", name=tool, arguments=parse_arguments(arguments))
    if as_json:
        print_json(result)
    else:
        for text in _texts(result):
            print(plain(text) if sys.stdout.isatty() else text)
    if result.get("isError"):
        raise typer.Exit(1)


def _texts(result: dict[str, Any]) -> list[str]:
    blocks = result.get("content")
    if not blocks or not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        return [json.dumps(result.get("structuredContent", blocks), ensure_ascii=False)]
    return [str(block.get("text", f"({block.get('type')}; see it with --json)")) for block in blocks]


@budget.command()
def reset(
    context: typer.Context,
    connector: Annotated[str | None, typer.Option(metavar="NAME", help="Only this connector's budget.")] = None,
    token: Annotated[str | None, typer.Option(metavar="NAME", help="Only this token's budget.")] = None,
) -> None:
    """Close open breakers and empty their windows. Without an option, all of them."""
    reopened = perform(context, "budgets/reset", connector=connector, token=token)["reopened"]
    remark(f"Calls are allowed again for: {', '.join(reopened)}." if reopened else "No breaker was open.")
