"""Bounds what one token's refusals add to the record, by recording those past a rate as counts.

No budget stops a refused call, so a loop could otherwise fill the disk. Each token has a balance of bytes, which
refills at `limits.refusal_record_rate` and holds at most a minute's worth. A refusal gets a whole record while the
balance is positive. Otherwise it is counted with others of its kind, and each kind becomes one record at the next
flush. Those records are paid from the same balance, which they may overdraw a little, so the bound holds however often
a flush is asked for. The replicas of a fleet each take an equal part of the rate.

While any counts are only in memory, an empty file in the data folder says so. A start that finds it records a gap.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from swarmgate.audit.entry import GAP, OTHERS, REFUSALS, AuditEntry, Encoded, encoded
from swarmgate.audit.ledger import AuditUnavailable, Ledger
from swarmgate.clock import Clock
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.storage.folder import DataFolder

log = logging.getLogger(__name__)

_ROW_BYTES = 600  # A record's header, hashes, signature and index rows take about this much.
_COUNT_BYTES = 900  # The record of a count takes about this much in all.
# The reports open rows in each of their periods for a new combination of tool, agent and code. Those take about this
# many bytes, and this many times the label's length. A known combination costs only a few copies of the label.
_NEW_GROUP_BYTES, _NEW_LABEL_COPIES, _LABEL_COPIES = 2500, 24, 3
_REMEMBERED_GROUPS = 128
# These are parts of a minute's rate. The first is how far counts may overdraw the balance. Once the counts that wait
# reach the second, new ones drop the agent's label, and at the third, the tool as well.
_OVERDRAFT, _WITH_LABELS, _WITH_TOOLS = 1 / 4, 1 / 8, 1 / 4


class RefusalKind(NamedTuple):
    """What the refusals in one count have in common."""

    outcome: str
    code: str | None
    chain: str = GATEWAY
    method: str = ""
    tool: str | None = None
    verb: str | None = None
    agent: str = OTHERS


@dataclass
class _Count:
    trace_id: str  # This is the trace of the first call.
    since: float
    calls: int = 0
    estimate: Counter[str] = field(default_factory=Counter)
    masked: Counter[str] = field(default_factory=Counter)

    def add(self, calls: int, estimate: Mapping[str, float], masked: Mapping[str, int]) -> None:
        self.calls += calls
        self.estimate.update(estimate)
        self.masked.update(masked)

    def entry(self, token: str, kind: RefusalKind) -> AuditEntry:
        fields = {"token": token, **kind._asdict(), "sent": False, "count": self.calls, "since": round(self.since, 6)}
        if kind.code is None:
            del fields["code"]
        estimate = {name: round(value, 9) for name, value in self.estimate.items()}
        fields |= {"trace_id": self.trace_id, "masked": dict(self.masked), "estimate": estimate}
        return AuditEntry(fields.pop("chain"), REFUSALS, fields)


@dataclass
class _Account:
    balance: float
    refilled: float
    counts: dict[RefusalKind, _Count] = field(default_factory=dict)
    waiting_bytes: int = 0
    is_overdue: bool = False  # A flush could not pay for the counts, so they go ahead of any more whole records.
    # The reports keep sums for each tool, agent and code. The account has been charged for starting these.
    groups: set[tuple[object, ...]] = field(default_factory=set)

    def report_bytes(self, tool: str | None, agent: str, code: str | None) -> int:
        """Estimate what a record adds to the reports' sums."""
        label = len(agent.encode())
        return (
            label * _LABEL_COPIES
            if (tool, agent, code) in self.groups
            else _NEW_GROUP_BYTES + label * _NEW_LABEL_COPIES
        )


