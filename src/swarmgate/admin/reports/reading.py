"""What every report does: catch up with the records, read at one moment, and give tokens their names."""

from collections.abc import Callable
from dataclasses import asdict

from swarmgate.admin.operations import Admin
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reports.periods import Period, Window
from swarmgate.reports.rollups import Rollups


async def read(admin: Admin, period: Period, work: Callable[[Rollups], Json]) -> Json:
    gateway = admin.gateway
    behind = await gateway.follower.catch_up(busy=bool(gateway.pipeline.running))
    now = gateway.clock.now()
    window = Window.of(period, now)
    found = await gateway.installation.records.read(lambda connection: work(Rollups(connection, window)))
    names = admin.token_names()
    for rows in found.values():
        for row in rows if isinstance(rows, list) else [rows]:
            if isinstance(row, dict) and isinstance(token := row.get("token"), str):
                row["token_name"] = names.get(token, token)
    return {"period": period, "now": now, **asdict(window), "behind": behind, **found}
