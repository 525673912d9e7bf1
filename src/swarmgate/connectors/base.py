"""The interface that every kind of connector implements. It speaks MCP's shapes, without an era."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from swarmgate.auth.oauth.source import TokenSource, TokenSources
from swarmgate.auth.vault import Vault
from swarmgate.auth.workspaces import Workspace, Workspaces
from swarmgate.capacity.replies import ReplyRoom
from swarmgate.clock import Clock
from swarmgate.config.connectors import ConnectorConfig, Sharing
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.config.sandbox import SandboxConfig
from swarmgate.confinement.refusals import RefusalLog
from swarmgate.connectors.resource_pool import ResourcePool
from swarmgate.egress import Egress
from swarmgate.protocol.headers import ParamHeaders
from swarmgate.protocol.jsonrpc import Json, RpcError
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.protocol.trace import Trace
from swarmgate.sandbox.sandbox import Sandbox
from swarmgate.sandbox.saved_states import SavedStates

STDERR_LINES = 20
PING = "ping"  # Every connector takes a request with this method, to show that it can be reached.
CONNECTION_LOST = "connection_lost"  # A notification with this method is for the gateway alone.
IN_WORKSPACE = "\n"  # This separates an agent's id from its workspace's in a share's name. No label can hold it.
Answers = dict[str, Json | RpcError]
# This masks a JSON value for one caller while it has its own keys, and then applies a function that may drop them.
MaskAndReshape = Callable[[Any, Callable[[Any], Any]], Awaitable[Any]]


class ConnectorError(Exception):
    """The connector gave no answer. The message is a clause that follows its name, such as "exited with status 1"."""


class NotSent(ConnectorError):
    """The request did not run, unless it had been redirected: the address that it came from may have acted on it."""

    was_redirected = False


class CallerRefused(NotSent):
    """The failure may concern only this caller or this request, so it does not count against the connector's health."""

    def refusal(self, connector: str) -> Refusal:
        recovery = "Nothing was changed. Try again later, and tell a person if it goes on."
        return Refusal(Code.UPSTREAM_UNAVAILABLE, f"The connector {connector} {self}.", recovery)


class NeedsLogin(ConnectorError):
    """The upstream is there, and lists nothing until somebody logs in."""


class ConnectionLost(ConnectorError):
    """The request may have run."""

    child_stopped: asyncio.Event | None = None  # If the child that had the request is ending, this is set once it has.


class ReplyTooLarge(ConnectorError):
    """The request ran, and its reply is past a limit."""


class Agent(Struct, frozen=True):
    """A token plus a label. The label separates state and grants nothing."""

    token_id: str
    label: str = ""
    workspace: Workspace | None = None  # It is known for an agent whose `swarmgate stdio` has given its proof.

    @property
    def folder(self) -> Path | None:
        return self.workspace.folder if self.workspace else None

    @property
    def child_share(self) -> str:
        """The share for this agent's own children. It names the workspace too, since anyone can take the same label."""
        return self.id + IN_WORKSPACE + self.workspace.id if self.workspace else self.id

    @property
    def id(self) -> str:
        return f"{self.token_id}/{self.label}"

    def share(self, sharing: Sharing) -> str:
        """The name of this agent's share. Agents with the same share use the same session, child or isolate."""
        if sharing == "agent":
            return self.id
        return self.token_id if sharing == "token" else ""

    def is_in(self, share: str) -> bool:
        return share in ("", self.token_id, self.id, self.child_share)


class Caller(Protocol):
    """The way back to whoever is waiting for a request."""

    def notify(self, method: str, params: Json) -> None:
        """Pass a notification, such as progress, to the client."""

    async def ask(self, requests: dict[str, Json]) -> Answers:
        """Put input requests (`{method, params}` by key) to the client."""

    def sending(self) -> None:
        """Called just before the request leaves, after any queueing. Raises if it must no longer be sent."""

    def waiting(self) -> AbstractContextManager[None]:
        """A request that has to queue does so inside this. Raises if too many calls wait already."""

    async def make_room(self, size: int, whole: int | None = None) -> None:
        """Wait until a reply that has `size` bytes so far, and will have `whole`, may be read on."""

    def time_left(self) -> float:
        """The seconds until the request's timeout, which progress puts off. It counts on after the caller has left."""

    async def mask_error(self, text: str) -> str:
        """The text of an error as this caller may see it. A connector needs this only before it shortens one."""


class Request(Struct):
    """One request to a connector, after the guards have admitted it."""

    method: str
    params: Json  # They use the connector's own names, and lack the `_meta` keys that were meant for the gateway.
    agent: Agent
    caller: Caller
    trace: Trace
    is_query: bool = True  # Only a query may be sent again once it may have run.
    capabilities: Json = {}
    log_level: str | None = None
    param_headers: ParamHeaders = {}
    claims: Json = {}  # These go into the delegation token.
    mask_and_reshape: MaskAndReshape | None = None  # Only a connector that `reshapes_replies` is given this.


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
    problems: list[str] = field(default_factory=list)  # Each says what was left out, and why.
    credentials: tuple[str, ...] = ()  # These name the secrets that the connector says it requires.
    hosts: tuple[str, ...] = ()  # Its manifest or spec names these hosts, as host or host:port, without secrets.
    bundle: str | None = None  # This is the hash of a bundle's code.
    # An HTTP API gives the fingerprint of the request behind each of its parts, by table and then by name or URI.
    requests: dict[str, dict[str, str]] = field(default_factory=dict)
    # An OpenAPI spec also says where in the request each argument goes, by tool and then by argument.
    argument_places: dict[str, dict[str, str]] = field(default_factory=dict)
    changes_unseen: bool = False  # It announces no changes, and has no session whose end would show a restart.


