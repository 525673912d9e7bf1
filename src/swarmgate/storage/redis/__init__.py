"""A fleet's connection to Redis or Valkey. Only `link` imports the driver, which is an extra."""

from swarmgate.errors import SwarmgateError


class StoreUnavailable(SwarmgateError):
    """Redis gave no answer, or cannot store anything now. What was asked of it may or may not have been done."""
