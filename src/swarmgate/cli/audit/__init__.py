"""`swarmgate audit`. All of its commands work while a gateway runs."""

from swarmgate.cli.audit import erase as removal
from swarmgate.cli.audit import listing, proof, seal, sinks

__all__ = ["listing", "proof", "removal", "seal", "sinks"]
