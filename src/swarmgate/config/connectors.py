"""The `connectors` section. Each kind is a model, chosen by the one key that says where the connector is."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PositiveInt,
    SerializerFunctionWrapHandler,
    Tag,
    model_serializer,
    model_validator,
)

from swarmgate.config.egress import EgressRules
from swarmgate.config.policy import Budget, Mask, ToolRule
from swarmgate.config.references import Template, UrlTemplate
from swarmgate.config.rules import FlowTags
from swarmgate.config.sandbox import FolderOrCaller, SandboxConfig
from swarmgate.config.signin import OAuth
from swarmgate.config.units import AnyCase, NotBlank, OneOrMany, Section, Size

GATEWAY = "gateway"
EGRESS_VARIABLE = "SWARMGATE_EGRESS"  # This variable carries `egress`, as JSON, to a connector on the SDK.
Sharing = Literal["agent", "token", "shared"]

# The values of these keys are `Template`s, whose references are filled in only when they are used.
OUTBOUND = frozenset({"command", "args", "env", "url", "base_url", "a2a", "headers", "oauth", "delegation", "secrets"})

_NAME = re.compile(r"[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*")
_MAX_NAME = 32  # This leaves half of a 64-character tool name for the tool.


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise ValueError(f"a connector's name is at most {_MAX_NAME} letters and digits, joined by single - or _")
    if name.lower() == GATEWAY:
        raise ValueError(f"the name {GATEWAY!r} is the gateway's own; choose another")
    return name


ConnectorName = Annotated[str, BeforeValidator(str), AfterValidator(check_name)]
Words = Annotated[tuple[str, ...], OneOrMany]
Folders = Annotated[tuple[Path, ...], OneOrMany]


@lru_cache(maxsize=256)
def _globs(names: tuple[str, ...]) -> list[str]:
    """Return the names that can match another name. A file may have a rule for each of thousands of tools."""
    return [name for name in names if any(mark in name for mark in "*?[")]


class DelegationConfig(Section):
    secret: Template
    """Signs a token for each request, which tells the connector the agent, the intent and the carried state."""
    person: bool = False
    """The token also names a signed-in caller, by their provider's issuer and subject."""


class ConnectorConfig(Section):
    """What every kind of connector takes."""

    kind: ClassVar[str]

    projects: Annotated[Folders | None, NotBlank] = None
    """Offer it only to agents whose `swarmgate stdio` works in or under one of these folders."""
    prefix: bool = True
    """List tools and prompts as `connector__name`."""
    tools: dict[str, ToolRule] = Field(default_factory=dict)
    """Rules by the connector's own tool name. Globs are allowed; an exact name wins, then the later glob."""
    mask: Mask = Mask()
    """Masking rules for this connector, which are added to the top-level `mask`."""
    budget: Budget = Budget()
    """This connector's budget. What it leaves out comes from the top-level `budget`."""
    max_items: PositiveInt | None = None
    """The most items of a list on one page of a result. The rest come from `gateway__more`."""
    result_size: Size | None = None
    """Overrides `limits.result_size`."""
    sharing: Annotated[Sharing | None, AnyCase] = None
    """Who gets their own session, child or isolate. By default `agent` (HTTP), `token` (stdio), `shared` (bundle)."""
    root: Path = Path()
    """The folder from which a relative path in a key's `{name|path}` starts. With `cwd: caller`, this is itself
    relative to the agent's folder."""
    trust_keys: bool = False
    """Accept the keys of shared state that the connector declares for itself. They can hold up other connectors."""
    receipts: bool = False
    """Give a receipt for each read, and check writes against it. This keeps apart subagents that share a label."""
    expose: Annotated[Literal["flat", "search", "handoff"], AnyCase] = "flat"
    """`flat` lists its tools. `search` leaves them out of the list, for agents to look up. With `handoff`, agents reach
    them through `gateway__handoff`."""
    flow: FlowTags | None = None
    """The flow tags of its resources, prompts and notifications. By default, all that its tools have."""
    delegation: DelegationConfig | None = None
    """Send a signed delegation token with every request."""

    def rule_for(self, tool: str) -> ToolRule:
        """Merge the rules that match a tool. Later globs override earlier ones, and its exact name overrides all."""
        globs = [self.tools[glob] for glob in _globs(tuple(self.tools)) if glob != tool and fnmatchcase(tool, glob)]
        merged = ToolRule()
        for rule in [*globs, self.tools[tool]] if tool in self.tools else globs:
            settings = {name: getattr(rule, name) for name in rule.model_fields_set}
            if rule.fixed or merged.fixed:  # A narrower rule never frees an argument that a wider one has fixed.
                settings["fixed"] = merged.fixed | rule.fixed
            if merged.flow:  # Nor does it take a tag away, unless it names that tag in `flow_except`.
                kept = (tag for tag in merged.flow if tag not in rule.flow_except)
                settings["flow"] = tuple(dict.fromkeys((*kept, *rule.flow)))
            merged = merged.model_copy(update=settings)
        return merged


