"""Setting, listing and deleting secrets. No act returns a value."""

from swarmgate.access.credentials import secrets_of
from swarmgate.access.oauth.source import entry_name
from swarmgate.admin.acts import Admin, act
from swarmgate.gateway.gateway import Gateway
from swarmgate.protocol.jsonrpc import Json


def _users(gateway: Gateway, secret: str) -> list[str]:
    connectors = gateway.config.connectors.items()
    return [name for name, config in connectors if secret in secrets_of(config) or secret == entry_name(name)]


def apply_secret(gateway: Gateway, secret: str) -> None:
    gateway.catalogue.relist()
    for name in _users(gateway, secret):
        backend = gateway.catalogue.backends[name]
        backend.connector.refresh_credentials()
        backend.health.succeeded()  # its failures may have been for want of this secret
        backend.stale = True
    gateway.catalogue.refresh_due()


@act("secrets/set")
async def set_secret(admin: Admin, name: str, value: str) -> Json:
    await admin.gateway.vault.set(name, value)
    apply_secret(admin.gateway, name)
    await admin.record("secret.set", subject=name)
    return {"name": name, "used_by": _users(admin.gateway, name)}


@act("secrets/list")
async def list_secrets(admin: Admin) -> list[Json]:
    return [
        {"name": name, "updated": updated, "used_by": _users(admin.gateway, name)}
        for name, updated in admin.gateway.vault.updated().items()
    ]


@act("secrets/rotate")
async def rotate_key(admin: Admin) -> Json:
    key = await admin.gateway.vault.rotate()
    await admin.record("vault.rotate", subject=key)
    return {"key": key, "secrets": len(admin.gateway.vault.updated())}


@act("secrets/delete")
async def delete_secret(admin: Admin, name: str) -> Json:
    await admin.gateway.vault.delete(name)
    apply_secret(admin.gateway, name)
    await admin.record("secret.delete", subject=name)
    return {"name": name, "used_by": _users(admin.gateway, name)}
