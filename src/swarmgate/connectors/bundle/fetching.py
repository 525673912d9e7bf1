"""A bundle's `fetch`, through the egress guard."""

from swarmgate.config.connectors import BundleConfig
from swarmgate.connectors.base import Host
from swarmgate.sandbox.effects import Fetch, Fetched, FetchFailed


async def guarded_fetch(name: str, config: BundleConfig, host: Host, request: Fetch) -> Fetched:
    raise FetchFailed("EGRESS_DENIED", f"{name} may not reach the network")
