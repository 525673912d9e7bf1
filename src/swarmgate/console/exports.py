"""What the console offers as a file."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

from swarmgate.audit.export import export
from swarmgate.audit.signing import Authority
from swarmgate.console.formats import utc
from swarmgate.installation import Installation
from swarmgate.protocol.jsonrpc import Json, encode

_TEXTS = ("chain", "tool", "verb", "token_name", "agent", "outcome", "code", "trace_id")
_ESTIMATES = ("argument_tokens", "result_tokens", "saved_tokens", "cost")
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_LINES = 500  # in one piece of an export


def _as_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA) or text.startswith(("\t", "\r", "\n")) else text


def calls_csv(calls: list[Json]) -> str:
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["record", "time", "connector", *_TEXTS[1:], "latency_ms", "masks", *_ESTIMATES])
    for call in calls:
        texts = (_as_text(call.get(name) or "") for name in _TEXTS)
        sums = (round(sum(call.get(name, {}).values()), 3) for name in ("latency_ms", "masked"))
        estimates = (call.get("estimate", {}).get(name, 0) for name in _ESTIMATES)
        writer.writerow([call["id"], utc(call["time"], "%Y-%m-%dT%H:%M:%S.%fZ"), *texts, *sums, *estimates])
    return "\ufeff" + file.getvalue()  # by which Excel knows that it is UTF-8


def audit_lines(installation: Installation) -> Iterator[bytes]:
    """Blocks."""
    with installation.records.transaction(long=True) as connection:
        lines = export(connection, Authority(installation.master.derive("audit")), installation.clock.now())
        while piece := b"".join(encode(line) + b"\n" for line in islice(lines, _LINES)):
            yield piece
