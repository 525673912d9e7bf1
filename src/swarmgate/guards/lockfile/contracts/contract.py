"""A connector's entry in the lockfile, and the types that describe a change to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from swarmgate.protocol.jsonrpc import Json

# This maps each table of definitions to the word for one of them and the field that identifies it.
PARTS = {
    "tools": ("tool", "name"),
    "prompts": ("prompt", "name"),
    "resources": ("resource", "uri"),
    "templates": ("template", "uriTemplate"),
}


class Contract(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    kind: str
    bundle: str | None = None
    credentials: list[str] = Field(default_factory=list)  # These are names, never values.
    hosts: list[str] = Field(default_factory=list)  # The connector is set up to call these hosts.
    egress: list[str] = Field(default_factory=list)  # The connector's code may call these hosts.
    instructions: str | None = None
    tools: dict[str, Json] = Field(default_factory=dict)
    prompts: dict[str, Json] = Field(default_factory=dict)
    resources: dict[str, Json] = Field(default_factory=dict)
    templates: dict[str, Json] = Field(default_factory=dict)
    # These two say what an HTTP API is sent, and `ConnectorListing` describes them. A lockfile of release 0.1.0 has
    # neither, and then they are not compared.
    requests: dict[str, dict[str, str]] = Field(default_factory=dict)
    argument_places: dict[str, dict[str, str]] = Field(default_factory=dict)


class Level(StrEnum):
    COSMETIC = "cosmetic"
    SAFE = "safe"
    RISKY = "risky"
    BREAKING = "breaking"

    def reaches(self, other: "Level") -> bool:
        order = list(Level)
        return order.index(self) >= order.index(other)


class ContractFinding(NamedTuple):
    """One difference, before it is attributed to a part of a connector."""

    level: Level
    what: str
    before: Any = None
    after: Any = None


@dataclass(frozen=True)
class ContractChange:
    connector: str
    part: str  # This is "connector", "instructions", "tool", "prompt", "resource" or "template".
    name: str
    withheld: bool  # This is true if the change keeps its part from agents.
    level: Level
    what: str
    before: Any = None
    after: Any = None


def compare_text(what: str, before: Any, after: Any) -> Iterator[ContractFinding]:
    """Compare text, or a field whose meaning is unknown.

    Any change beyond white space is risky, as it can steer a model.
    """
    if before == after:
        return
    if all(each is None or isinstance(each, str) for each in (before, after)) and _words(before) == _words(after):
        yield ContractFinding(Level.COSMETIC, f"{what} differs only in white space")
    else:
        how = "is new" if before is None else "was removed" if after is None else "was changed"
        yield ContractFinding(Level.RISKY, f"{what} {how}, which can steer a model or its client", before, after)


def _words(text: str | None) -> list[str]:
    return (text or "").split()
