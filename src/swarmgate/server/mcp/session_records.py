"""Records that sessions open and end, at a bounded rate for each token. No budget stops a client that opens many."""

from collections import Counter
from contextlib import suppress

from swarmgate.audit.ledger import AuditUnavailable
from swarmgate.auth.tokens import Token
from swarmgate.gateway import Gateway

WINDOW = 60.0
PER_WINDOW = 200  # A replica writes this many of one token's session records in a window, and counts the rest.


class SessionRecords:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._window_ends = 0.0
        self._written: Counter[str] = Counter()
        self._counted: dict[str, Counter[str]] = {}  # For each token, this counts the events that have no record yet.

    async def record(self, event: str, token: Token, **fields: object) -> None:
        """Record `session.open` or `session.end`, or count it. Raises `AuditUnavailable`."""
        if (now := self._gateway.clock.monotonic()) >= self._window_ends:
            self._written, self._window_ends = Counter(), now + WINDOW
        if self._written[token.id] < PER_WINDOW:
            self._written[token.id] += 1
            await self._gateway.record(event, token, **fields)
            return
        if token.id not in self._counted:
            self._counted[token.id] = Counter()
            self._gateway.tasks.spawn(self._record_counts(token))
        self._counted[token.id][event] += 1

    async def _record_counts(self, token: Token) -> None:
        try:
            await self._gateway.clock.sleep(WINDOW)
        finally:  # A shutdown cancels the wait, and the counts are still written.
            counts = self._counted.pop(token.id)
            with suppress(AuditUnavailable):  # The ledger reports its own failures.
                await self._gateway.record(
                    "session.count", token, opened=counts["session.open"], ended=counts["session.end"]
                )