class McpConfig(ConnectorConfig):
    era: Annotated[Literal["modern", "legacy"] | None, AnyCase] = None
    """The protocol era to speak. By default it is detected."""


class ChildConfig(McpConfig):
    env: dict[str, Template] = Field(default_factory=dict)
    """Environment variables for it. It also gets PATH, HOME, USER and those for the locale, the temporary folder,
    proxies and certificate authorities."""
    inherit_env: Annotated[Literal["caller", "none"], AnyCase] = "none"
    """`caller` also gives it the environment of the agent's `swarmgate stdio`, and implies `sharing: agent`."""
    cwd: FolderOrCaller = Path()
    """The folder that it starts in. `caller` is that of the agent's `swarmgate stdio`, and implies `sharing: agent`."""
    concurrent: bool = False
    """Let calls that are not queries overlap. Many stdio servers lose writes when they do."""
    roots: Annotated[Literal["caller", "none"], AnyCase] = "none"
    """`caller` passes the client's roots on. They replace the folder limit of a filesystem server."""
    sandbox: SandboxConfig | None = None
    """Confine it to its own program and to the folders and hosts listed here. `{}` allows none."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_blank_sandbox(cls, value: Any) -> Any:
        """If a blank `sandbox` meant the default, commenting out its last line would set the server free."""
        if isinstance(value, dict) and value.get("sandbox", ()) is None:
            raise ValueError("sandbox is blank; write sandbox: {} to allow nothing, or remove it to allow everything")
        return value

    @model_serializer(mode="wrap")
    def _write_no_blank_sandbox(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in write(self).items() if key != "sandbox" or value is not None}

    @property
    def follows_caller(self) -> bool:
        """Whether its children take their folder or their environment from their agents."""
        return "caller" in (self.cwd, self.inherit_env) or bool(self.sandbox and self.sandbox.follows_caller)

    def folder_for(self, agents: Path | None, resolve: Callable[[Path], Path]) -> Path:
        """Where a child starts, given its agent's folder if that is known. `resolve` is `Config.path`."""
        if isinstance(self.cwd, Path):
            return resolve(self.cwd)
        return agents or next(filter(Path.is_dir, map(resolve, self.projects or ())), resolve(Path()))

    @model_validator(mode="after")
    def _callers_do_not_share(self) -> Self:
        if self.follows_caller and "sharing" in self.model_fields_set and self.sharing != "agent":
            setting = "cwd" if self.cwd == "caller" else "inherit_env" if self.inherit_env == "caller" else "sandbox"
            raise ValueError(f"{setting}: caller gives each agent its own child, so remove sharing: {self.sharing}")
        return self


class CommandConfig(ChildConfig):
    kind = "command"

    command: Template
    """The program that runs an MCP server on stdio. It is looked up on PATH."""
    args: tuple[Template, ...] = ()
    """Its arguments."""
    disk: bool = False
    """Let the disk decide whether a `{name|path}` key is stale. The server must see the gateway's own files."""


class PythonConfig(ChildConfig):
    kind = "python"

    python: Path
    """A file that defines one `swarmgate.sdk.Connector`. It runs as a child process."""
    interpreter: Path | None = None
    """The Python of another environment, in which Swarmgate is installed. By default, the gateway's own."""
    secrets: dict[str, Template] = Field(default_factory=dict)
    """Values for its `context.secrets`."""
    egress: Annotated[EgressRules, NotBlank] = EgressRules()
    """Where its `context.http` may go."""
    era: Annotated[Literal["modern", "legacy"] | None, AnyCase] = "modern"
    """The protocol era to speak."""
    sharing: Annotated[Sharing | None, AnyCase] = "shared"
    """Who gets a child of their own."""
    concurrent: bool = True
    """Let calls that are not queries overlap."""
    trust_keys: bool = True
    """Accept the keys of shared state that its tools declare."""


