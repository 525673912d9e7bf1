"""The models of a manifest, which is a connector written in YAML, in MCP Fusion's format."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from swarmgate.config.units import AnyCase, NotBlank, Section

_EXTRACT = re.compile(r"[^\[\]{}]+|[^\[\]{}]*\[\]\.\{[^\[\]{}]+\}")


def _check_extract(path: str) -> str:
    if not _EXTRACT.fullmatch(path.strip()):
        raise ValueError("is written as a.b.0 or as items[].{id, owner.name}")
    return path.strip()


def _check_version(version: str) -> str:
    if version.strip() not in ("1", "1.0"):
        raise ValueError('must be "1.0", the version of the format')
    return version


Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda text: str(text).strip().upper())
]
Name = Annotated[str, Field(min_length=1)]


class ManifestCapabilities(Section):
    """What the author says that the server offers. As in MCP Fusion, what the manifest defines decides that."""

    tools: bool | None = None
    resources: bool | None = None
    prompts: bool | None = None
    sampling: bool | None = None
    elicitation: bool | None = None


class ManifestServer(Section):
    name: str
    capabilities: ManifestCapabilities = ManifestCapabilities()
    description: str | None = None
    instructions: str | None = None


class ManifestSecret(Section):
    label: str
    type: str
    required: bool
    description: str | None = None
    sensitive: bool = False
    placeholder: str | None = None
    docs_url: str | None = None
    group: str | None = None


class ManifestAuth(Section):
    type: Annotated[Literal["none", "bearer", "basic", "custom_header"], AnyCase]
    token: str = ""
    username: str = ""
    password: str = ""
    header_name: str = "X-API-Key"
    header_value: str = ""

    @model_validator(mode="after")
    def _complete(self) -> "ManifestAuth":
        needed = {"bearer": "token", "basic": "username", "custom_header": "header_value"}.get(self.type)
        if needed and not getattr(self, needed):
            raise ValueError(f"the type {self.type} needs {needed}")
        return self


class ManifestRetry(Section):
    max_attempts: Annotated[int, Field(ge=1, le=10)]
    backoff_ms: NonNegativeInt


class ManifestConnection(Section):
    type: Annotated[Literal["rest"], AnyCase]
    base_url: str
    headers: dict[str, str] = Field(default_factory=dict)
    timeout_ms: PositiveInt | None = None
    retry: ManifestRetry | None = None
    auth: ManifestAuth | None = None


class ManifestParameter(Section):
    type: Annotated[Literal["string", "number", "boolean"], AnyCase]
    required: bool
    description: str | None = None
    enum: Annotated[tuple[str, ...] | None, NotBlank] = None
    default: str | None = None

    def typed(self, text: str) -> Any:
        """Convert a default or an enum's value from text to the parameter's type."""
        if self.type == "string":
            return text
        shape = r"true|false" if self.type == "boolean" else r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d{1,2})?"
        if not re.fullmatch(shape, plain := text.strip().lower(), re.ASCII):
            raise ValueError(f"its default and each value of its enum must be a {self.type}")
        return json.loads(plain)

    @model_validator(mode="after")
    def _consistent(self) -> "ManifestParameter":
        options = [self.typed(each) for each in self.enum or ()]
        if self.default is not None and self.typed(self.default) not in options and options:
            raise ValueError("its default is not in its enum")
        return self


class Annotations(Section):
    readOnlyHint: bool | None = None
    destructiveHint: bool | None = None
    idempotentHint: bool | None = None
    openWorldHint: bool | None = None


class Execute(Section):
    """The HTTP request that a tool makes."""

    connection: str
    method: Method
    path: str
    query: dict[str, str | list[str]] = Field(default_factory=dict)
    body: Any = None


class ManifestResponse(Section):
    extract: Annotated[tuple[Annotated[str, AfterValidator(_check_extract)], ...], NotBlank] = ()
    rename: dict[str, str] = Field(default_factory=dict)
    max_items: PositiveInt | None = None


class ManifestTool(Section):
    name: Name
    description: str
    instruction: str | None = None
    rules: tuple[str, ...] = ()
    tag: str | None = None
    annotations: Annotations = Annotations()
    parameters: dict[str, ManifestParameter] = Field(default_factory=dict)
    execute: Execute
    response: ManifestResponse = ManifestResponse()


class Source(Section):
    """Where a resource's content comes from."""

    type: Annotated[Literal["static", "fetch", "connection"], AnyCase]
    content: str = ""
    url: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    connection: str = ""
    method: Method = "GET"
    path: str = ""

    @model_validator(mode="after")
    def _complete(self) -> "Source":
        needed = {"static": {"content"}, "fetch": {"url"}, "connection": {"connection", "path"}}[self.type]
        if missing := needed - self.model_fields_set:
            raise ValueError(f"the type {self.type} needs {' and '.join(sorted(missing))}")
        return self


class Cache(Section):
    ttl_seconds: NonNegativeInt


class ManifestResource(Section):
    name: Name
    uri: Name
    description: str | None = None
    mime_type: str | None = None
    response: ManifestResponse = ManifestResponse()
    cache: Cache | None = None
    execute: Source


class PromptArgument(Section):
    type: str
    required: bool
    description: str | None = None


class PromptMessage(Section):
    role: Annotated[Literal["user", "assistant", "system"], AnyCase]
    content: str


class Prompt(Section):
    name: Name
    description: str | None = None
    arguments: dict[str, PromptArgument] = Field(default_factory=dict)
    messages: tuple[PromptMessage, ...]


class Dlp(Section):
    """The manifest's settings for masking (data loss prevention)."""

    enabled: bool
    patterns: tuple[str, ...] = ()


class Finops(Section):
    """The manifest's limits on the size of results."""

    enabled: bool
    max_array_items: PositiveInt | None = None
    max_payload_bytes: PositiveInt | None = None
    toon_compression: bool = False


class CircuitBreaker(Section):
    enabled: bool
    threshold: PositiveInt = 5
    reset_seconds: PositiveInt = 60


class Lifecycle(Section):
    idle_timeout_minutes: PositiveInt | None = None
    max_connections: PositiveInt | None = None


class ManifestSettings(Section):
    dlp: Dlp | None = None
    finops: Finops | None = None
    exposition: Annotated[str, AnyCase] = "flat"
    circuit_breaker: CircuitBreaker | None = None
    lifecycle: Lifecycle | None = None


class Manifest(Section):
    version: Annotated[str, AfterValidator(_check_version)]
    server: ManifestServer
    secrets: dict[str, ManifestSecret] = Field(default_factory=dict)
    connections: dict[str, ManifestConnection] = Field(default_factory=dict)
    tools: tuple[ManifestTool, ...] = ()
    resources: tuple[ManifestResource, ...] = ()
    prompts: tuple[Prompt, ...] = ()
    settings: ManifestSettings = ManifestSettings()
