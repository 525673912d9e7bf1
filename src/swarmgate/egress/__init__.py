"""All outbound HTTP."""

from swarmgate.egress.client import Egress, EgressDenied, TooLarge, origin_of, read_capped
from swarmgate.egress.exchange import Response

__all__ = ["Egress", "EgressDenied", "Response", "TooLarge", "origin_of", "read_capped"]
