"""Agents that look stuck: they repeat one call, or run far above their usual rate."""

from collections import Counter, defaultdict
from dataclasses import replace

from sqlalchemy import Connection, func, select

from swarmgate.protocol.jsonrpc import Json
from swarmgate.reports.periods import Window
from swarmgate.reports.rollups import Rollups
from swarmgate.storage.records.tables import audit_bodies, report_index

Flags = dict[tuple[str, str], list[Json]]  # by token and label

RECENT = 300  # seconds within which an agent counts as active
_LATEST_CALLS = 2000
_REPEATS, _SHARE = 10, 0.8  # of the agent's recent calls; one that reads between writes is not stuck
_TIMES_USUAL, _LEAST_RATE, _LEAST_HISTORY = 5, 30, 3  # a factor, calls in a minute, and minutes with calls


def flags_of(connection: Connection, now: float) -> Flags:
    flags: Flags = defaultdict(list)
    _repeats(connection, now, flags)
    _surges(connection, now, flags)
    return flags


def _repeats(connection: Connection, now: float, flags: Flags) -> None:
    """Compares the stored arguments as they are read, so that nothing derived from them outlasts an erasure."""
    c, arguments = report_index.c, audit_bodies.c.arguments
    latest = select(c.id, c.time, c.token, c.agent, c.tool).where(c.event.is_(None)).order_by(c.id.desc())
    calls = latest.limit(_LATEST_CALLS).subquery()
    who, is_recent = (calls.c.token, calls.c.agent), calls.c.time >= now - RECENT
    same = select(*who, calls.c.tool, func.count()).join(audit_bodies, audit_bodies.c.record_id == calls.c.id)
    same = same.where(is_recent, arguments.is_not(None)).group_by(*who, calls.c.tool, arguments)
    if repeated := connection.execute(same.having(func.count() >= _REPEATS)).all():
        counts = connection.execute(select(*who, func.count()).where(is_recent).group_by(*who))
        made = Counter({(token, agent): count for token, agent, count in counts})
        for token, agent, tool, times in repeated:
            if times >= _SHARE * made[token, agent]:
                flags[token, agent].append({"flag": "repeats", "tool": tool, "times": times})


def _surges(connection: Connection, now: float, flags: Flags) -> None:
    """The busiest recent minute, against the mean of the hour's earlier minutes in which the agent called at all."""
    hour = Window.of("1h", now)
    recent, earlier = replace(hour, since=hour.until - RECENT), replace(hour, until=hour.until - RECENT)
    peaks: dict[tuple[str, str], int] = {}
    for row in Rollups(connection, recent).sums("agent", ["token", "agent", "start"], ["calls"], "calls"):
        if row["calls"] >= _LEAST_RATE:
            peaks.setdefault((row["token"], row["agent"]), row["calls"])
    if not peaks:
        return
    only = {"token": {token for token, _ in peaks}, "agent": {agent for _, agent in peaks}}
    for row in Rollups(connection, earlier).sums("agent", ["token", "agent"], ["calls", "steps"], None, **only):
        who, usual = (row["token"], row["agent"]), row["calls"] / row["steps"]
        if row["steps"] >= _LEAST_HISTORY and peaks.get(who, 0) >= _TIMES_USUAL * usual:
            flags[who].append({"flag": "rate", "per_minute": peaks[who], "usual": usual})
