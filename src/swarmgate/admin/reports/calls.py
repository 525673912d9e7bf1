"""Reports the calls that match a filter, and the trace of one call."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from swarmgate.admin.context import Admin
from swarmgate.admin.reports.reading import read_report
from swarmgate.errors import SwarmgateError
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reports.calls import CallFilter, add_arguments, call_at, following, matching
from swarmgate.reports.periods import PERIODS, Period, period_reaching
from swarmgate.reports.rollups import Rollups
from swarmgate.reports.traces import nest_in_scripts, related, script_of, winners, with_bodies

MAX_CALLS = 5000
MAX_ARGUMENTS = 16_000  # However they are encoded, this many characters fit in a spreadsheet's cell.
_MAX_CHOICES = 500
_LAST_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
WholeNumber = Annotated[int, Field(ge=0, lt=2**62)]


def _without_nul(text: str) -> str:
    if "\0" in text:  # PostgreSQL cannot be asked for one.
        raise ValueError("cannot hold a NUL character")
    return text


Name = Annotated[str, Field(max_length=1000), AfterValidator(_without_nul)]


@operation("reports/calls", role="viewer")
async def calls(
    admin: Admin,
    period: Period = "1h",
    connector: Name | None = None,
    tool: Name | None = None,
    token: Name | None = None,
    agent: Name | None = None,
    client_id: Name | None = None,
    claimed_client: Name | None = None,
    outcome: Name | None = None,
    code: Name | None = None,
    masked: Name | None = None,
    sized: bool = False,
    min_ms: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None,
    search: Name = "",
    since: datetime | None = None,
    until: datetime | None = None,
    start: WholeNumber | None = None,
    around: WholeNumber | None = None,
    before: WholeNumber | None = None,
    limit: Annotated[int, Field(ge=1, le=MAX_CALLS)] = 50,
    arguments_length: Annotated[int, Field(ge=0, le=MAX_ARGUMENTS)] = 300,
) -> Json:
    """The records of matching calls, newest first, each with the first `arguments_length` characters of its masked
    arguments. `token` is a name or an id. `outcome` and `code` take several, joined by commas. `masked` is a kind or
    `any`. `search` is a text in the stored arguments. `since` and `until` replace the period: each is an ISO 8601
    time, in UTC unless it has a zone, or seconds since the epoch. `start` names one step of the period. `around` is a
    call's `id`, and lists what its agent did before and after it. For the next page, pass `older` as `before`.
    `client_id` is the OAuth client in the caller's JWT, and `claimed_client` the name an MCP client gave itself."""
    names, first, last = admin.token_names(), _seconds(since), _seconds(until)
    if first is not None and last is not None and first >= last:
        raise SwarmgateError("The time range is empty: `since` must be earlier than `until`.")
    if since or until or around is not None:
        period = period_reaching(first or 0, admin.gateway.clock.now())
    elif start is not None:
        first, last = min(start, _LAST_TIME), min(start + PERIODS[period][0], _LAST_TIME)
    exact = {"connector": connector, "tool": tool, "agent": agent}
    several = {"outcome": outcome and outcome.lower(), "code": code and code.upper()}
    allowed = {name: [value] for name, value in exact.items() if value is not None}
    allowed |= {name: [each.strip() for each in text.split(",")] for name, text in several.items() if text is not None}
    if token is not None:  # Several tokens can match, since a revoked token's name can be used again.
        allowed["token"] = [token, *(id for id, name in names.items() if name == token)]
    client = {"client_id": client_id, "claimed_client": claimed_client}
    fields = {name: value for name, value in client.items() if value}
    given = CallFilter(allowed, masked, sized, min_ms, search.strip(), first, last, fields)

    def query(rollups: Rollups) -> Json:
        wanted, end, newer, caller = given, before, None, {"token": token, "agent": agent}
        if around is not None:
            center = call_at(rollups.connection, around)
            caller = {name: center.get(name, "") for name in caller}
            wanted = replace(given, allowed=allowed | {name: [center.get(name, "")] for name in caller})
            # A fifth of the page comes after the call, which keeps the call itself on the first screen.
            if before is None and len(later := following(rollups, wanted, limit // 5 + 1, around)) > limit // 5:
                end = newer = later[-1]
        found = matching(rollups, wanted, limit + 1, end)
        page, older = found[:limit], found[limit - 1]["id"] if len(found) > limit else None
        add_arguments(rollups.connection, page, arguments_length)
        return {"calls": page, "older": older, "newer": newer, "filter": caller | {"since": first, "until": last}}

    choices = {"tools": admin.gateway.catalogue.entries.tools, "tokens": set(names.values())}
    report = await read_report(admin, period, query)
    return report | {"choices": {kind: sorted(each)[:_MAX_CHOICES] for kind, each in choices.items()}}


def _seconds(time: datetime | None) -> float | None:
    return None if time is None else min(max(time.replace(tzinfo=time.tzinfo or UTC).timestamp(), 0), _LAST_TIME)


@operation("reports/trace", role="viewer")
async def trace(admin: Admin, id: WholeNumber, period: Period = "1h") -> Json:
    """A call by its record's `id`, the calls and events that share its trace or its handoffs, and for a stale write
    the writes that won. `script` has the masked code of the script that the call ran or was made by. The answer's
    `period` is the given one, or a longer one if only that holds the call."""

    def query(rollups: Rollups) -> Json:
        call = with_bodies(rollups.connection, id)
        spans, cut = related(rollups.connection, call)
        for each in spans:  # A record's time is the time at which its call ended.
            each["duration_ms"] = sum(each.get("latency_ms", {}).values())
            each["start"] = each["time"] - each["duration_ms"] / 1000
        spans.sort(key=lambda each: each["start"])
        # A record that waited for the disk makes its call seem to start late, even after an event that it caused.
        trace_starts = {each.get("trace_id"): each["start"] for each in reversed(spans)}
        for each in spans:
            if "latency_ms" in each:
                each["start"] = trace_starts.pop(each.get("trace_id"), each["start"])
        spans.sort(key=lambda each: (each["start"], "latency_ms" not in each))
        return {
            "call": call,
            "spans": nest_in_scripts(spans),
            "cut": cut,
            "winners": winners(rollups.connection, call),
            "script": script_of(rollups.connection, call),
        }

    report = await read_report(admin, "30d", query)
    return report | {"period": period_reaching(report["call"]["time"], report["now"], period)}
