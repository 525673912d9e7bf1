"""All outbound HTTP."""

from swarmgate.egress.client import Egress, EgressDenied, TooLarge, origin_of, read_capped

__all__ = ["Egress", "EgressDenied", "TooLarge", "origin_of", "read_capped"]
