"""Changing settings above the file, and going back to the file."""

import json
from dataclasses import asdict
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from swarmgate.admin.context import Admin
from swarmgate.config.models import Config
from swarmgate.config.overrides import Path, applies, value_in_force
from swarmgate.errors import SwarmgateError
from swarmgate.operations import operation
from swarmgate.protocol.jsonrpc import Json
from swarmgate.reload.overrides import Override

_MOST_CHANGES = 100


class OverrideChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: Path
    value: JsonValue
    seen: JsonValue = None  # If it is given, even as null, this must still be the value in force.


def _written(value: object) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _by(admin: Admin, override: Override | None) -> str:
    return f"by {admin.token_names().get(override.actor, override.actor)}" if override else "elsewhere"


@operation("overrides/set", role="admin")
async def set_overrides(
    admin: Admin, changes: Annotated[list[OverrideChange], Field(max_length=_MOST_CHANGES)]
) -> list[Json]:
    """Each change is a `path` of keys and a `value` as the file would hold it. All are made, or none.

    A change with `seen` is refused unless that is still the setting's value, as a report gives it in `in_force`.
    """
    if empty := [each.path for each in changes if each.value is None]:
        raise SwarmgateError(f"{'.'.join(empty[0])} needs a value. To go back to the file's, revert the override.")

    def check(config: Config, stored: list[Override]) -> None:
        by_path = {each.path: each for each in stored}
        conflicts = [
            f"{'.'.join(each.path)} was changed {_by(admin, by_path.get(each.path))} since you looked, "
            f"from {_written(each.seen)} to {_written(now)}. You asked for {_written(each.value)}."
            for each in changes
            if "seen" in each.model_fields_set and (now := value_in_force(config, each.path)) != each.seen
        ]
        if conflicts:
            raise SwarmgateError(" ".join(conflicts))

    async def record() -> None:
        for each in changes:
            await admin.record("override.set", subject=".".join(each.path), value=each.value)

    values, in_file = {each.path: each.value for each in changes}, f"{admin.gateway.config.file}: "
    try:
        await admin.gateway.overrides.change(values, (), admin.actor.id, check, record)
    except SwarmgateError as error:
        # The checks of a reload name the file. It passed them when it was read, so the mistake is in these values.
        if str(error).startswith(in_file):
            raise SwarmgateError(str(error).removeprefix(in_file)) from None
        raise
    await admin.spread("overrides")
    return await list_overrides(admin)


@operation("rules/save", role="admin")
async def save_rule(admin: Admin, name: str, rule: Json, seen: Json | None = None) -> list[Json]:
    """Override or add one rule. `seen` must be the rule of that name in force, or null for a new one."""
    return await set_overrides(admin, [OverrideChange(path=("rules", name), value=rule, seen=seen)])


@operation("overrides/revert", role="admin")
async def revert_override(admin: Admin, path: Path, seen: float | None = None) -> list[Json]:
    """The file's value is in force again. With `seen`, it is refused unless that is the override's `time`."""
    name = ".".join(path)

    def check(config: Config, stored: list[Override]) -> None:
        if (override := next((each for each in stored if each.path == path), None)) is None:
            raise SwarmgateError(f"{name} is not overridden.")
        if seen is not None and seen != override.time:
            raise SwarmgateError(
                f"{name} was changed {_by(admin, override)} since you looked, to {_written(override.value)}."
            )

    await admin.gateway.overrides.change(
        {}, [path], admin.actor.id, check, lambda: admin.record("override.revert", subject=name)
    )
    await admin.spread("overrides")
    return await list_overrides(admin)


@operation("overrides/list", role="viewer")
async def list_overrides(admin: Admin) -> list[Json]:
    """`applies` is false while the file does not have the override's connector."""
    gateway, names = admin.gateway, admin.token_names()
    return [
        asdict(each) | {"actor_name": names.get(each.actor), "applies": applies(gateway.reloader.file, each.path)}
        for each in await gateway.overrides.stored()
    ]