class UrlConfig(McpConfig):
    kind = "url"

    url: UrlTemplate
    """An MCP server on Streamable HTTP or the older SSE transport."""
    headers: dict[str, Template] = Field(default_factory=dict)
    """Sent with every request to it."""
    oauth: OAuth | None = None
    """Get its `Authorization` header from an OAuth provider."""
    roots: Annotated[Literal["caller", "none"], AnyCase] = "caller"
    """`none` withholds the client's roots."""


class BundleConfig(ConnectorConfig):
    kind = "bundle"

    bundle: Path
    """One script of untrusted JavaScript, which runs in an isolate. A deployed version takes its place."""
    secrets: dict[str, Template] = Field(default_factory=dict)
    """Values that it is given. With any, it reaches only the hosts that `egress` lists."""
    egress: Annotated[EgressRules, NotBlank] = EgressRules()
    """Where its `fetch` may go."""


class RestConfig(ConnectorConfig):
    secrets: dict[str, Template] = Field(default_factory=dict)
    """Values by the name that the file gives them: a manifest's secrets, or a spec's security schemes."""
    egress: Annotated[EgressRules, NotBlank] = EgressRules()
    """Where it may go besides an address that you typed: after a redirect, or to a server that a spec names."""
    encoded_slashes: bool = False
    """Let an argument in a path hold slashes, sent as `%2F`. Only for an API that does not decode them to route."""


class ManifestConfig(RestConfig):
    kind = "manifest"

    manifest: Path
    """A YAML file that describes tools as requests to an HTTP API."""


class OpenApiConfig(RestConfig):
    kind = "openapi"

    openapi: str
    """An OpenAPI 3.0, OpenAPI 3.1 or Swagger 2 spec in JSON or YAML: a file, or a URL."""
    base_url: UrlTemplate | None = None
    """Where the API is. It replaces the spec's `servers`, which are not trusted. A bare host keeps their path."""
    headers: dict[str, Template] = Field(default_factory=dict)
    """Sent with every request to it."""
    oauth: OAuth | None = None
    """Get its `Authorization` header from an OAuth provider. It needs `base_url`."""
    tags: Annotated[Words, NotBlank] = ()
    """Serve the operations that have one of these tags. With neither this nor `operations`, all are served."""
    operations: Annotated[Words, NotBlank] = ()
    """Serve the operations with these names or ids. Globs are allowed."""

    @model_validator(mode="after")
    def _token_has_one_address(self) -> Self:
        if self.oauth and not self.base_url:
            raise ValueError("oauth needs base_url, so that the spec cannot choose who gets the token")
        return self

    @model_validator(mode="after")
    def _a_choice_chooses_something(self) -> Self:
        if self.model_fields_set & {"tags", "operations"} and not (self.tags or self.operations):
            raise ValueError("tags and operations choose no operation; list some, or remove both to serve them all")
        return self


class A2aConfig(ConnectorConfig):
    kind = "a2a"

    a2a: UrlTemplate
    """The address of an A2A 1.0 agent, or that of its card if it ends in `.json`."""
    headers: dict[str, Template] = Field(default_factory=dict)
    """Sent with every request to it."""
    oauth: OAuth | None = None
    """Get its `Authorization` header from an OAuth provider."""
    egress: Annotated[EgressRules, NotBlank] = EgressRules()
    """Where its card may point besides the address that you typed."""


_MODELS = (CommandConfig, UrlConfig, PythonConfig, BundleConfig, ManifestConfig, OpenApiConfig, A2aConfig)
KINDS: dict[str, type[ConnectorConfig]] = {model.kind: model for model in _MODELS}


def _kind_of(value: Any) -> str | None:
    if isinstance(value, ConnectorConfig):
        return value.kind
    kinds = [kind for kind in KINDS if isinstance(value, dict) and kind in value]
    return kinds[0] if len(kinds) == 1 else None


AnyConnector = Annotated[
    Annotated[CommandConfig, Tag("command")]
    | Annotated[UrlConfig, Tag("url")]
    | Annotated[ManifestConfig, Tag("manifest")]
    | Annotated[OpenApiConfig, Tag("openapi")]
    | Annotated[A2aConfig, Tag("a2a")]
    | Annotated[PythonConfig, Tag("python")]
    | Annotated[BundleConfig, Tag("bundle")],
    Discriminator(
        _kind_of,
        custom_error_type="connector_kind",
        custom_error_message=f"a connector needs exactly one of: {', '.join(KINDS)}",
    ),
]
