"""`Config`, the model of the whole file, with its top-level settings."""

import ipaddress
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, PrivateAttr, ValidationError, model_validator

from swarmgate.config.connectors import AnyConnector, ConnectorConfig, ConnectorName
from swarmgate.config.fleet import DatabaseUrl, RedisUrl
from swarmgate.config.kinds import KINDS, unknown_kind
from swarmgate.config.limits import Limits
from swarmgate.config.notify import NotifyTargets
from swarmgate.config.policy import Audit, Auth, Budgets, Mask, Prices, Traps
from swarmgate.config.rules import Flow, Rules
from swarmgate.config.state import KeyPattern, StateRule
from swarmgate.config.telemetry import Telemetry
from swarmgate.config.units import NotBlank, Section, written

_HOST = re.compile(r"[\w.-]*|\[[\w:.%]+\]")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _address(value: Any) -> Address:
    host, _, port = str(value).strip().rpartition(":")
    if not _HOST.fullmatch(host) or not port.isdecimal() or int(port) > 65535:
        raise ValueError('is not an address; write host:port, such as 127.0.0.1:8787 or "[::1]:8787"')
    return Address(host.strip("[]").lower() or "127.0.0.1", int(port))


def _web_address(url: str) -> str:
    with suppress(ValueError):  # The error's message would quote the URL.
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc:
            return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"
    raise ValueError("must be http:// or https:// and a host, such as https://gateway.example")


WebAddress = Annotated[str, AfterValidator(_web_address)]


class Tls(Section):
    cert: Path
    """A PEM file with the gateway's certificate and then its chain, such as certbot's `fullchain.pem`."""
    key: Path
    """A PEM file with the certificate's private key, without a passphrase."""


class Search(Section):
    semantic: bool = False
    """Also rank tools by meaning, with a small model that runs in the gateway. It needs the extra `search`."""
    model: Annotated[str, AfterValidator(str.strip), Field(min_length=1)] = "Xenova/all-MiniLM-L6-v2"
    """An embedding model in ONNX form: its name on the Hugging Face hub, or a folder."""


class Config(Section):
    connectors: dict[ConnectorName, AnyConnector]
    """The tools behind the gateway, by name."""
    listen: Annotated[Address, PlainValidator(_address)] = written("127.0.0.1:8787")
    """Where to serve. Port 0 takes any free port."""
    tls: Annotated[Tls | None, NotBlank] = None
    """The certificate with which to serve HTTPS. A reload reads its files again."""
    public_url: WebAddress | None = None
    """The gateway's address as clients see it, when that is not `listen`, as behind a proxy."""
    allowed_origins: tuple[WebAddress, ...] = ()
    """Web origins that may call the gateway, beside its own."""
    data_dir: Path = Path(".swarmgate")
    """The folder for tokens, the vault and the audit chain."""
    state: dict[KeyPattern, StateRule] = Field(default_factory=dict)
    """Rules for keys of shared state, by key pattern: how each is tracked, and which keys it depends on."""
    mask: Mask = Mask()
    """What is hidden from agents and from the record."""
    budget: Budgets = Budgets()
    """How many calls are allowed."""
    auth: Auth = Auth()
    """Who may call."""
    rules: Rules = ()
    """Conditions on calls, and what happens to those that meet them."""
    flow: Flow = Flow()
    """What happens to a call that could send private data out, after its agent has read an untrusted text."""
    search: Search = Search()
    """How `gateway__search` and handoffs rank tools."""
    scripts: bool = False
    """Whether agents are offered `gateway__run`, which runs JavaScript that calls their tools."""
    notify: NotifyTargets = ()
    """The services that tell a person of approvals and alerts."""
    traps: Traps = Traps()
    """What halts a token that has gone astray."""
    prices: Prices = Prices()
    """What a model's tokens cost."""
    audit: Audit = Audit()
    """What is recorded."""
    telemetry: Telemetry = Telemetry()
    """Metrics, spans and the log."""
    redis: RedisUrl | None = None
    """The Redis or Valkey that a fleet's replicas share, as `redis://` or `rediss://`. It needs `database`."""
    database: DatabaseUrl | None = None
    """The PostgreSQL that a fleet's replicas share, as `postgresql://`. It needs `redis`."""
    limits: Limits = Limits()
    """Sizes, counts and times."""

    _file: Path = PrivateAttr(default_factory=lambda: Path("swarmgate.yaml").absolute())

    @model_validator(mode="after")
    def _anonymous_stays_local(self) -> Self:
        public = urlsplit(self.public_url).hostname if self.public_url else None
        if self.auth.anonymous and not all(is_loopback(host) for host in (self.listen.host, public) if host):
            raise ValueError("auth.anonymous is accepted only when listen and public_url are on loopback")
        return self

    @model_validator(mode="after")
    def _browsers_have_an_address(self) -> Self:
        is_fixed = self.public_url or (is_loopback(self.listen.host) and self.listen.port)
        if self.auth.oidc and self.auth.oidc.console and not is_fixed:
            raise ValueError(
                "auth.oidc.console needs an address for the provider to send browsers back to; set public_url, "
                "or listen on a fixed port of loopback"
            )
        return self

    @model_validator(mode="after")
    def _a_fleet_has_both_stores(self) -> Self:
        if (self.redis is None) != (self.database is None):
            raise ValueError("a fleet needs both redis and database; set both, or neither for a single gateway")
        return self

    @model_validator(mode="after")
    def _named_kinds_exist(self) -> Self:
        named: dict[tuple[str | int, ...], str] = {
            ("connectors", name, connector.kind, "tools", tool, "unmask", argument): kind
            for name, connector in self.connectors.items()
            for tool, rule in connector.tools.items()
            for argument, kind in rule.unmask.items()
        }
        for number, grant in enumerate(self.auth.oidc.grants if self.auth.oidc else ()):
            named |= {("auth", "oidc", "grants", number, "reveal", at): kind for at, kind in enumerate(grant.reveal)}
        if unknown := [(place, kind) for place, kind in named.items() if kind not in self.masked_kinds]:
            # Unlike a ValueError, this carries each mistake's place in the file.
            cause = {"error": ValueError(unknown_kind(self.masked_kinds))}
            raise ValidationError.from_exception_data(
                "Config",
                [{"type": "value_error", "loc": place, "input": kind, "ctx": cause} for place, kind in unknown],
            )
        return self

    @property
    def masked_kinds(self) -> tuple[str, ...]:
        """The kinds that are built in, and those that the file or any connector adds."""
        masks = (self.mask, *(connector.mask for connector in self.connectors.values()))
        return tuple(dict.fromkeys((*KINDS, *(kind for mask in masks for kind in mask.patterns))))

    def read_from(self, file: Path) -> Self:
        """Note which file the settings came from, since their paths are relative to it."""
        self._file = file.absolute()
        return self

    @property
    def file(self) -> Path:
        return self._file

    def path(self, relative: str | Path) -> Path:
        """Resolve a path from the settings against the file's folder."""
        return self._file.parent / os.path.expanduser(relative)

    def projects_of(self, connector: ConnectorConfig) -> list[Path] | None:
        """A connector's `projects` with their links resolved, or None if it is offered everywhere."""
        if connector.projects is None:
            return None
        return [Path(os.path.realpath(self.path(each))) for each in connector.projects]
