"""One call, with all that shares its trace or its handoffs."""

from sqlalchemy import ColumnElement, Connection, select

from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reports.calls import payloads
from swarmgate.reports.digest import SHELF
from swarmgate.storage.records.tables import audit_bodies, audit_records, report_index

MOST_SPANS = 200
_REACH = 250  # shelves to either side, which is two million records
_c, _record = report_index.c, audit_records.c


def trace_of(connection: Connection, id: int) -> tuple[Json, list[Json], bool]:
    """The call with its stored bodies, the related records in order, and whether some of them were left out."""

    def read(test: ColumnElement[bool]) -> list[Json]:
        return payloads(connection.execute(select(_record.id, _record.payload).where(test).order_by(_record.id)))

    if not (found := read(_record.id == id)) or "outcome" not in found[0]:
        raise SwarmgateError(f"The record {id} is not a call.")
    call = found[0]
    shelves = range(max(0, id // SHELF - _REACH), id // SHELF + _REACH)
    ids, traces, handoffs = {id}, {call.get("trace_id")}, {call.get("handoff")}
    for _ in range(3):  # from a call to its handoff, to the trace that opened that, and to its other handoffs
        by_trace = _c.shelf.in_(shelves) & _c.trace.in_(list(traces - {None})[:MOST_SPANS])
        for test in (by_trace, _c.handoff.in_(handoffs - {None})):
            for row in connection.execute(select(_c.id, _c.trace, _c.handoff).where(test).limit(MOST_SPANS + 1)):
                ids.add(row.id)
                traces.add(row.trace)
                handoffs.add(row.handoff)
    nearest = sorted(ids, key=lambda each: abs(each - id))[:MOST_SPANS]
    body = select(audit_bodies.c.arguments, audit_bodies.c.result).where(audit_bodies.c.record_id == id)
    arguments, result = connection.execute(body).first() or (None, None)
    return call | {"arguments": arguments, "result": result}, read(_record.id.in_(nearest)), len(ids) > MOST_SPANS
