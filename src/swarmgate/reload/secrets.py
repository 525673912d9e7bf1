"""Putting a changed secret to use."""

from typing import TYPE_CHECKING

from swarmgate.auth.credentials import secrets_of
from swarmgate.auth.oauth.source import entry_name

if TYPE_CHECKING:
    from swarmgate.app import Gateway


def users_of(gateway: "Gateway", secret: str) -> list[str]:
    connectors = gateway.config.connectors.items()
    return [name for name, config in connectors if secret in secrets_of(config) or secret == entry_name(name)]


def apply_secret(gateway: "Gateway", secret: str) -> None:
    gateway.catalogue.relist()
    for name in users_of(gateway, secret):
        backend = gateway.catalogue.backends[name]
        backend.connector.refresh_credentials()
        backend.health.succeeded()  # its failures may have been for want of this secret
        backend.stale = True
    gateway.catalogue.refresh_due()


async def sync_secrets(gateway: "Gateway", changed: str | None = None) -> None:
    """Take on what other replicas have stored. One of them may have named an entry that it has `changed`."""
    for name in {*await gateway.vault.sync(), *([changed] if changed else ())}:
        apply_secret(gateway, name)
