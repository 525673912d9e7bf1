"""Finds the calls behind a figure, or those that a person searches for.

The index says which records they are, and the details are then read from the records themselves.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, exists, func, select

from swarmgate.audit.entry import CALL, OTHERS
from swarmgate.audit.search import arguments_contain
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.reports.digest import storable
from swarmgate.reports.rollups import Rollups
from swarmgate.storage.records.tables import audit_bodies, audit_records, report_index, report_matches

_c, _record, _body = report_index.c, audit_records.c, audit_bodies.c
_FACETS = {"tool": {"connector", "tool", "outcome", "code"}, "agent": {"token", "agent", "outcome", "code"}}


@dataclass(frozen=True)
class CallFilter:
    """The conditions that a call must meet to be listed."""

    allowed: dict[str, list[str]]  # These are the allowed values for each column of the index.
    masked: str | None  # The call had a masked value of this kind, or of `any` kind.
    sized: bool  # The result was made smaller.
    min_ms: float | None
    search: str  # The stored arguments contain this text.
    since: float | None  # The call ended at this time or later.
    until: float | None  # The call ended before this time.
    fields: dict[str, str] = field(default_factory=dict)  # The record has these values, which the index does not hold.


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


def call_at(connection: Connection, id: int) -> Json:
    found = payloads(connection.execute(select(_record.id, _record.payload).where(_record.id == id)))
    if not found or "outcome" not in found[0]:
        raise SwarmgateError(f"The record {id} is not a call.")
    return found[0]


def matching(rollups: Rollups, wanted: CallFilter, limit: int, before: int | None) -> list[Json]:
    """Return the newest calls in the window that pass the filter, among the records with a lower id than `before`."""
    id, ids = _matching_ids(rollups, wanted, 0, before)
    return records_of(rollups.connection, ids.order_by(id.desc()).limit(limit))


def following(rollups: Rollups, wanted: CallFilter, limit: int, after: int) -> Sequence[int]:
    """Return the ids of the first calls that pass the filter after the record `after`, oldest first."""
    id, ids = _matching_ids(rollups, wanted, after, None)
    return rollups.connection.scalars(ids.order_by(id).limit(limit)).all()


def matched_by(rollups: Rollups, rule: str | None, limit: int) -> list[Json]:
    """Return the newest calls in the window that the rule of this name matched, or with None, that any rule did."""
    match, only = report_matches.c, {} if rule is None else {"detail": [storable(rule)]}
    # The rollups know between which records the window's matches lie, which spares reading the older ones.
    (bounds,) = rollups.sums("rule", [], ["first_id", "last_id"], None, **only)
    ids = select(match.id).where(match.id.between(bounds["first_id"], bounds["last_id"]))
    ids = ids.distinct() if rule is None else ids.where(match.rule == storable(rule))
    ids = ids.where(match.time >= rollups.window.since)
    return records_of(rollups.connection, ids.order_by(match.id.desc()).limit(limit))


def _matching_ids(
    rollups: Rollups, wanted: CallFilter, after: int, before: int | None
) -> tuple[ColumnElement[int], Select[int]]:
    """Return a query for the ids of the matching calls between two records, and the column to order it by."""
    window = rollups.window
    since = window.since if wanted.since is None else max(wanted.since, window.since)
    until = window.until if wanted.until is None else min(wanted.until, window.until)
    allowed = dict(wanted.allowed)
    conditions: list[ColumnElement[bool]] = [_c.event.is_(None), _c.time >= since, _c.time < until]
    if (labels := allowed.get("agent")) and OTHERS not in labels:
        # Past a day's limit of labels the index has only `(others)`, and the record has the label itself.
        has_label = _record.payload.contains(f'"agent":{encode(labels[0]).decode()}', autoescape=True)
        conditions.append((_c.agent != OTHERS) | exists().where(_record.id == _c.id, has_label).correlate(report_index))
        allowed["agent"] = [*labels, OTHERS]
    conditions += [_c[name].in_(values) for name, values in allowed.items()]
    for name, value in wanted.fields.items():
        # A JSON string escapes its quotes, so no value can pass for this member. LIKE would ignore letter case.
        has_value = func.replace(_record.payload, f'"{name}":{encode(value).decode()}', "") != _record.payload
        conditions.append(exists().where(_record.id == _c.id, has_value).correlate(report_index))
    if wanted.masked:
        conditions.append(_c.kinds.is_not(None))
        if wanted.masked != "any":
            conditions.append(_c.kinds.contains(f",{wanted.masked},", autoescape=True))
    if wanted.sized:
        conditions.append(_c.saved_tokens != 0)
    if wanted.min_ms is not None:
        conditions.append(_c.upstream_ms >= wanted.min_ms)
    # The rollups know between which records a group lies, which spares reading the rest of the index.
    steps = replace(window, since=int(since) // window.step * window.step, until=ceil(until))
    facet = max(_FACETS, key=lambda name: len(_FACETS[name] & allowed.keys()))
    known = {name.replace("code", "detail"): values for name, values in allowed.items() if name in _FACETS[facet]}
    (bounds,) = Rollups(rollups.connection, steps).sums(facet, [], ["first_id", "last_id"], None, **known)
    first = max(bounds["first_id"], after + 1)
    last = bounds["last_id"] if before is None else min(bounds["last_id"], before - 1)
    if not wanted.search:
        return _c.id, select(_c.id).where(_c.id.between(first, last), *conditions)
    # The bodies are read in order, and the index only for those that match, which spares a lookup for each call.
    id, passes = _body.record_id, exists().where(_c.id == _body.record_id, *conditions)
    return id, select(id).where(id.between(first, last), arguments_contain(rollups.connection, wanted.search), passes)


def add_arguments(connection: Connection, calls: list[Json], length: int) -> None:
    """Give each call the first `length` characters of its stored arguments, and the length of all of them."""
    query = select(_body.record_id, func.substr(_body.arguments, 1, length), func.length(_body.arguments))
    rows = connection.execute(query.where(_body.record_id.in_([call["id"] for call in calls])))
    found = {id: (text, whole) for id, text, whole in rows}
    for call in calls:
        call["arguments"], call["arguments_length"] = found.get(call["id"], (None, None))
