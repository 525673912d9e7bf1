"""Reports the rules in force with their matches, and replays the one that is being edited."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from sqlalchemy import select

from swarmgate.admin.context import Admin
from swarmgate.admin.overrides import list_overrides
from swarmgate.admin.reports.reading import read_report
from swarmgate.audit.entry import CALL
from swarmgate.config.overrides import named_rule, value_in_force
from swarmgate.errors import SwarmgateError
from swarmgate.guards.rules.admin import replay_rules
from swarmgate.guards.rules.findings import warnings_for
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reports.calls import add_arguments, payloads
from swarmgate.reports.periods import Period
from swarmgate.reports.rollups import Rollups
from swarmgate.storage.records.tables import audit_records

_SHOWN_CALLS, _SHOWN_LENGTH, _BATCH = 20, 200, 100


def _matches(rollups: Rollups, chosen: str | None) -> Json:
    """Count each rule's matches in the period, and find the latest calls that matched the chosen rule, or any."""
    matches, unevaluated = (
        Counter({row["detail"]: row["calls"] for row in rollups.sums(facet, ["detail"], ["calls"])})
        for facet in ("rule", "unevaluated")
    )
    calls = list(islice(_latest(rollups, chosen), _SHOWN_CALLS))
    add_arguments(rollups.connection, calls, _SHOWN_LENGTH)
    return {"matches": matches, "unevaluated": unevaluated, "calls": calls}


def _latest(rollups: Rollups, chosen: str | None) -> Iterator[Json]:
    """Yield the matching calls, newest first. Only the records between each step's first and last match are read."""
    id, payload = audit_records.c.id, audit_records.c.payload
    query = select(id, payload).where(payload.contains('"rules":[')).order_by(id.desc()).limit(_BATCH)
    steps = rollups.sums("rule", ["start"], ["first_id", "last_id"], None, **({"detail": [chosen]} if chosen else {}))
    last = max((step["last_id"] for step in steps), default=0)
    for step in sorted(steps, key=lambda each: -each["last_id"]):
        last = min(last, step["last_id"])
        while batch := rollups.connection.execute(query.where(id.between(step["first_id"], last))).all():
            last = batch[-1].id - 1
            for call in payloads(batch):
                is_wanted = not chosen or chosen in call.get("rules", ())
                if is_wanted and call["event"] == CALL and call["time"] >= rollups.window.since:
                    yield call


async def _replayed(admin: Admin, name: str, fields: Json, seen: str, seconds: float) -> Json:
    admin.authorize("rules/test")
    try:
        rule, looked_at = named_rule(name, {key: value for key, value in fields.items() if value}), json.loads(seen)
    except (SwarmgateError, ValueError) as error:
        return {"error": str(error)}
    (tally,) = (await replay_rules(admin, (rule,), seconds))["rules"]
    warnings = list(map(admin.gateway.maskers.scrub, warnings_for(rule, admin.gateway.catalogue)))
    save = {"name": name, "rule": rule.written(), "seen": looked_at}
    return {**tally, "warnings": warnings, "save": save, "in_force": False}


@operation("reports/rules", role="viewer")
async def rules(
    admin: Admin,
    period: Period = "24h",
    name: str | None = None,
    tools: str = "",
    when: str = "",
    unless: str = "",
    then: str | None = None,
    message: str = "",
    seen: str = "null",
) -> Json:
    """The rules, with their matches. `name` chooses one. With `then`, an admin replays the rule that is given."""
    gateway, name = admin.gateway, name and name.strip()
    report = await read_report(admin, period, lambda rollups: _matches(rollups, name))
    in_force = value_in_force(gateway.config, ("rules", name)) if name else None
    edit, replay = {"tools": [], "when": "", "unless": "", "then": "deny", "message": ""} | (in_force or {}), None
    if then is None:
        seen = json.dumps(in_force)
    else:
        texts = {"when": when, "unless": unless, "then": then, "message": message}
        edit = {key: text.replace("\r\n", "\n").strip() for key, text in texts.items()}
        edit["tools"] = tools.replace(",", " ").split()
        replay = await _replayed(admin, name or "", edit, seen, max(report["now"] - report["since"], 1))
        if "save" in replay and replay["save"]["rule"] == in_force:  # It has been saved, so a next edit starts from it.
            replay["in_force"], seen = True, json.dumps(in_force)
    return report | {
        "rules": [
            rule.model_dump() | {"warnings": list(map(gateway.maskers.scrub, warnings_for(rule, gateway.catalogue)))}
            for rule in gateway.config.rules
        ],
        "edit": edit | {"name": name or "", "seen": seen, "exists": in_force is not None},
        "replay": replay,
        "overrides": [each for each in await list_overrides(admin) if each["path"][0] == "rules"],
    }
