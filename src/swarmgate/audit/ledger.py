"""The ledger, which commits audit entries in groups: those that arrive during one commit share the next."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from swarmgate.audit.entry import CALL, INTENT, AuditEntry, Encoded, encoded
from swarmgate.errors import SwarmgateError
from swarmgate.tasks import Batch, Batches

log = logging.getLogger(__name__)


class AuditUnavailable(SwarmgateError):
    """An entry could not be made durable."""


class AuditWriter(Protocol):
    async def commit(self, entries: Sequence[Encoded]) -> str | None:
        """Make the entries durable, or raise. If only the intents could not be stored, return the reason."""


class NoWriter:
    def __init__(self, reason: str) -> None:
        self._reason = reason

    async def commit(self, entries: Sequence[Encoded]) -> None:
        raise SwarmgateError(self._reason)


class _BodyFilter:
    """Passes entries on without the bodies of some calls. A ledger has none until it needs one."""

    def __init__(self, writer: AuditWriter) -> None:
        self._writer = writer
        self.call_ids: set[str] = set()

    async def commit(self, entries: Sequence[Encoded]) -> str | None:
        for entry, _ in entries if self.call_ids else ():
            if (call_id := entry.fields.get("call_id")) in self.call_ids:
                entry.body = None
                if entry.event == CALL:
                    self.call_ids.remove(call_id)
        return await self._writer.commit(entries)


class Ledger:
    """Takes audit entries and reports when each is durable.

    One task commits one batch at a time, so nothing is sealed on top of a commit that may yet fail.
    """

    def __init__(self, writer: AuditWriter) -> None:
        self._writer = writer
        self._batches = Batches(self._write)
        # `append_later` is like `append`, but takes a function that makes the entry, and its future raises what that
        # raises. Making a batch's entries in one run is faster, since the code stays in the processor's caches.
        self.append_later = self._batches.add
        self.failure: str | None = None  # This says why the latest commit failed.

    def refuse(self, reason: str) -> None:
        """Fail every later entry, so that no call is answered any more."""
        self._writer, self.failure = NoWriter(reason), reason

    def withhold_bodies(self, call_ids: Iterable[str]) -> None:
        """Store no more bodies or salts of these running calls."""
        for call_id in call_ids:
            if not isinstance(self._writer, _BodyFilter):
                self._writer = _BodyFilter(self._writer)
            self._writer.call_ids.add(call_id)

    def append(self, entry: AuditEntry) -> asyncio.Future[None]:
        """Queue an entry, and return a future that resolves once it is durable or raises `AuditUnavailable`.

        Cancelling the future does not withdraw the entry.
        """
        ready = encoded(entry)
        return self.append_later(lambda: ready)

    async def _write(self, batch: Batch[Callable[[], Encoded]]) -> None:
        entries, waiters = [], []
        for make_entry, durable in batch:
            try:
                entries.append(make_entry())
            except Exception as error:  # An entry that cannot be made fails alone, and not with its batch.
                if not durable.cancelled():
                    durable.set_exception(error)
            else:
                waiters.append(durable)
        if entries and (refused := await self._commit(entries)):
            for (entry, _), durable in zip(entries, waiters, strict=True):
                if (self.failure or entry.event == INTENT) and not durable.cancelled():
                    durable.set_exception(AuditUnavailable(f"The audit record cannot be written. {refused}"))

    async def _commit(self, entries: list[Encoded]) -> str | None:
        """Commit a batch, and return the reason if its intents were not stored. If nothing was, also set `failure`."""
        try:
            refused = await self._writer.commit(entries)
        except Exception as error:
            if self.failure is None:
                log.error("The audit record cannot be written, so calls are refused. %s", error)
            self.failure = str(error) or type(error).__name__
            return self.failure
        if self.failure is not None:
            log.info("The audit record can be written again.")
        self.failure = None
        return refused

    async def close(self) -> None:
        await self._batches.wait()
