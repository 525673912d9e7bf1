"""Finding the records behind a figure. The index says which they are, and the records say the rest."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, select

from swarmgate.audit.entry import CALL
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reports.rollups import Rollups
from swarmgate.storage.records.tables import audit_records, report_index

_c, _record = report_index.c, audit_records.c
_FACETS = {"tool": {"connector", "tool", "outcome", "code"}, "agent": {"token", "agent", "outcome", "code"}}


@dataclass(frozen=True)
class CallFilter:
    among: dict[str, list[str]]  # the values that a column may have
    masked: str | None  # a kind, or `any`
    sized: bool
    min_ms: float | None
    step: int | None  # the start of one step of the window
    before: int | None  # a record's id


def payloads(rows: Iterable[Sequence[object]]) -> list[Json]:
    found = []
    for id, text in rows:
        with suppress(msgspec.DecodeError):  # it was edited, which `audit verify` reports
            found.append({**msgspec.json.decode(str(text), type=Json), "id": id})
    return found


def records_of(connection: Connection, ids: Select[int]) -> list[Json]:
    """The newest first."""
    query = select(_record.id, _record.payload).where(_record.id.in_(ids)).order_by(_record.id.desc())
    return payloads(connection.execute(query))


def latest(connection: Connection, most: int) -> list[Json]:
    """Straight from the records, so that it is current however far behind the index is."""
    tail = select(_record.id, _record.payload).order_by(_record.id.desc()).limit(most * 50).subquery()
    query = select(tail).where(tail.c.payload.contains(f'"event":"{CALL}"')).order_by(tail.c.id.desc()).limit(most)
    return [each for each in payloads(connection.execute(query)) if "outcome" in each]


def events(connection: Connection, names: Sequence[str], since: float = 0, most: int = 20) -> list[Json]:
    ids = select(_c.id).where(_c.event.in_(names), _c.time >= since).order_by(_c.id.desc()).limit(most)
    return records_of(connection, ids)


def matching(rollups: Rollups, wanted: CallFilter, most: int) -> list[Json]:
    window = rollups.window
    if wanted.step is not None:
        window = replace(window, since=wanted.step, until=wanted.step + window.step)
    # The rollups know between which records a group lies, which spares reading the rest of the index.
    facet = max(_FACETS, key=lambda name: len(_FACETS[name] & wanted.among.keys()))
    known = {name.replace("code", "detail"): values for name, values in wanted.among.items() if name in _FACETS[facet]}
    (ends,) = Rollups(rollups.connection, window).sums(facet, [], ["first_id", "last_id"], None, **known)
    last = ends["last_id"] if wanted.before is None else min(ends["last_id"], wanted.before - 1)
    tests: list[ColumnElement[bool]] = [_c[name].in_(values) for name, values in wanted.among.items()]
    if wanted.masked:
        tests.append(_c.kinds.is_not(None))
        if wanted.masked != "any":
            tests.append(_c.kinds.contains(f",{wanted.masked},", autoescape=True))
    if wanted.sized:
        tests.append(_c.saved_tokens != 0)
    if wanted.min_ms is not None:
        tests.append(_c.upstream_ms >= wanted.min_ms)
    tests += [_c.id.between(ends["first_id"], last), _c.event.is_(None), _c.time >= window.since]
    ids = select(_c.id).where(*tests, _c.time < window.until).order_by(_c.id.desc()).limit(most)
    return records_of(rollups.connection, ids)
