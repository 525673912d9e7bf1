"""A connector's entry in the lockfile."""

from pydantic import BaseModel, ConfigDict, Field

from swarmgate.protocol.jsonrpc import Json

# Each table of definitions, with what one of them is called and the field that identifies it.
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
    credentials: list[str] = Field(default_factory=list)  # names, never values
    hosts: list[str] = Field(default_factory=list)  # that it is set up to call
    egress: list[str] = Field(default_factory=list)  # that its code may call
    instructions: str | None = None
    tools: dict[str, Json] = Field(default_factory=dict)
    prompts: dict[str, Json] = Field(default_factory=dict)
    resources: dict[str, Json] = Field(default_factory=dict)
    templates: dict[str, Json] = Field(default_factory=dict)
