"""What `check` says about a fleet's Redis."""

from contextlib import suppress

from redis.exceptions import RedisError, ResponseError

from swarmgate.config.limits import Limits
from swarmgate.storage.redis.link import RedisLink

_NEEDED = {
    "appendonly": ("yes", "a restart loses audit events of calls that were answered"),
    "appendfsync": ("always", "a crash can lose audit events of calls that were answered"),
    "no-appendfsync-on-rewrite": ("no", "a crash during a rewrite can lose audit events of calls that were answered"),
    "maxmemory-policy": ("noeviction", "it can drop audit events and shared state when its memory is full"),
}
_TOO_SMALL = (
    "Redis can fill up with audit events while PostgreSQL is down, and then stays full; "
    "set maxmemory to at least twice limits.audit_backlog"
)


async def check_redis(link: RedisLink, limits: Limits) -> tuple[list[str], list[str]]:
    """The errors and the warnings about a Redis's reach and durability."""
    try:
        await link.client.ping()
        with suppress(ResponseError):  # Hosted services often turn CONFIG off.
            found = {name: (await link.client.config_get(name)).get(name) for name in (*_NEEDED, "maxmemory")}
            warnings = [
                f"Redis is not durable: {name} is {found[name]}, so {harm}; set {name} {value}"
                for name, (value, harm) in _NEEDED.items()
                if found[name] != value
            ]
            if 0 < int(found["maxmemory"] or 0) < 2 * limits.audit_backlog:
                warnings.append(_TOO_SMALL)
            return [], warnings
    except (RedisError, OSError) as error:
        return [f"Redis at {link.address} is unavailable: {error}"], []
    needed = ", ".join(f"{name} {value}" for name, (value, _) in _NEEDED.items())
    return [], [f"Redis does not show its settings, so it may not be durable; it needs {needed}"]
