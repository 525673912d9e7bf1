"""Keeps the index and the rollups up to date with the audit records."""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial
from math import inf
from time import perf_counter, process_time

from sqlalchemy import ColumnElement, Connection, Table, Text, cast, delete, exists, func, literal, select, update

from swarmgate.audit.entry import OTHERS
from swarmgate.clock import Clock
from swarmgate.reports.digest import PERIOD_FACETS, Batch, Digest
from swarmgate.reports.periods import PERIODS, Window
from swarmgate.storage.records import Records, RecordsError
from swarmgate.storage.records.bulk import Statement, execute, inserts
from swarmgate.storage.records.tables import audit_records, report_cursor, report_index, report_matches, report_rollups

log = logging.getLogger(__name__)

MAX_LABELS = 1000  # This many labels get a group of their own, for each token and day.
_DAY, _ = PERIODS["30d"]

BATCH = 1024  # A batch has this many records. Calls wait for the database's writer while one is stored.
# A run of batches is rolled up at once. The limit on records bounds a run's memory, and the limit on groups bounds how
# long its rollups hold the writer.
_RUN_RECORDS, _RUN_GROUPS = 32 * BATCH, 4096
_CATCH_UP_TIMEOUT = 0.05  # After this many seconds, a report stops catching up and answers with what is indexed.
# The load is measured over this many seconds: the first value at first, and the second once it has been high.
_LOAD_SAMPLE, _LONG_LOAD_SAMPLE = 0.02, 0.5
_MAX_DEFERRAL = 60  # Background indexing waits this many seconds for an idle moment, and then runs among the calls.

_ROLLUPS = report_rollups.name
_MERGE = " ON CONFLICT ({}) DO UPDATE SET {}".format(
    ",".join(f'"{column.name}"' for column in report_rollups.primary_key),
    ",".join(
        f"{name} = CASE WHEN excluded.{name} > {_ROLLUPS}.{name} THEN excluded.{name} ELSE {_ROLLUPS}.{name} END"
        if name.startswith(("slowest", "last"))
        else f"{name} = {_ROLLUPS}.{name} + excluded.{name}"
        for name in (column.name for column in report_rollups.columns if not column.primary_key)
        if name != "first_id"
    ),
)

_id = audit_records.c.id
_POSITION = select(report_cursor.c.position)
_POSITION_AND_LAST = select(report_cursor.c.position, select(func.coalesce(func.max(_id), 0)).scalar_subquery())
_LINE = literal("[") + cast(_id, Text) + "," + audit_records.c.payload + "]"
_INDEXED = select(func.coalesce(func.max(report_index.c.id), 0))


