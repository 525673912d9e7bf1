"""Counts again, from the records, the calls that a single gateway's budgets held when it last stopped.

Every answered call has a record, so the counts need no store of their own, and a call does no further write.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from swarmgate.audit import stored
from swarmgate.audit.entry import CALL, REFUSALS
from swarmgate.config.connectors import GATEWAY
from swarmgate.guards.budgets.store import Account
from swarmgate.protocol.refusal import Code
from swarmgate.storage.records.tables import audit_records

RESET = "budget.reset"
_ALL = "all"
_record = audit_records.c


class _Payload(msgspec.Struct):
    event: str
    time: float
    token: str | None = None
    sent: bool = True  # A write that was closed as unknown does not say, and may have been sent.
    code: Any = None
    count: Any = 1
    accounts: Any = ()  # A reset names its accounts, or says `all`.


_decode = msgspec.json.Decoder(_Payload).decode


def counted_calls(
    connection: Connection, accounts_of: Callable[[str, str], Sequence[Account]], now: float
) -> dict[str, tuple[float, Sequence[float]]]:
    """Return, for each account and share, the length of its window and the times of the calls in it, in any order.

    `accounts_of` gives the accounts of a token's call to a connector. Each chain is read from its end, and only as far
    back as the windows of its accounts reach.
    """
    reach = {
        chain: max((each.budget.window for each in accounts_of("", chain)), default=0.0)
        for chain in stored.heads(connection)
    }
    resets: dict[str, int] = {}  # It holds the id of the record of each account's latest reset.
    for id, _, payload in _latest(connection, GATEWAY, max(reach.values(), default=0.0), now):
        if payload.event == RESET:
            for name in [_ALL] if payload.accounts == _ALL else payload.accounts:
                resets.setdefault(name, id)

    times: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    windows: dict[str, float] = {}
    for chain, longest in reach.items():
        for id, age, payload in _latest(connection, chain, longest, now):
            if id < resets.get(_ALL, 0):
                break
            # An open breaker counts none of the calls that it refuses.
            if payload.event not in (CALL, REFUSALS) or payload.code == Code.BUDGET_EXCEEDED:
                continue
            for account in accounts_of(payload.token or "", chain):
                name, share, window = account.name, account.share, account.budget.window
                is_charged = payload.sent or name.startswith("token:")
                if is_charged and age < window and not (resets and id < max(resets.get(name, 0), resets.get(share, 0))):
                    for each in (name, share) if share else (name,):
                        windows[each] = window
                        times[each].extend([now - age] * min(payload.count, account.budget.requests))
    return {name: (windows[name], each) for name, each in times.items()}


def _latest(connection: Connection, chain: str, seconds: float, now: float) -> Iterator[tuple[int, float, _Payload]]:
    """Yield the id, age and payload of a chain's records of the last `seconds`, newest first.

    A step back of the clock counts as no time, as it does in the store.
    """
    query = select(_record.id, _record.payload).where(_record.chain == chain).order_by(_record.seq.desc())
    age, later = 0.0, now
    with connection.execute(query, execution_options={"yield_per": 256}) as rows:
        for id, text in rows:
            try:
                payload = _decode(text)
            except (msgspec.DecodeError, TypeError):  # It is for `audit verify` to report a damaged record.
                continue
            age, later = age + max(0.0, later - payload.time), payload.time
            if age >= seconds:
                return
            yield id, age, payload
