"""`swarmgate audit list`."""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import typer

from swarmgate.cli.app import AsJson
from swarmgate.cli.audit.group import Connector, commands, snapshot
from swarmgate.cli.output import print_table, remark, when
from swarmgate.errors import SwarmgateError

_PAGE = 500  # rows to a table, which is laid out in memory
_COLUMNS = ("time", "chain", "seq", "event", "token", "about", "outcome", "arguments")


@commands.command("list")
def list_(
    context: typer.Context,
    connector: Connector = None,
    token: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this token did, by name or id.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool, as agents see it listed.")] = None,
    event: Annotated[str | None, typer.Option(metavar="NAME", help="Only this event, such as call or intent.")] = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="NAME", help="ok, policy, agent, upstream or gateway; or a refusal's code.")
    ] = None,
    trace: Annotated[str | None, typer.Option(metavar="ID", help="Only this trace id.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, max=sys.maxsize, help="How many; 0 is all.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List records, newest first. This does not check them: `verify` does."""
    from swarmgate.audit.listing import Filter, newest_first
    from swarmgate.auth.tokens import ANONYMOUS, OPERATOR

    fields = {"tool": tool, "event": event, "trace_id": trace and trace.lower(), **_outcome_field(outcome)}
    wanted = Filter(connector, token, {name: value for name, value in fields.items() if value is not None})
    with snapshot(context) as connection:
        found = newest_first(connection, wanted, {each.id: each.name for each in (ANONYMOUS, OPERATOR)})
        (_print_array if as_json else _print_tables)(islice(found, limit or None))
        if not as_json and next(found, None):
            remark("There are older records. To see them all: --limit 0")


def _outcome_field(given: str | None) -> dict[str, str]:
    from swarmgate.protocol.refusal import Code, Outcome

    if given is None:
        return {}
    if given.lower() in list(Outcome):
        return {"outcome": given.lower()}
    if given.upper() in list(Code):
        return {"code": given.upper()}
    raise SwarmgateError(f"--outcome takes {', '.join(Outcome)}, or a refusal's code such as {Code.BUDGET_EXCEEDED}.")


def _print_array(records: Iterator[dict[str, Any]]) -> None:
    before = "["
    for record in records:
        print(before, json.dumps(record), sep="\n", end="")
        before = ","
    print("[]" if before == "[" else "\n]")


def _print_tables(records: Iterator[dict[str, Any]]) -> None:
    rows = map(_row, records)
    print_table(_COLUMNS, islice(rows, _PAGE), "No record matches.")
    while page := list(islice(rows, _PAGE)):
        print_table(_COLUMNS, page, "")


def _row(record: dict[str, Any]) -> tuple[object, ...]:
    get = record.get
    arguments = json.dumps(record["arguments"], ensure_ascii=False) if "arguments" in record else ""
    about = get("tool") or get("subject_name") or get("subject") or get("account") or get("cause") or ""
    return (
        *(
            when(get("occurred") or get("time")),
            get("chain"),
            get("seq"),
            get("event"),
            get("token_name") or get("token"),
        ),
        " ".join(str(about).split()),  # an agent chose it, and a line break would pass for another record
        " ".join(filter(None, (get("outcome"), get("code")))),
        arguments if len(arguments) <= 60 else f"{arguments[:57]}...",
    )
