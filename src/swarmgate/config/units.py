"""The base of every section, and the values that are written with a unit."""

import math
import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_BYTES = {"gb": 1024**3, "mb": 1024**2, "kb": 1024, "b": 1}
_QUANTITY = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*([a-z%]+)\s*")


def _quantity(value: Any, units: dict[str, Any], kind: str, examples: str) -> float:
    match = _QUANTITY.fullmatch(str(value).lower().replace("ib", "b"))
    if not match or match[2] not in units:
        raise ValueError(f"is not {kind}; write a number and a unit, such as {examples}")
    if not float(match[1]):
        raise ValueError("must be more than zero")
    return float(float(match[1]) * units[match[2]])


def parse_duration(value: Any) -> float:
    return _quantity(value, _SECONDS, "a duration", "30s, 5m, 24h or 7d")


def parse_size(value: Any) -> int:
    return math.ceil(_quantity(value, _BYTES, "a size", "256KB or 10MB"))


def parse_share(value: Any) -> float:
    if (share := _quantity(value, {"%": 1}, "a percentage", "75%") / 100) > 1:
        raise ValueError("must be at most 100%")
    return share


def show_duration(seconds: float) -> str:
    unit = next((unit for unit, size in _SECONDS.items() if seconds >= size and seconds % size == 0), "s")
    return f"{seconds / _SECONDS[unit]:g}{unit}"


def show_size(size: int) -> str:
    unit = next((unit for unit, each in _BYTES.items() if size >= each), "b")
    return f"{size / _BYTES[unit]:.4g}{unit.upper()}"


def _fold(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(parse_duration)]  # A duration is held in seconds.
Size = Annotated[int, BeforeValidator(parse_size)]  # A size is held in bytes, and 1KB is 1,024.
Share = Annotated[float, BeforeValidator(parse_share)]  # A share is held as a fraction of 1.
AnyCase = BeforeValidator(_fold)
OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)  # One item needs no brackets.

# This marks a setting whose default allows more than a value would, such as a list of the only things allowed.
NotBlank = object()


class Section(BaseModel):
    # The fields' docstrings are read by `docs/generate.py`. Having pydantic read them would slow every start.
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, value: Any) -> Any:
        """Treat a known key whose lines are all commented out as if it were absent, unless it is `NotBlank`."""
        if isinstance(value, dict):
            for key in (key for key, item in value.items() if item is None and key in cls.model_fields):
                if NotBlank in cls.model_fields[key].metadata:
                    raise ValueError(f"{key} is blank; fill it in, or remove it to do without that limit")
            return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}
        return {} if value is None else value


def written(text: str) -> Any:
    """Mark a default that is spelled as a user would write it, and is parsed as their value would be."""
    return text
