"""Agents choose their own labels, so only so many of them become groups in the reports."""

from sqlalchemy import Connection, select

from swarmgate.reports.periods import PERIODS
from swarmgate.storage.records.tables import report_rollups

MOST_LABELS = 1000  # for each token and day
OTHERS = "(others)"
_DAY, _ = PERIODS["30d"]
_c = report_rollups.c


class Labels:
    """What the rollups hold, remembered from one batch to the next."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, str], set[str]] = {}

    def group_of(self, connection: Connection, time: float, token: str, label: str) -> str:
        day = int(time) // _DAY * _DAY
        if (known := self._known.get((day, token))) is None:
            key = (_c.step == _DAY, _c.facet == "agent", _c.start == day, _c.connector == "", _c.tool == "")
            stored = connection.scalars(select(_c.agent).where(*key, _c.token == token).distinct())
            known = self._known[day, token] = set(stored)
        if label not in known:
            if len(known) >= MOST_LABELS:
                return OTHERS
            known.add(label)
        return label
