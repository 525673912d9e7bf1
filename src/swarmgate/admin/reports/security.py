"""Reports what was masked, refused, trapped and signed, for the console's Security Posture page."""

from dataclasses import asdict

from sqlalchemy import Connection

from swarmgate.admin.context import Admin
from swarmgate.admin.reports.reading import read_report
from swarmgate.audit import stored
from swarmgate.confinement import refusals
from swarmgate.guards.lockfile.guard import LockfileGuard
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code
from swarmgate.reports.calls import events
from swarmgate.reports.periods import Period, Window
from swarmgate.reports.rollups import MAX_ROWS, Rollups

_MOST_REFUSALS = 2000  # Only this many of the newest records of refused hosts are read.


def last_verification(connection: Connection) -> Json | None:
    return next(iter(events(connection, ["audit.verify"], limit=1)), None)


def refused_hosts(connection: Connection, since: float) -> list[Json]:
    """What sandboxes have refused, by connector and host, with the latest first."""
    rows: dict[tuple[str, str], Json] = {}
    for event in events(connection, [refusals.EVENT], since, _MOST_REFUSALS):
        row = {"connector": event["subject"], "host": event["host"], "entry": event["entry"], "count": 0}
        row = rows.setdefault((event["subject"], event["host"]), row | {"last_time": event["time"]})
        row["count"] += event["count"]
    return list(rows.values())


@operation("reports/security", role="viewer")
async def security(admin: Admin, period: Period = "1h") -> Json:
    """Masked values, egress refusals, sprung traps, differences from the lockfile, and the state of the chains.

    `masks_per_hour` counts the last hour, whatever the period.
    """
    gateway = admin.gateway

    def query(rollups: Rollups) -> Json:
        connection, window, series = rollups.connection, rollups.window, rollups.series("masks")
        masks, denied = sum(step["masks"] for step in series), {"detail": [Code.EGRESS_DENIED.value]}
        hour = Rollups(connection, Window.of("1h", gateway.clock.now()))
        hosts = refused_hosts(connection, window.since)
        return {
            "totals": {
                "masks": masks,
                "masks_per_hour": hour.sums("tool", [], ["masks"])[0]["masks"],
                "egress": rollups.sums("tool", [], ["calls"], None, **denied)[0]["calls"],
                "hosts": sum(row["count"] for row in hosts),
            },
            "series": series,
            "kinds": rollups.sums("kind", ["detail"], ["masks"], "masks"),
            "connectors": rollups.sums("tool", ["connector"], ["masks"], "masks"),
            "agents": rollups.sums("agent", ["token", "agent"], ["masks"], "masks"),
            "egress": rollups.sums("tool", ["connector", "tool"], ["calls", "last_time"], "calls", **denied),
            "hosts": hosts[:MAX_ROWS],
            "traps": events(connection, ["trap"], window.since, MAX_ROWS),
            "chains": {chain: head.seq for chain, head in stored.heads(connection).items()},
            "verified": last_verification(connection),
        }

    lock = gateway.guards[LockfileGuard]
    drift = [asdict(change) for backend in gateway.catalogue.backends.values() for change in lock.drift(backend)]
    return await read_report(admin, period, query) | {
        "lock": {"enforced": lock.locked is not None, "changes": drift},
        "public_key": gateway.installation.authority.public_key,
        "audit_works": gateway.ledger.failure is None,
    }
