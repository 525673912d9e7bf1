"""Keeps out of the records the bodies that reach the sealer after their erasure, as those from a spool can.

The time of each subject's latest erasure is a row of `settings`, which is stored together with the erasure's record.
"""

import msgspec
from sqlalchemy import Connection

from swarmgate.audit.entry import ERASE, AuditEntry
from swarmgate.storage.records import bulk, named_values
from swarmgate.storage.records.tables import settings

_PREFIX = "erased:"


class _Erasure(msgspec.Struct):
    subject: str  # This is a trace's id, or the ids of tokens with spaces between them.


class _Call(msgspec.Struct):
    token: str | None = None
    trace_id: str | None = None
    latency_ms: dict[str, float] = {}


class ErasedSubjects:
    def __init__(self) -> None:
        self._times: dict[str | None, float] = {}

    def load(self, connection: Connection) -> None:
        self._times = {subject: float(time) for subject, time in named_values.under(connection, _PREFIX).items()}

    def apply(self, entry: AuditEntry, fields: bytes, sent: float) -> list[bulk.Statement]:
        """Drop an entry's body if its call began before an erasure. For an erasure, return what stores its time."""
        if entry.event == ERASE:
            subjects = msgspec.json.decode(fields, type=_Erasure).subject.split()
            self._times |= dict.fromkeys(subjects, sent)
            names = [_PREFIX + each for each in subjects]
            return [
                *bulk.deletes(settings.c.name, names),
                *bulk.inserts(settings, [(each, str(sent)) for each in names]),
            ]
        if entry.body and self._times:
            call = msgspec.json.decode(fields, type=_Call)
            began = sent - sum(call.latency_ms.values()) / 1000
            if began <= max(self._times.get(call.token, 0), self._times.get(call.trace_id, 0)):
                entry.body = None
        return []
