"""The files that the console offers for download: calls as CSV, and the audit records."""

import asyncio
import csv
import io
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from itertools import islice

from swarmgate.admin import perform
from swarmgate.admin.context import Admin
from swarmgate.admin.reports.calls import MAX_ARGUMENTS
from swarmgate.audit.export import export
from swarmgate.console.formats import arguments_of, utc
from swarmgate.installation import Installation
from swarmgate.protocol.jsonrpc import Json, encode

_TEXTS = ("chain", "tool", "verb", "token_name", "agent", "outcome", "code", "trace_id")
_CLIENT = ("client_id", "claimed_client")
_ESTIMATES = ("argument_tokens", "result_tokens", "saved_tokens", "cost")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_LINES_PER_PIECE = 500  # An export is streamed in pieces of this many lines.
_CALLS_PER_PIECE = 1000
_AFTER_EVERY_RECORD = 2**62 - 1


def _escape_formula(text: str) -> str:
    """Put an apostrophe before a cell that starts like a formula, so that a spreadsheet does not run it."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n")) else text


def calls_csv(calls: list[Json], with_heading: bool = True) -> str:
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    if with_heading:
        file.write("\ufeff")  # The byte-order mark tells Excel that the file is UTF-8.
        figures = ("latency_ms", "masks", *_ESTIMATES, "count")
        writer.writerow(["record", "time", "connector", *_TEXTS[1:], *figures, "arguments", *_CLIENT])
    for call in calls:
        texts = (_escape_formula(call.get(name) or "") for name in _TEXTS)
        sums = (round(sum(call.get(name, {}).values()), 3) for name in ("latency_ms", "masked"))
        estimates = (call.get("estimate", {}).get(name, 0) for name in _ESTIMATES)
        time, arguments = utc(call["time"], "%Y-%m-%dT%H:%M:%S.%fZ"), _escape_formula(arguments_of(call))
        client = (_escape_formula(call.get(name) or "") for name in _CLIENT)
        writer.writerow([call["id"], time, *texts, *sums, *estimates, call.get("count", 1), arguments, *client])
    return file.getvalue()


async def all_calls_csv(admin: Admin, query: Json) -> AsyncIterator[str]:
    """Return the pieces of a file of every call that matches, whichever page of them the query names.

    The first piece is read at once, so that a bad query is refused before the download begins.
    """

    async def read(query: Json, before: int) -> Json:
        page = {"before": before, "limit": _CALLS_PER_PIECE, "arguments_length": MAX_ARGUMENTS}
        report: Json = await perform(admin, "reports/calls", query | page)
        return report

    async def pieces(report: Json) -> AsyncIterator[str]:
        # The period moves on while a long file is written, so later pieces name the times that it first covered.
        times = {name: report["filter"][name] or report[name] for name in ("since", "until")}
        fixed = query | {name: datetime.fromtimestamp(time, UTC) for name, time in times.items()}
        yield await asyncio.to_thread(calls_csv, report["calls"])
        while report["older"]:
            report = await read(fixed, report["older"])
            yield await asyncio.to_thread(calls_csv, report["calls"], with_heading=False)

    await admin.gateway.indexer.finish()
    return pieces(await read(query, _AFTER_EVERY_RECORD))


def audit_lines(installation: Installation) -> Iterator[bytes]:
    """Yield the audit export in pieces. It blocks on the database, so it must not run on the event loop."""
    with installation.records.transaction(long=True) as connection:
        lines = export(connection, installation.authority, installation.clock.now())
        while piece := b"".join(encode(line) + b"\n" for line in islice(lines, _LINES_PER_PIECE)):
            yield piece
