"""The ledger, which commits audit entries in groups: those that arrive during one commit share the next."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from swarmgate.audit.entry import CALL, INTENT, AuditEntry, Encoded, encoded
from swarmgate.errors import SwarmgateError

log = logging.getLogger(__name__)

# A commit costs as much as several records, so a batch waits while turns of the loop still add to it. A turn of an
# idle loop takes microseconds, so a lone call is not held up.
_FULL_BATCH = 32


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
        self._queue: list[tuple[Callable[[], Encoded], asyncio.Future[None]]] = []
        self._writing: asyncio.Task[None] | None = None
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

    def append_later(self, make_entry: Callable[[], Encoded]) -> asyncio.Future[None]:
        """Like `append`, but the entry is made with the rest of its batch, and the future raises what that raises.

        Making a batch's entries in one run is faster, since the code stays in the processor's caches.
        """
        if self._writing is None:
            self._writing = asyncio.create_task(self._write())
        self._queue.append((make_entry, durable := self._writing.get_loop().create_future()))
        return durable

    async def _write(self) -> None:
        while self._queue:
            await self._gather_batch()
            entries, waiters = self._take_batch()
            refused = await self._commit(entries) if entries else None
            for (entry, _), durable in zip(entries, waiters, strict=True):
                if durable.cancelled():
                    continue
                if failure := refused if entry.event == INTENT else self.failure:
                    durable.set_exception(AuditUnavailable(f"The audit record cannot be written. {failure}"))
                else:
                    durable.set_result(None)
        self._writing = None

    async def _gather_batch(self) -> None:
        size = 0
        while size < len(self._queue) < _FULL_BATCH:
            size = len(self._queue)
            await asyncio.sleep(0)

    def _take_batch(self) -> tuple[list[Encoded], list[asyncio.Future[None]]]:
        """Make the queued entries. One that cannot be made fails alone, and not with its batch."""
        queue, self._queue = self._queue, []
        entries, waiters = [], []
        for make_entry, durable in queue:
            try:
                entries.append(make_entry())
            except Exception as error:
                if not durable.cancelled():
                    durable.set_exception(error)
            else:
                waiters.append(durable)
        return entries, waiters

    async def _commit(self, entries: list[Encoded]) -> str | None:
        """Commit a batch, and return the reason if its intents were not stored. `failure` covers the other entries."""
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
        if self._writing:
            await asyncio.shield(self._writing)
