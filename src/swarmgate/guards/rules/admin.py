"""Trying rules on past calls or on one call. Saving one is an override, and so is in `admin/overrides.py`."""

from dataclasses import asdict, replace
from typing import Annotated

from pydantic import Field

from swarmgate.config.rules import Rules
from swarmgate.connectors.base import Agent
from swarmgate.errors import SwarmgateError
from swarmgate.guards.rules.findings import warnings_for
from swarmgate.guards.rules.guard import RulesGuard
from swarmgate.guards.rules.process import WorkerProcess
from swarmgate.guards.rules.replay import Replay
from swarmgate.guards.rules.rule_set import RuleSet, strictest
from swarmgate.operations import Operator, operation
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.resolve import resolve
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Refusal
from swarmgate.protocol.trace import Trace


@operation("rules/test", role="admin")
async def replay_rules(
    admin: Operator, rules: Rules | None = None, seconds: Annotated[float, Field(gt=0)] = 604800
) -> Json:
    """What `rules`, or else those in force, would have done to the calls of the last `seconds`. Nothing is sent."""
    gateway, guard = admin.gateway, admin.gateway.guards[RulesGuard]
    since = max(gateway.clock.now() - seconds, 0)
    replay = Replay(guard.rules if rules is None else rules, gateway.tokens.all(), since)
    await replay.run(guard.records, gateway.limits)
    tallies = [asdict(each) for each in replay.tallies.values()]
    return {"since": since, "calls": replay.calls, "verdicts": replay.verdicts, "rules": tallies}


@operation("rules/try", role="admin")
async def try_rules(
    admin: Operator,
    name: str,
    arguments: Json | None = None,
    rules: Rules | None = None,
    token: str | None = None,
    agent: str = "",
) -> Json:
    """Each rule's verdict on one call, as if `token` made it. Nothing is sent."""
    gateway = admin.gateway
    rules = gateway.guards[RulesGuard].rules if rules is None else rules
    caller = gateway.tokens.find(token) if token else admin.actor
    params = {"name": name, "arguments": arguments or {}}
    # The arguments are prepared as the actor's own, so that another token's masked values are never restored.
    call = Call(admin.actor, Agent(admin.actor.id), TOOL_CALL, params, Trace.start(), by_operator=True)
    await gateway.catalogue.settle(fully=True)
    try:
        await resolve(call, gateway.catalogue)
        named = RuleSet([rule for rule in rules if rule.names(call.tool.name)], call.tool)
        judged = named.judged if named.rules else None
        call.tool = replace(call.tool, strict=call.tool.strict or bool(judged), judged=judged)
        await gateway.pipeline.arguments.prepare(call)
    except (Refusal, RpcError) as refused:
        raise SwarmgateError(f"The call would be refused before any rule. {refused.message}") from None
    variables = named.variables(call.arguments, caller, agent, gateway.clock.now())
    worker = WorkerProcess(gateway.limits)
    try:
        (found,) = await worker.run([(named.sources, variables)])
    finally:
        await worker.close()
    matches, masker = dict(zip(named.rules, found, strict=True)), gateway.maskers.get(call.tool.connector)
    return {
        "tool": call.tool.name,
        "verdict": strictest(rule for rule, match in matches.items() if match) or "allow",
        "rules": [
            {"name": rule.name, "then": rule.then, "applies": rule in matches, "matches": bool(matches.get(rule))}
            | {"error": masker.text(why, {}) if isinstance(why := matches.get(rule), str) else None}
            | {"warnings": list(map(gateway.maskers.scrub, warnings_for(rule, gateway.catalogue)))}
            for rule in rules
        ],
    }