class _LabelGroups:
    """Bounds how many agent labels become groups in the reports, since agents choose their labels themselves.

    It reads the labels that the rollups already hold, and remembers them from one batch to the next.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, str], set[str]] = {}

    def group_of(self, connection: Connection, time: float, token: str, label: str) -> str:
        c = report_rollups.c
        day = int(time) // _DAY * _DAY
        if (known := self._known.get((day, token))) is None:
            key = (c.step == _DAY, c.facet == "agent", c.start == day, c.connector == "", c.tool == "")
            stored = connection.scalars(select(c.agent).where(*key, c.token == token).distinct())
            known = self._known[day, token] = set(stored)
        if label not in known:
            if len(known) >= MAX_LABELS:
                return OTHERS
            known.add(label)
        return label


@dataclass
class _Run:
    """The records after the cursor that are in the index but not yet in the rollups. A lost run is read again."""

    start: int
    end: int
    digest: Digest
    labels: _LabelGroups


class ReportIndexer:
    """Indexes new records, both in the background and when a report is requested."""

    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock
        self._lock = asyncio.Lock()
        self._run: _Run | None = None

    async def catch_up(self, busy: bool = False) -> int:
        """Index for a short time, and return how many of the records that existed at the start are still unread.

        While calls are running (`busy`), a backlog of more than one batch is left to `maintain`, so that viewing a
        report does not slow them.
        """
        deadline = perf_counter() + _CATCH_UP_TIMEOUT
        position, last = await self._records.read(lambda connection: connection.execute(_POSITION_AND_LAST).one())
        if busy and last - position > BATCH:
            return int(last - position)
        try:
            while position < last:
                position = await self._step(last, deadline)
                if self._run is None and perf_counter() >= deadline:
                    break
        # The report is still shown, because a full disk is when an operator needs it most.
        except RecordsError as error:
            log.debug("Reports are behind: %s", error)
        return max(0, int(last - position))

    async def finish(self) -> None:
        """Index all the records that exist now, however long it takes. An export must not miss the newest."""
        position, last = await self._records.read(lambda connection: connection.execute(_POSITION_AND_LAST).one())
        while position < last:
            position = await self._step(last)

    async def maintain(self) -> None:
        """Index the whole backlog, and delete rows that are older than every period. Calls take priority."""
        due = self._clock.now() + _MAX_DEFERRAL
        try:
            position, last = await self._records.read(lambda connection: connection.execute(_POSITION_AND_LAST).one())
            while position < last:
                await self._wait_until_idle(due)
                position = await self._step(last)
            while any(await self._records.read(self._find_expired)):
                await self._wait_until_idle(due)
                await self._records.write(self._prune)
        except RecordsError as error:  # The audit writer reports a failing database, so this need not.
            log.debug("Reports are behind: %s", error)

    async def _wait_until_idle(self, due: float) -> None:
        """Wait until the process uses less than half a core, or until the time `due`."""
        sample = _LOAD_SAMPLE
        while True:
            before = process_time()
            await asyncio.sleep(sample)
            if process_time() - before < sample / 2 or self._clock.now() >= due:
                return
            sample = _LONG_LOAD_SAMPLE

    async def _step(self, last: int, deadline: float = inf) -> int:
        """Index one batch, and return the cursor's position. The run ends at `last`, when full, or at the deadline."""
        async with self._lock:
            # The run is taken out first, so that a step that fails does not leave its batch counted.
            previous, self._run = self._run, None

            def prepare(connection: Connection) -> tuple[_Run, Batch, list[Statement] | None]:
                start = connection.execute(_POSITION).scalar_one()
                run = (
                    previous
                    if previous and previous.start == start
                    else _Run(start, start, Digest(self._clock.now()), _LabelGroups())
                )
                batch = _read_batch(connection, run)
                is_full = run.end - run.start >= _RUN_RECORDS or run.digest.groups >= _RUN_GROUPS
                if run.end < last and not is_full and perf_counter() < deadline:
                    return run, batch, None
                return run, batch, [(sql + _MERGE, row) for sql, row in inserts(report_rollups, run.digest.rollups())]

            run, batch, merges = await self._records.read(prepare)
            if run.end > run.start:
                await self._records.write(partial(_store, run, batch, merges))
            if merges is None:
                self._run = run
                return run.start
            return run.end

    def _expired(self, connection: Connection) -> list[tuple[Table, ColumnElement[bool]]]:
        """Return conditions for the rows that are too old for their period.

        The conditions on the index and the matches cover only as many records as one write transaction should delete.
        """
        rollup, row, match = report_rollups.c, report_index.c, report_matches.c
        windows = [Window.of(period, self._clock.now()) for period in PERIODS]
        # The result of the last verification is shown however old it is, so such rows stay.
        is_prunable = row.event.is_distinct_from("audit.verify")
        first = connection.scalar(select(row.id).where(is_prunable).order_by(row.id).limit(1)) or 0
        first_match = connection.scalar(select(func.min(match.id))) or 0
        has_steps = rollup.facet.in_(PERIOD_FACETS)  # Naming the facets lets the database seek by its primary key.
        return [
            (report_index, row.id.between(first, first + 4 * BATCH) & is_prunable & (row.time < windows[-1].since)),
            (report_matches, (match.id <= first_match + 4 * BATCH) & (match.time < windows[-1].since)),
            *(
                (report_rollups, (rollup.step == each.step) & has_steps & (rollup.start < each.since))
                for each in windows
            ),
        ]

    def _find_expired(self, connection: Connection) -> list[bool | None]:
        return [connection.scalar(select(exists().where(condition))) for _, condition in self._expired(connection)]

    def _prune(self, connection: Connection) -> None:
        for table, condition in self._expired(connection):
            connection.execute(delete(table).where(condition))


def _read_batch(connection: Connection, run: _Run) -> Batch:
    batch = select(_id, _LINE.label("line")).where(_id > run.end).order_by(_id).limit(BATCH).subquery()
    # The batch is fetched as one text, because the driver releases the interpreter lock for every row.
    end, text = connection.execute(select(func.max(batch.c.id), func.aggregate_strings(batch.c.line, "\n"))).one()
    if end is None:
        return Batch()
    run.end = end
    return run.digest.add(text.split("\n"), partial(run.labels.group_of, connection))


def _store(run: _Run, batch: Batch, merges: list[Statement] | None, connection: Connection) -> None:
    """Store a batch's index rows and, at the end of a run, its rollups and the new cursor.

    Another replica, or a run that was lost, may have stored some of this already. Ids are committed in order and every
    run starts at the cursor, so the index has no holes below its last row.
    """
    indexed = connection.execute(_INDEXED).scalar_one()
    index = inserts(report_index, [row for row in batch.index if row[0] > indexed])
    matches = ((f"{sql} ON CONFLICT DO NOTHING", row) for sql, row in inserts(report_matches, batch.matches))
    execute(connection, [*index, *matches])
    advance = update(report_cursor).where(report_cursor.c.position == run.start).values(position=run.end)
    if merges is not None and connection.execute(advance).rowcount:
        execute(connection, merges)
