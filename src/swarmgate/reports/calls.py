"""Finds the records behind a figure, and the records that share a call's trace.

The index says which records they are, and the details are then read from the records themselves.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, select

from swarmgate.audit.entry import CALL
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reports.digest import SHELF
from swarmgate.reports.rollups import Rollups
from swarmgate.storage.records.tables import audit_bodies, audit_records, report_index

_c, _record = report_index.c, audit_records.c
_FACETS = {"tool": {"connector", "tool", "outcome", "code"}, "agent": {"token", "agent", "outcome", "code"}}
MAX_SPANS = 200
_TRACE_SHELVES = 250  # A trace is searched this many shelves to either side, which is two million records.


@dataclass(frozen=True)
class CallFilter:
    """The conditions that a call must meet to be listed."""

    allowed: dict[str, list[str]]  # These are the allowed values for each column of the index.
    masked: str | None  # The call had a masked value of this kind, or of `any` kind.
    sized: bool  # The result was made smaller.
    min_ms: float | None
    step: int | None  # The call falls in the step of the window that starts at this time.
    before: int | None  # The call's record has a lower id than this.


def payloads(rows: Iterable[Sequence[object]]) -> list[Json]:
    """Decode rows of an id and a payload into records."""
    found = []
    for id, text in rows:
        with suppress(msgspec.DecodeError):  # The record was edited, which `audit verify` reports.
            found.append({**msgspec.json.decode(str(text), type=Json), "id": id})
    return found


def records_of(connection: Connection, ids: Select[int]) -> list[Json]:
    """Return the records with these ids, newest first."""
    query = select(_record.id, _record.payload).where(_record.id.in_(ids)).order_by(_record.id.desc())
    return payloads(connection.execute(query))


def latest(connection: Connection, limit: int) -> list[Json]:
    """Return the newest calls. They are read from the records, so they are current even if the index is behind."""
    tail = select(_record.id, _record.payload).order_by(_record.id.desc()).limit(limit * 50).subquery()
    query = select(tail).where(tail.c.payload.contains(f'"event":"{CALL}"')).order_by(tail.c.id.desc()).limit(limit)
    return [each for each in payloads(connection.execute(query)) if "outcome" in each]


def events(connection: Connection, names: Sequence[str], since: float = 0, limit: int = 20) -> list[Json]:
    """Return the newest of the gateway's own events that have one of these names."""
    ids = select(_c.id).where(_c.event.in_(names), _c.time >= since).order_by(_c.id.desc()).limit(limit)
    return records_of(connection, ids)


def matching(rollups: Rollups, wanted: CallFilter, limit: int) -> list[Json]:
    """Return the newest calls in the window that pass the filter."""
    window = rollups.window
    if wanted.step is not None:
        window = replace(window, since=wanted.step, until=wanted.step + window.step)
    # The rollups know between which records a group lies, which spares reading the rest of the index.
    facet = max(_FACETS, key=lambda name: len(_FACETS[name] & wanted.allowed.keys()))
    known = {
        name.replace("code", "detail"): values for name, values in wanted.allowed.items() if name in _FACETS[facet]
    }
    (bounds,) = Rollups(rollups.connection, window).sums(facet, [], ["first_id", "last_id"], None, **known)
    last = bounds["last_id"] if wanted.before is None else min(bounds["last_id"], wanted.before - 1)
    conditions: list[ColumnElement[bool]] = [_c[name].in_(values) for name, values in wanted.allowed.items()]
    if wanted.masked:
        conditions.append(_c.kinds.is_not(None))
        if wanted.masked != "any":
            conditions.append(_c.kinds.contains(f",{wanted.masked},", autoescape=True))
    if wanted.sized:
        conditions.append(_c.saved_tokens != 0)
    if wanted.min_ms is not None:
        conditions.append(_c.upstream_ms >= wanted.min_ms)
    conditions += [_c.id.between(bounds["first_id"], last), _c.event.is_(None), _c.time >= window.since]
    ids = select(_c.id).where(*conditions, _c.time < window.until).order_by(_c.id.desc()).limit(limit)
    return records_of(rollups.connection, ids)


def trace_of(connection: Connection, id: int) -> tuple[Json, list[Json], bool]:
    """Return a call with its stored bodies, its related records in order, and whether some were left out."""

    def read(condition: ColumnElement[bool]) -> list[Json]:
        return payloads(connection.execute(select(_record.id, _record.payload).where(condition).order_by(_record.id)))

    if not (found := read(_record.id == id)) or "outcome" not in found[0]:
        raise SwarmgateError(f"The record {id} is not a call.")
    call = found[0]
    shelves = range(max(0, id // SHELF - _TRACE_SHELVES), id // SHELF + _TRACE_SHELVES)
    ids, traces, handoffs = {id}, {call.get("trace_id")}, {call.get("handoff")}
    # Three rounds lead from a call to its handoff, to the trace that opened the handoff, and to that trace's other
    # handoffs.
    for _ in range(3):
        by_trace = _c.shelf.in_(shelves) & _c.trace.in_(list(traces - {None})[:MAX_SPANS])
        for condition in (by_trace, _c.handoff.in_(handoffs - {None})):
            for row in connection.execute(select(_c.id, _c.trace, _c.handoff).where(condition).limit(MAX_SPANS + 1)):
                ids.add(row.id)
                traces.add(row.trace)
                handoffs.add(row.handoff)
    nearest = sorted(ids, key=lambda each: abs(each - id))[:MAX_SPANS]
    body = select(audit_bodies.c.arguments, audit_bodies.c.result).where(audit_bodies.c.record_id == id)
    arguments, result = connection.execute(body).first() or (None, None)
    return call | {"arguments": arguments, "result": result}, read(_record.id.in_(nearest)), len(ids) > MAX_SPANS
