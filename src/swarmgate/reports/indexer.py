"""Keeping the index and the rollups in step with the records."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from math import inf
from time import perf_counter, process_time

from sqlalchemy import ColumnElement, Connection, Table, Text, cast, delete, exists, func, literal, select, update

from swarmgate.clock import Clock
from swarmgate.reports.digest import Digest, Row
from swarmgate.reports.labels import Labels
from swarmgate.reports.periods import PERIODS, Window
from swarmgate.storage.records import Records, RecordsError
from swarmgate.storage.records.bulk import Statement, inserts
from swarmgate.storage.records.tables import audit_records, report_cursor, report_index, report_rollups

log = logging.getLogger(__name__)

BATCH = 1024  # records; calls wait for the writer while a batch is stored
# A run of batches is rolled up at once. It ends at so many records, which bounds its memory, or at so many groups,
# which bounds the time for which its rollups take the writer.
_RUN_RECORDS, _RUN_GROUPS = 32 * BATCH, 4096
_PATIENCE = 0.05  # seconds after which a report that is catching up ends its run, and answers with what there is
_LOOK, _LONG_LOOK = 0.02, 0.5  # seconds over which the upkeep judges the load: at first, and once it was high
_DEFERRAL = 60  # seconds for which the upkeep gives way to calls, before it takes its turns among them
_FACETS = ("tool", "agent", "use", "speed", "kind")

_OLD = report_rollups.name
_MERGE = " ON CONFLICT ({}) DO UPDATE SET {}".format(
    ",".join(f'"{column.name}"' for column in report_rollups.primary_key),
    ",".join(
        f"{name} = CASE WHEN excluded.{name} > {_OLD}.{name} THEN excluded.{name} ELSE {_OLD}.{name} END"
        if name.startswith(("slowest", "last"))
        else f"{name} = {_OLD}.{name} + excluded.{name}"
        for name in (column.name for column in report_rollups.columns if not column.primary_key)
        if name != "first_id"
    ),
)

_id = audit_records.c.id
_POSITION = select(report_cursor.c.position)
_ENDS = select(report_cursor.c.position, select(func.coalesce(func.max(_id), 0)).scalar_subquery())
_LINE = literal("[") + cast(_id, Text) + "," + audit_records.c.payload + "]"
_INDEXED = select(func.coalesce(func.max(report_index.c.id), 0))


@dataclass
class _Run:
    """Records after the cursor that are in the index, and not yet in the rollups. A lost run is read again."""

    start: int
    end: int
    digest: Digest
    labels: Labels


class ReportIndexer:
    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock
        self._turn = asyncio.Lock()
        self._run: _Run | None = None

    async def catch_up(self, busy: bool = False) -> int:
        """Returns how many of the records that there were at the start are still to be read.

        While calls run, a backlog of more than a batch is left to the upkeep, so that looking does not slow them.
        """
        gives_up = perf_counter() + _PATIENCE
        position, last = await self._records.read(lambda connection: connection.execute(_ENDS).one())
        if busy and last - position > BATCH:
            return int(last - position)
        try:
            while position < last:
                position = await self._step(last, gives_up)
                if self._run is None and perf_counter() >= gives_up:
                    break
        except RecordsError as error:  # a full disk is when an operator most needs to look
            log.debug("Reports are behind: %s", error)
        return max(0, int(last - position))

    async def upkeep(self) -> None:
        """Catch up, and drop what no period reaches."""
        due = self._clock.now() + _DEFERRAL
        try:
            position, last = await self._records.read(lambda connection: connection.execute(_ENDS).one())
            while position < last:
                await self._give_way(due)
                position = await self._step(last)
            while any(await self._records.read(self._find_old)):
                await self._give_way(due)
                await self._records.write(self._prune)
        except RecordsError as error:  # the ledger reports a database that fails
            log.debug("Reports are behind: %s", error)

    async def _give_way(self, due: float) -> None:
        look = _LOOK
        while True:
            before = process_time()
            await asyncio.sleep(look)
            if process_time() - before < look / 2 or self._clock.now() >= due:
                return
            look = _LONG_LOOK

    async def _step(self, last: int, gives_up: float = inf) -> int:
        """Follow one batch, and return the position of the cursor. The run ends at `last`, or once time is up."""
        async with self._turn:
            kept, self._run = self._run, None  # a step that fails must not leave its batch counted

            def prepare(connection: Connection) -> tuple[_Run, list[Row], list[Statement] | None]:
                start = connection.execute(_POSITION).scalar_one()
                run = kept if kept and kept.start == start else _Run(start, start, Digest(self._clock.now()), Labels())
                index = _read_batch(connection, run)
                is_full = run.end - run.start >= _RUN_RECORDS or run.digest.groups >= _RUN_GROUPS
                if run.end < last and not is_full and perf_counter() < gives_up:
                    return run, index, None
                return run, index, [(sql + _MERGE, row) for sql, row in inserts(report_rollups, run.digest.rollups())]

            run, index, merges = await self._records.read(prepare)
            if run.end > run.start:
                await self._records.write(partial(_store, run, index, merges))
            if merges is None:
                self._run = run
                return run.start
            return run.end

    def _old(self, connection: Connection) -> list[tuple[Table, ColumnElement[bool]]]:
        """The rows that no period reaches. Of the index, as many as one turn of the writer should take."""
        rollup, row = report_rollups.c, report_index.c
        windows = [Window.of(period, self._clock.now()) for period in PERIODS]
        may_go = row.event.is_distinct_from("audit.verify")  # the last verdict is shown however old it is
        first = connection.scalar(select(row.id).where(may_go).order_by(row.id).limit(1)) or 0
        return [
            (report_index, row.id.between(first, first + 4 * BATCH) & may_go & (row.time < windows[-1].since)),
            *(
                (report_rollups, (rollup.step == each.step) & rollup.facet.in_(_FACETS) & (rollup.start < each.since))
                for each in windows
            ),
        ]

    def _find_old(self, connection: Connection) -> list[bool | None]:
        return [connection.scalar(select(exists().where(test))) for _, test in self._old(connection)]

    def _prune(self, connection: Connection) -> None:
        for table, test in self._old(connection):
            connection.execute(delete(table).where(test))


def _read_batch(connection: Connection, run: _Run) -> list[Row]:
    batch = select(_id, _LINE.label("line")).where(_id > run.end).order_by(_id).limit(BATCH).subquery()
    # As one text, since the driver gives up the interpreter lock for every row that it fetches.
    end, text = connection.execute(select(func.max(batch.c.id), func.aggregate_strings(batch.c.line, "\n"))).one()
    if end is None:
        return []
    run.end = end
    return run.digest.add(text.split("\n"), partial(run.labels.group_of, connection))


def _store(run: _Run, index: list[Row], merges: list[Statement] | None, connection: Connection) -> None:
    """Another replica, or a run that was lost, may have stored some of it already.

    Ids are committed in order and every run starts at the cursor, so the index has no holes below its last row.
    """
    indexed = connection.execute(_INDEXED).scalar_one()
    _execute(connection, inserts(report_index, [row for row in index if row[0] > indexed]))
    advance = update(report_cursor).where(report_cursor.c.position == run.start).values(position=run.end)
    if merges is not None and connection.execute(advance).rowcount:
        _execute(connection, merges)


def _execute(connection: Connection, statements: Iterable[Statement]) -> None:
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    for sql, values in statements:
        connection.exec_driver_sql(sql.replace("?", mark), tuple(values))
