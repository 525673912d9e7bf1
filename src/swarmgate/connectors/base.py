"""The interface that every kind of connector implements. It speaks MCP's shapes, without an era."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from swarmgate.auth.oauth.source import TokenSource, TokenSources
from swarmgate.auth.vault import Vault
from swarmgate.clock import Clock
from swarmgate.config.connectors import ConnectorConfig, Sharing
from swarmgate.config.models import Config
from swarmgate.connectors.resource_pool import ResourcePool
from swarmgate.egress import Egress
from swarmgate.protocol.headers import ParamHeaders
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.trace import Trace
from swarmgate.sandbox.sandbox import Sandbox

STDERR_LINES = 20
PING = "ping"  # a `Request.method` that every connector takes, to show that it can be reached
CONNECTION_LOST = "connection_lost"  # a `Notice.method` that is for the gateway alone
Answers = dict[str, Json | RpcError]


class ConnectorError(Exception):
    """The connector gave no answer. The message is a clause that follows its name, such as "exited with status 1"."""


class NotSent(ConnectorError):
    """The request certainly did not run."""


class ConnectionLost(ConnectorError):
    """The request may have run."""


class ReplyTooLarge(ConnectorError):
    """The request ran, and its reply is past a limit."""


@dataclass(frozen=True, slots=True)
class Agent:
    """A token plus a label. The label separates state and grants nothing."""

    token_id: str
    label: str = ""

    @property
    def id(self) -> str:
        return f"{self.token_id}/{self.label}"

    def share(self, sharing: Sharing) -> str:
        """The same text for all agents that share an upstream session, child or isolate."""
        if sharing == "agent":
            return self.id
        return self.token_id if sharing == "token" else ""

    def is_in(self, share: str) -> bool:
        return share in ("", self.token_id, self.share("agent"))


class Caller(Protocol):
    """The way back to whoever is waiting for a request."""

    def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, requests: dict[str, Json]) -> Answers:
        """Put input requests (`{method, params}` by key) to the client."""

    def sending(self) -> None:
        """Called just before the request leaves, after any queueing. Raises if it must no longer be sent."""

    async def mask_error(self, text: str) -> str:
        """The text of an error as this caller may see it. A connector needs this only before it shortens one."""


@dataclass(slots=True)
class Request:
    method: str
    params: Json  # with the connector's own names, and without the caller's hop keys
    agent: Agent
    caller: Caller
    trace: Trace
    is_query: bool = True  # only a query may be sent twice
    capabilities: Json = field(default_factory=dict)
    log_level: str | None = None
    param_headers: ParamHeaders = field(default_factory=dict)
    claims: Json = field(default_factory=dict)  # for its delegation token


@dataclass(frozen=True)
class ConnectorListing:
    """All that a connector offers, under its own names."""

    tools: list[Json] = field(default_factory=list)
    prompts: list[Json] = field(default_factory=list)
    resources: list[Json] = field(default_factory=list)
    templates: list[Json] = field(default_factory=list)
    capabilities: Json = field(default_factory=dict)
    instructions: str | None = None
    protocol: str | None = None
    problems: list[str] = field(default_factory=list)  # whatever was left out, and why
    credentials: tuple[str, ...] = ()  # the names of the secrets that it says it requires
    hosts: tuple[str, ...] = ()  # each host or host:port that its own files say it calls, with no secret in it
    bundle: str | None = None  # the hash of its code
    changes_unseen: bool = False  # it announces no changes, and has no session whose end would show a restart


@dataclass(frozen=True, slots=True)
class ConnectorNotification:
    """A notification that belongs to no request."""

    connector: str
    share: str  # who may hear it: see `Agent.share`
    method: str
    params: Json


@dataclass
class ConnectorContext:
    """What the gateway lends to its connectors. Each has a copy, so that a replaced one can keep its old settings."""

    config: Config
    clock: Clock
    vault: Vault
    egress: Egress
    children: ResourcePool
    upstream_sessions: ResourcePool
    isolates: ResourcePool
    sandbox: Sandbox
    oauth: TokenSources
    announce: Callable[[ConnectorNotification], None]
    scrub: Callable[[str], str]  # hides secrets in text that is about to be logged or kept
    derive: Callable[[str], bytes]  # a key for a purpose, the same on every replica
    mask: Callable[[str, str], str]  # hides what the named connector's answers would hide, too


class Connector(ABC):
    grace = 0.0  # seconds past a tool's `timeout`, for a connector that keeps that deadline itself and names the cause

    def __init__(self, name: str, config: ConnectorConfig, host: ConnectorContext) -> None:
        self.name = name
        self.config = config
        self.host = host
        self.stderr: deque[str] = deque(maxlen=STDERR_LINES)

    @abstractmethod
    async def surface(self) -> ConnectorListing:
        """Connect if need be, and list everything. Raises `ConnectorError`."""

    @abstractmethod
    async def request(self, request: Request) -> Json:
        """The complete result. Raises `RpcError` for the connector's own errors, else `ConnectorError` or `Refusal`."""

    @abstractmethod
    async def close(self) -> None:
        """End every child and session. Safe to call twice."""

    async def own_resources(self, agent: Agent) -> list[Json] | None:
        """The resources of this agent's upstream session, where they differ from the surface's."""
        return None

    async def watch(self, agent: Agent, uri: str) -> None:  # noqa: B027
        """Announce changes to a resource until `unwatch`. Calls are counted."""

    def unwatch(self, agent: Agent, uri: str) -> None:  # noqa: B027
        """Undo one `watch`."""

    def release(self, share: str) -> None:  # noqa: B027
        """Nobody in this share will call again, so what is held for it can go."""

    def take_over(self, old: "Connector") -> None:  # noqa: B027
        """A reload puts this connector in the place of `old`, which only finishes its calls."""

    def token_source(self) -> TokenSource | None:
        """Where its OAuth token comes from, if it uses one. Raises `ConnectorError`."""
        return None

    def refresh_credentials(self) -> None:  # noqa: B027
        """A secret that this connector uses has changed."""
