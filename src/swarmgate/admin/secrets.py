"""Setting, listing and deleting secrets. No operation returns a value."""

from swarmgate.admin.context import Admin
from swarmgate.config.references import references
from swarmgate.config.sinks import templates_of
from swarmgate.config.units import Section
from swarmgate.masking.weak import is_weak
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.secrets import apply_secret, users_of


def _used_by(admin: Admin, secret: str) -> list[str]:
    """Connectors by name, then other settings by their place in the file."""
    config = admin.gateway.config
    sinks: dict[str, Section] = {f"audit.sinks.{name}": sink for name, sink in config.audit.sinks.items()}
    sinks |= {f"notify[{number}]": target for number, target in enumerate(config.notify)}
    sections = {**sinks, "telemetry.metrics_token": config.telemetry, "telemetry.traces": config.telemetry.traces}
    templates = {place: templates_of(section) for place, section in sections.items() if section}
    if config.auth.oidc and (console := config.auth.oidc.console):
        templates["auth.oidc.console.client_secret"] = [console.client_secret or ""]
    return users_of(admin.gateway.catalogue, secret) + [
        place for place, texts in templates.items() if any(("secret", secret) in references(text) for text in texts)
    ]


@operation("secrets/set", role="admin")
async def set_secret(admin: Admin, name: str, value: str) -> Json:
    """`used_by` names what uses the secret. `weak` says that it is a common word or a well-known default."""
    await admin.gateway.vault.set(name, value)
    apply_secret(admin.gateway.catalogue, name)
    await admin.spread("secrets")
    await admin.record("secret.set", subject=name)
    return {"name": name, "used_by": _used_by(admin, name), "weak": is_weak(value)}


@operation("secrets/list", role="admin")
async def list_secrets(admin: Admin) -> list[Json]:
    """Each one's `name`, `updated` and `used_by`."""
    return [
        {"name": name, "updated": updated, "used_by": _used_by(admin, name)}
        for name, updated in admin.gateway.vault.updated().items()
    ]


@operation("secrets/rotate", role="admin")
async def rotate_key(admin: Admin) -> Json:
    key = await admin.gateway.vault.rotate()
    await admin.record("vault.rotate", subject=key)
    return {"key": key, "secrets": len(admin.gateway.vault.updated())}


@operation("secrets/delete", role="admin")
async def delete_secret(admin: Admin, name: str) -> Json:
    await admin.gateway.vault.delete(name)
    apply_secret(admin.gateway.catalogue, name)
    await admin.spread("secrets")
    await admin.record("secret.delete", subject=name)
    return {"name": name, "used_by": _used_by(admin, name)}