class RefusalCounts:
    def __init__(
        self, ledger: Ledger, clock: Clock, limits: Limits, replicas: Callable[[], int], folder: DataFolder | None
    ) -> None:
        self._ledger = ledger
        self._clock = clock
        self._limits = limits
        self._replicas = replicas
        self._accounts: dict[str, _Account] = {}
        self._marker = folder.path / "counting" if folder else None
        self._is_marked = False
        self._owes_gap = bool(self._marker and self._marker.exists())
        self._flushing = asyncio.Lock()  # A report's flush must also wait for the counts that a sweep is writing.

    async def _record_loss(self) -> None:
        """Record a gap if an earlier process stopped with counts unwritten. If that fails, each flush tries again."""
        if self._owes_gap:
            self._owes_gap, self._is_marked = False, True
            try:
                await self._ledger.append(AuditEntry(GATEWAY, GAP, {"cause": "uncounted"}))
            except AuditUnavailable:
                self._owes_gap = True

    def _mark(self, is_counting: bool) -> None:
        if self._marker and is_counting != self._is_marked:
            with suppress(OSError):  # The next refusal or flush tries again.
                if is_counting:
                    self._marker.touch()
                else:
                    self._marker.unlink(missing_ok=True)
                self._is_marked = is_counting

    @property
    def _rate(self) -> float:
        return self._limits.refusal_record_rate / self._replicas()

    def _account(self, token: str) -> _Account:
        """Return a token's account, with its balance brought up to date."""
        now, rate = self._clock.monotonic(), self._rate
        if (account := self._accounts.get(token)) is None:
            account = self._accounts[token] = _Account(rate, now)
        account.balance = min(rate, account.balance + max(0, now - account.refilled) * rate / 60)
        account.refilled = now
        return account

    def has_room(self, token: str) -> bool:
        """Whether the token's next refusal gets a whole record, which the caller must then `charge`."""
        account = self._account(token)
        return account.balance > 0 and not account.is_overdue

    def charge(self, token: str, record: Encoded) -> None:
        entry, fields = record
        bodies = (entry.body.arguments, entry.body.result) if entry.body else ()
        size = _ROW_BYTES + len(fields) + sum(len(text.encode()) for text in bodies if text)
        account, group = self._account(token), (entry.fields["tool"], entry.fields["agent"], entry.fields.get("code"))
        account.balance -= size + account.report_bytes(*group)
        if len(account.groups) >= _REMEMBERED_GROUPS:
            account.groups.clear()
        account.groups.add(group)

    def add(
        self, token: str, kind: RefusalKind, trace_id: str, estimate: Mapping[str, float], masked: Mapping[str, int]
    ) -> None:
        """Count one refusal. The more kinds are waiting, the less a new one says, so that they stay few."""
        self._mark(True)
        account = self._account(token)
        if kind not in account.counts and account.waiting_bytes >= self._rate * _WITH_LABELS:
            kind = kind._replace(agent=OTHERS)
        if kind not in account.counts and account.waiting_bytes >= self._rate * _WITH_TOOLS:
            kind = RefusalKind(kind.outcome, kind.code)
        if kind not in account.counts:
            account.counts[kind] = _Count(trace_id, self._clock.now())
            account.waiting_bytes += _COUNT_BYTES + account.report_bytes(kind.tool, kind.agent, kind.code)
        account.counts[kind].add(1, estimate, masked)

    async def flush(self, everything: bool = False) -> None:
        """Record the counts that their tokens can pay for, or `everything`. Those that cannot be written are kept."""
        async with self._flushing:
            await self._write_counts(everything)
            await self._record_loss()
            if not (self._owes_gap or any(each.counts for each in self._accounts.values())):
                self._mark(False)

    async def _write_counts(self, everything: bool) -> None:
        written = []
        for token in list(self._accounts):
            account = self._account(token)
            if not account.counts and account.balance >= self._rate:
                del self._accounts[token]
            account.is_overdue = bool(account.counts) and account.balance <= -self._rate * _OVERDRAFT
            if everything or not account.is_overdue:
                counts, account.counts, account.waiting_bytes = account.counts, {}, 0
                for kind, count in counts.items():
                    self.charge(token, encoded(entry := count.entry(token, kind)))
                    written.append((token, kind, count, self._ledger.append(entry)))
        # Cancelling this withdraws no entry, so a flush that a shutdown interrupts loses nothing.
        results = await asyncio.gather(*(durable for *_, durable in written), return_exceptions=True)
        for (token, kind, count, _), result in zip(written, results, strict=True):
            if isinstance(result, AuditUnavailable):
                kept = self._account(token).counts.setdefault(kind, _Count(count.trace_id, count.since))
                kept.add(count.calls, count.estimate, count.masked)
                if everything:
                    log.error("%d refusals of the token %s are not in the record. %s", count.calls, token, result)
