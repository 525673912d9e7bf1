"""Reports the rules in force with their matches, and replays the one that is being edited."""

import json
from collections import Counter
from contextlib import suppress

from swarmgate.admin.context import Admin
from swarmgate.admin.overrides import list_overrides
from swarmgate.admin.reports.reading import read_report
from swarmgate.config.overrides import named_rule, value_in_force
from swarmgate.errors import SwarmgateError
from swarmgate.guards.rules.admin import replay_rules
from swarmgate.guards.rules.findings import warnings_for
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json, RpcError, decode
from swarmgate.reports.calls import add_arguments, matched_by
from swarmgate.reports.periods import Period
from swarmgate.reports.rollups import Rollups

_SHOWN_CALLS, _SHOWN_LENGTH = 20, 200


def _matches(rollups: Rollups, chosen: str | None) -> Json:
    """Count each rule's matches in the period, and find the latest calls that matched the chosen rule, or any."""
    matches, unevaluated = (
        Counter({row["detail"]: row["calls"] for row in rollups.sums(facet, ["detail"], ["calls"])})
        for facet in ("rule", "unevaluated")
    )
    calls = matched_by(rollups, chosen or None, _SHOWN_CALLS)
    add_arguments(rollups.connection, calls, _SHOWN_LENGTH)
    return {"matches": matches, "unevaluated": unevaluated, "calls": calls}


def _seen_rule(text: str, max_depth: int) -> Json | None:
    """Return the rule that an edit began from, which the form carries as JSON. It is None for a new rule."""
    with suppress(RpcError):
        if isinstance(seen := decode(text.encode(), max_depth), dict | None):
            return seen
    raise SwarmgateError("seen: must be the rule that the edit began from, as JSON, or null. Open the rule again.")


async def _replayed(admin: Admin, name: str, fields: Json, seen: str, seconds: float) -> Json:
    admin.authorize("rules/test")
    try:
        looked_at = _seen_rule(seen, admin.gateway.limits.json_depth)
        rule = named_rule(name, {key: value for key, value in fields.items() if value})
    except SwarmgateError as error:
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
