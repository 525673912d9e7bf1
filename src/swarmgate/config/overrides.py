"""Overrides: the settings that an operator can change without editing the file, and how they are applied."""

import glob
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from swarmgate.config.connectors import ConnectorConfig
from swarmgate.config.models import Config
from swarmgate.config.policy import Budget, ToolRule
from swarmgate.errors import SwarmgateError

Path = tuple[str, ...]  # These are the keys that lead to a setting in the file.

_BUDGET = ("requests", "window", "cooldown")
_ANYWHERE = [*(f"mask.{key}" for key in ("mode", "keys", "keep")), *(f"budget.{key}" for key in _BUDGET)]
OVERRIDABLE = (
    *_ANYWHERE,
    *(f"budget.{scope}.{key}" for scope in ("per_token", "total") for key in _BUDGET),
    *("prices.input", "prices.output", "limits.result_size"),
    *(f"connectors.*.{key}" for key in (*_ANYWHERE, "max_items", "result_size")),
    *(f"connectors.*.tools.*.{key}" for key in ("hidden", "approve", "price")),
)


def check_path(config: Config, path: Path) -> None:
    patterns = (each.split(".") for each in OVERRIDABLE)
    if not any(
        len(each) == len(path) and all(a in ("*", b) for a, b in zip(each, path, strict=True)) for each in patterns
    ):
        raise SwarmgateError(f"{'.'.join(path)} cannot be overridden. These can: {', '.join(OVERRIDABLE)}.")
    if not applies(config, path):
        raise SwarmgateError(f"The file has no connector named {path[1]!r}. Add it there, and reload.")


def applies(config: Config, path: Path) -> bool:
    """Say whether an override has an effect. One for a removed connector has none, but is kept in case it returns."""
    return path[0] != "connectors" or path[1] in config.connectors


def laid_over(config: Config, overrides: Mapping[Path, Any]) -> Config:
    """Return a copy of `config` with the overrides applied."""
    for path, value in overrides.items():
        try:
            config = _with(config, path, value) if applies(config, path) else config
        except ValidationError as invalid:
            problem = invalid.errors()[0]["msg"].removeprefix("Value error, ")
            raise SwarmgateError(f"{'.'.join(path)}: {problem}") from None
    return config


def _with(section: Any, path: Path, value: Any) -> Any:
    key, *rest = path
    if isinstance(section, dict):
        key = key if key in section else glob.escape(key)  # A tool's own name must not act as a pattern.
        return section | {key: _with(section.get(key, ToolRule()), tuple(rest), value)}
    if rest:
        inner = getattr(section, key)
        return section.model_copy(update={key: _with(Budget() if inner is None else inner, tuple(rest), value)})
    model = ConnectorConfig if isinstance(section, ConnectorConfig) else type(section)
    return section.model_copy(update={key: getattr(model.model_validate({key: value}), key)})
