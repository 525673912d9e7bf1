"""Where code that is not ours may connect."""

from swarmgate.config.units import Section


class EgressRules(Section):
    allow: tuple[str, ...] | None = None
    """The only hosts that may be called, such as `api.example.com` or `*.example.com`. By default, any public one."""
    private: tuple[str, ...] = ()
    """Each `host:port` that may be called although it is not public."""
