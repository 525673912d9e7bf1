"""Keeping the index and the rollups in step with the records."""

import asyncio
import logging
from functools import partial
from time import perf_counter, process_time

from sqlalchemy import ColumnElement, Connection, Table, Text, cast, delete, exists, func, literal, select, update

from swarmgate.clock import Clock
from swarmgate.reports.digest import digest
from swarmgate.reports.labels import Labels
from swarmgate.reports.periods import PERIODS, Window
from swarmgate.stores.records import Records, RecordsError
from swarmgate.stores.records.bulk import Statement, inserts
from swarmgate.stores.records.tables import audit_records, report_cursor, report_index, report_rollups

log = logging.getLogger(__name__)

BATCH = 1024  # records; calls wait for the writer while a batch is stored
_PATIENCE = 0.1  # seconds that a report spends catching up before it answers with what there is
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


class Follower:
    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock
        self._turn = asyncio.Lock()
        self._labels, self._labels_at = Labels(), 0  # and the position up to which they are known

    async def catch_up(self, busy: bool = False) -> int:
        """Returns how many of the records that there were at the start are still to be read.

        While calls run, a backlog of more than a batch is left to the upkeep, so that looking does not slow them.
        """
        gives_up = perf_counter() + _PATIENCE
        position, last = await self._records.read(lambda connection: connection.execute(_ENDS).one())
        if busy and last - position > BATCH:
            return int(last - position)
        try:
            while position < last and perf_counter() < gives_up:
                position = await self._step()
        except RecordsError as error:  # a full disk is when an operator most needs to look
            log.debug("Reports are behind: %s", error)
        return max(0, int(last - position))

    async def upkeep(self) -> None:
        """Catch up, and drop what no period reaches."""
        due, self._labels_at = self._clock.now() + _DEFERRAL, -1  # so the labels of past days are forgotten
        try:
            position, last = await self._records.read(lambda connection: connection.execute(_ENDS).one())
            while position < last:
                await self._give_way(due)
                position = await self._step()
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

    async def _step(self) -> int:
        async with self._turn:
            start, end, statements = await self._records.read(self._prepare)

            def store(connection: Connection) -> bool:
                advance = update(report_cursor).where(report_cursor.c.position == start).values(position=end)
                if not connection.execute(advance).rowcount:  # another replica has stored these records
                    return False
                mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
                for sql, values in statements:
                    connection.exec_driver_sql(sql.replace("?", mark), tuple(values))
                return True

            if end > start and await self._records.write(store):
                self._labels_at = end
            return end

    def _prepare(self, connection: Connection) -> tuple[int, int, list[Statement]]:
        start = connection.execute(_POSITION).scalar_one()
        batch = select(_id, _LINE.label("line")).where(_id > start).order_by(_id).limit(BATCH).subquery()
        # As one text, since the driver gives up the interpreter lock for every row that it fetches.
        end, text = connection.execute(select(func.max(batch.c.id), func.aggregate_strings(batch.c.line, "\n"))).one()
        if end is None:
            return start, start, []
        if self._labels_at != start:
            self._labels = Labels()
        self._labels_at = -1  # until this batch is stored
        index, rollups = digest(text.split("\n"), self._clock.now(), partial(self._labels.group_of, connection))
        merges = ((sql + _MERGE, values) for sql, values in inserts(report_rollups, rollups))
        return start, end, [*inserts(report_index, index), *merges]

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
