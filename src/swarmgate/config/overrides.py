"""Overrides: the settings that an operator can change without editing the file, and how they are applied."""

import glob
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from swarmgate.config.connectors import ConnectorConfig
from swarmgate.config.errors import mistakes, problem_of, show_place
from swarmgate.config.models import Config
from swarmgate.config.policy import Budget, ToolRule
from swarmgate.config.rules import Rule
from swarmgate.config.units import show_duration, show_size
from swarmgate.errors import SwarmgateError

Path = tuple[str, ...]  # These are the keys that lead to a setting in the file.

# Larger numbers do not come back unchanged from SQLite, Redis or a browser, and longer times are past any calendar.
LARGEST_NUMBER = 10**15
_LONGEST_TIME = 3650 * 86400

_BUDGET = ("requests", "window", "cooldown")
_ANYWHERE = [*(f"mask.{key}" for key in ("mode", "keys", "keep")), *(f"budget.{key}" for key in _BUDGET)]
OVERRIDABLE = (
    *_ANYWHERE,
    *(f"budget.{scope}.{key}" for scope in ("per_token", "total") for key in _BUDGET),
    *("prices.input", "prices.output", "limits.result_size"),
    *(f"connectors.*.{key}" for key in (*_ANYWHERE, "max_items", "result_size")),
    *(f"connectors.*.tools.*.{key}" for key in ("hidden", "approve", "price")),
    "rules.*",  # A whole rule is overridden, by its name. A name that the file does not have adds a rule.
)


def check_path(config: Config, path: Path) -> None:
    patterns = (each.split(".") for each in OVERRIDABLE)
    if not any(
        len(each) == len(path) and all(a in ("*", b) for a, b in zip(each, path, strict=True)) for each in patterns
    ):
        raise SwarmgateError(f"{'.'.join(path)} cannot be overridden. These can: {', '.join(OVERRIDABLE)}.")
    if not applies(config, path):
        raise SwarmgateError(f"The file has no connector named {path[1]!r}. Add it there, and reload.")


def check_range(config: Config, path: Path) -> None:
    """Refuse a value that is too large to be stored. `config` has the override applied."""
    if path[0] == "rules":
        return
    value = _parsed_value(config, path)
    if path[-1] in ("window", "cooldown") and value > _LONGEST_TIME:
        raise SwarmgateError(f"{'.'.join(path)}: must be at most {show_duration(_LONGEST_TIME)}")
    if isinstance(value, int | float) and value > LARGEST_NUMBER:
        raise SwarmgateError(f"{'.'.join(path)}: must be at most {LARGEST_NUMBER:,}")


def capped(value: Any) -> Any:
    return min(value, LARGEST_NUMBER) if isinstance(value, int | float) else value


def overridable_paths(connectors: Sequence[str], tools: Mapping[str, Sequence[str]]) -> Iterator[Path]:
    """Yield every path that can be overridden, for these connectors and these tools of theirs, other than rules."""
    for pattern in (tuple(each.split(".")) for each in OVERRIDABLE if each != "rules.*"):
        if pattern[0] != "connectors":
            yield pattern
        elif pattern[2] != "tools":
            yield from (("connectors", name, *pattern[2:]) for name in connectors)
        else:
            for name, own in tools.items():
                yield from (("connectors", name, "tools", tool, pattern[-1]) for tool in own)


def value_in_force(config: Config, path: Path) -> Any:
    """Return a setting's value, inherited or its own, as the file would hold it. It is None if there is none."""
    if path[0] == "rules":
        return next((each.written() for each in config.rules if each.name == path[1]), None)
    value = _parsed_value(config, path)
    if value and path[-1] in ("window", "cooldown"):
        return show_duration(value)
    if value and path[-1] == "result_size":
        return show_size(value)
    return list(value) if isinstance(value, tuple) else capped(value)


def _parsed_value(config: Config, path: Path) -> Any:
    if path[0] == "connectors" and path[2] == "tools":
        return getattr(config.connectors[path[1]].rule_for(path[3]), path[4])
    section, keys = (config.connectors[path[1]], path[2:]) if path[0] == "connectors" else (config, path)
    inner: Any = section
    for key in keys[:-1]:
        inner = getattr(inner, key)
    if isinstance(inner, Budget):
        inner = inner.over(config.budget)
    elif keys == ("mask", "mode"):
        inner = inner.over(config.mask)
    return None if inner is None else getattr(inner, keys[-1])


def applies(config: Config, path: Path) -> bool:
    """Say whether an override has an effect. One for a removed connector has none, but is kept in case it returns."""
    return path[0] != "connectors" or path[1] in config.connectors


def laid_over(config: Config, overrides: Mapping[Path, Any]) -> Config:
    """Return a copy of `config` with the overrides applied."""
    for path, value in overrides.items():
        try:
            if path[0] == "rules":
                config = _with_rule(config, named_rule(path[1], value))
            elif applies(config, path):
                config = _with(config, path, value)
        except ValidationError as invalid:
            raise SwarmgateError(f"{'.'.join(path)}: {problem_of(invalid.errors()[0])}") from None
    return config


def named_rule(name: str, value: Any) -> Rule:
    """Return the rule that an override stands for. `value` has all of its keys but the name."""
    if not isinstance(value, dict) or "name" in value or name != name.strip():
        raise SwarmgateError(f"rules.{name}: give the name without spaces around it, and the other keys as a mapping.")
    try:
        return Rule.model_validate(value | {"name": name})
    except ValidationError as invalid:
        problems = (f"{show_place(place)}: {problem}" for place, problem in mistakes(Rule, invalid, {}))
        raise SwarmgateError(f"rules.{name}: {'; '.join(problems)}") from None


def _with_rule(config: Config, rule: Rule) -> Config:
    by_name = {each.name: each for each in config.rules} | {rule.name: rule}
    return config.model_copy(update={"rules": tuple(by_name.values())})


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
