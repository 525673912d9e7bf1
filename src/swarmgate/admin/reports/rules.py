"""Reports the rules in force with their matches, and replays the one that is being edited."""

import json
from collections import Counter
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

_SHOWN_CALLS, _SHOWN_LENGTH = 20, 200


def _matches(rollups: Rollups, chosen: str | None) -> Json:
    """Count each rule's matches in the period, and find the latest calls that matched the chosen rule, or any."""
    (bounds,) = rollups.sums("tool", [], ["first_id", "last_id"])
    id, payload = audit_records.c.id, audit_records.c.payload
    query = select(id, payload).where(id.between(bounds["first_id"], bounds["last_id"]), payload.contains('"rules":['))
    rows = rollups.connection.execute(query.order_by(id.desc()), execution_options={"yield_per": 500})
    counts: dict[str, Counter[str]] = {"rules": Counter(), "rules_unevaluated": Counter()}
    calls: list[Json] = []
    for batch in rows.partitions():
        found = [each for each in payloads(batch) if each["event"] == CALL and each["time"] >= rollups.window.since]
        for field, counter in counts.items():
            counter.update(name for each in found for name in each.get(field, ()))
        wanted = (each for each in found if chosen is None or chosen in each.get("rules", ()))
        calls += islice(wanted, _SHOWN_CALLS - len(calls))
    add_arguments(rollups.connection, calls, _SHOWN_LENGTH)
    return {"matches": counts["rules"], "unevaluated": counts["rules_unevaluated"], "calls": calls}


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
