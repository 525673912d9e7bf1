"""What stands behind the gateway. `base` is the one interface; each kind of connector has its own module."""

from dataclasses import replace

from swarmgate.config.connectors import (
    A2aConfig,
    BundleConfig,
    ConnectorConfig,
    ManifestConfig,
    McpConfig,
    OpenApiConfig,
)
from swarmgate.connectors.base import Connector, ConnectorContext


def build(name: str, config: ConnectorConfig, host: ConnectorContext) -> Connector:
    host = replace(host)
    if isinstance(config, McpConfig):
        from swarmgate.connectors.mcp.connector import McpConnector

        return McpConnector(name, config, host)
    if isinstance(config, BundleConfig):
        from swarmgate.connectors.bundle.connector import BundleConnector

        return BundleConnector(name, config, host)
    if isinstance(config, ManifestConfig):
        from swarmgate.connectors.manifest.connector import ManifestConnector

        return ManifestConnector(name, config, host)
    if isinstance(config, OpenApiConfig):
        from swarmgate.connectors.openapi.connector import OpenApiConnector

        return OpenApiConnector(name, config, host)
    if isinstance(config, A2aConfig):
        from swarmgate.connectors.a2a.connector import A2aConnector

        return A2aConnector(name, config, host)
    raise TypeError(f"no connector is built from {type(config).__name__}")
