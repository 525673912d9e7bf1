"""Setting, listing and deleting secrets. No act returns a value."""

from swarmgate.admin.acts import Admin, act
from swarmgate.gateway.secrets import apply_secret, users_of
from swarmgate.protocol.jsonrpc import Json


@act("secrets/set")
async def set_secret(admin: Admin, name: str, value: str) -> Json:
    await admin.gateway.vault.set(name, value)
    apply_secret(admin.gateway, name)
    await admin.spread("secrets")
    await admin.record("secret.set", subject=name)
    return {"name": name, "used_by": users_of(admin.gateway, name)}


@act("secrets/list")
async def list_secrets(admin: Admin) -> list[Json]:
    return [
        {"name": name, "updated": updated, "used_by": users_of(admin.gateway, name)}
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
    await admin.spread("secrets")
    await admin.record("secret.delete", subject=name)
    return {"name": name, "used_by": users_of(admin.gateway, name)}