@dataclass(frozen=True, slots=True)
class ConnectorNotification:
    """A notification that belongs to no request."""

    connector: str
    share: str  # Only agents in this share may hear it. See `Agent.share`.
    method: str
    params: Json


@dataclass
class ConnectorContext:
    """What the gateway lends to its connectors. Each has a copy, so that a replaced one can keep its old settings."""

    config: Config  # A reload replaces it, so read it when it is needed.
    limits: Limits  # This view always shows the limits in force, so it can be kept.
    clock: Clock
    vault: Vault
    egress: Egress
    children: ResourcePool
    upstream_sessions: ResourcePool
    isolates: ResourcePool
    sandbox: Sandbox
    bundle_states: SavedStates
    oauth: TokenSources
    announce: Callable[[ConnectorNotification], None]
    scrub: Callable[[str], str]  # This hides secrets in text that is about to be logged or kept.
    derive: Callable[[str], bytes]  # This derives a key for a purpose, which is the same on every replica.
    mask: Callable[[str, str], str]  # This masks a text as the named connector's answers are masked.
    replies: ReplyRoom  # A reader that serves many calls claims its room here. Others use `Caller.make_room`.
    workspaces: Workspaces
    refusals: RefusalLog  # A confined connector reports here what its sandbox has refused.
    own_ports: set[int] = field(default_factory=set)  # The server adds the port that it really listens on.
    # For each confined connector that has started, and each real path that it may write, this holds its `sandbox`.
    writers: dict[tuple[str, Path], SandboxConfig] = field(default_factory=dict)


class Connector(ABC):
    """A source of tools, prompts and resources. Only the abstract methods must be implemented."""

    # Masking goes by keys, so a connector that renames or drops those of a reply must have the reply masked first.
    reshapes_replies = False

    def __init__(self, name: str, config: ConnectorConfig, context: ConnectorContext) -> None:
        self.name = name
        self.config = config
        self.context = context
        self.stderr: deque[str] = deque(maxlen=STDERR_LINES)
        self.lost_state: dict[Agent, str] = {}  # For each agent that is yet to be told, a clause says what happened.

    @property
    def extra_time(self) -> float:
        """One that enforces a tool's `timeout` itself gets this many more seconds, so that it can name the cause."""
        return 0.0

    def loss_notice(self, agent: Agent) -> str | None:
        """What to tell an agent whose child or session has ended since its last result. It is returned only once."""
        if (cause := self.lost_state.pop(agent, None)) is None:
            return None
        return (
            f"[Your session with the connector {self.name} {cause}. What it held only in memory, such as open pages "
            "or settings, is lost. Set that up again if you need it.]"
        )

    @abstractmethod
    async def listing(self) -> ConnectorListing:
        """Connect if need be, and list everything. Raises `ConnectorError`."""

    @abstractmethod
    async def request(self, request: Request) -> Json:
        """Return the whole result. Raises `RpcError` for the upstream's errors, else `ConnectorError` or `Refusal`."""

    @abstractmethod
    async def close(self) -> None:
        """End every child and session. Safe to call twice."""

    async def probe(self, is_failing: bool) -> bool:
        """Ask the upstream cheaply whether it still answers. Return False if there was nothing to learn.

        Raises `ConnectorError`, `Refusal` or `TimeoutError` if it does not answer. A probe runs no tool, and must not
        start a child, keep one alive or end one.
        """
        return False

    async def own_resources(self, agent: Agent) -> list[Json] | None:
        """The resources of this agent's upstream session, where they differ from those in the listing."""
        return None

    def roots_of(self, agent: Agent) -> list[Path]:
        """The folders in the answer to `roots/list` that this agent's child was last given."""
        return []

    @property
    def follows_caller(self) -> bool:
        """Whether it runs in its agents' workspaces, so that its failure for one says nothing about the others."""
        return False

    async def watch(self, agent: Agent, uri: str) -> None:  # noqa: B027
        """Announce changes to a resource until `unwatch`. Calls are counted."""

    def unwatch(self, agent: Agent, uri: str) -> None:  # noqa: B027
        """Undo one `watch`."""

    def release(self, share: str) -> None:  # noqa: B027
        """Free what is held for a share, since nobody in it will call again."""

    def leave(self, workspace: Workspace) -> None:  # noqa: B027
        """End the children of a workspace that has closed."""

    def take_over(self, old: "Connector") -> None:  # noqa: B027
        """Inherit what should outlive a reload from `old`, which now only finishes its calls."""

    def share_description(self, other: "Connector") -> None:  # noqa: B027
        """Use what `other`, which has the same settings, reads without a login, rather than read it again."""

    def token_source(self) -> TokenSource | None:
        """Where its OAuth token comes from, if it uses one. Raises `ConnectorError`."""
        return None

    def refresh_credentials(self) -> None:  # noqa: B027
        """Start to use the new value of a secret that has changed."""
