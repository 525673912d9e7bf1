"""The acts that only look. Each page of the console shows the answer of one of them."""

from swarmgate.admin.reports import agents, calls, controls, overview, security, tokens, traffic

__all__ = ["agents", "calls", "controls", "overview", "security", "tokens", "traffic"]
