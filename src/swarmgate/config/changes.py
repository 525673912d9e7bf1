"""Which differences between two configurations a running gateway can take on."""

from dataclasses import dataclass

from pydantic import ValidationError

from swarmgate.config.connectors import ConnectorConfig, OpenApiConfig
from swarmgate.config.errors import problem_of
from swarmgate.config.models import Config
from swarmgate.config.units import Section
from swarmgate.errors import SwarmgateError

# A section that is not named here waits for a restart, so a new one is never reported as applied when it is not.
_LIVE = frozenset(
    {"state", "mask", "budget", "auth", "rules", "flow", "search", "scripts", "notify", "traps", "prices", "telemetry"}
)
_LIVE_AUDIT = frozenset({"bodies", "retention", "sinks"})
# Tables, sockets and timers are made to these at the start. Every other limit is read where it is used.
FIXED_LIMITS = frozenset(
    {"children", "upstream_sessions", "isolates", "bundle_states", "state_keys", "state_reads", "reads_per_agent"}
    | {"connect_timeout", "keep_alive", "keep_alive_outbound", "sweep_interval", "signing_key_lifetime"}
    | {"redis_timeout", "database_timeout", "audit_backlog", "replica_lease", "probe_interval"}
)
# A connector's settings that the gateway applies from outside, so that its children and sessions can stay.
_RULES = frozenset(
    {"prefix", "tools", "mask", "budget", "max_items", "result_size", "root", "trust_keys", "expose"}
    | {"receipts", "disk", "projects", "flow"}
)


@dataclass(frozen=True)
class ApplicableConfig:
    config: Config  # It is what was wanted, with the running value of whatever needs a restart.
    applied: list[str]
    needs_restart: list[str]


def differing(old: Section, new: Section) -> list[str]:
    """A key that is spelled out differs from its default, as it overrides what it would otherwise inherit."""
    before, after = old.model_dump(exclude_unset=True), new.model_dump(exclude_unset=True)
    return [
        name
        for name in type(old).model_fields
        if getattr(old, name) != getattr(new, name)
        or (name in ("mask", "budget") and before.get(name) != after.get(name))
    ]


def reachable(running: Config, wanted: Config) -> ApplicableConfig:
    applied: list[str] = []
    waiting: list[str] = []
    kept: dict[str, object] = {"connectors": dict(wanted.connectors)}
    live_within = {"limits": type(running.limits).model_fields.keys() - FIXED_LIMITS, "audit": _LIVE_AUDIT}
    for name in differing(running, wanted):
        old, new = getattr(running, name), getattr(wanted, name)
        if name in live_within:
            keys = differing(old, new)
            fixed = [key for key in keys if key not in live_within[name]]
            applied += (f"{name}.{key}" for key in keys if key not in fixed)
            waiting += (f"{name}.{key}" for key in fixed)
            kept[name] = new.model_copy(update={key: getattr(old, key) for key in fixed})
        elif name in _LIVE or (name == "tls" and old and new):  # Turning TLS on or off takes a restart.
            applied.append(name)
        elif name != "connectors":
            waiting.append(name)
            kept[name] = old
    try:
        return ApplicableConfig(Config.model_validate(wanted.model_copy(update=kept)), applied, waiting)
    except ValidationError as invalid:
        problem = problem_of(invalid.errors()[0])
        raise SwarmgateError(f"{problem}, and it takes a restart to change {', '.join(waiting)}.") from None


def _fixed_names(config: ConnectorConfig) -> dict[str, set[str]]:
    return {tool: set(rule.fixed) for tool, rule in config.tools.items() if rule.fixed}


def needs_new_connector(old: ConnectorConfig, new: ConnectorConfig) -> bool:
    if isinstance(old, OpenApiConfig) and _fixed_names(old) != _fixed_names(new):
        return True  # Its tools are made around the fields that are fixed.
    return type(old) is not type(new) or not _RULES.issuperset(differing(old, new))
