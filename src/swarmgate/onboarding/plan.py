"""What `init` will do: the connectors to add, the secrets to store, and what to say about each server."""

import glob
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, count
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from swarmgate.auth.credentials import templates
from swarmgate.config.connectors import GATEWAY, AnyConnector, ConnectorConfig, check_name
from swarmgate.config.errors import Place, problem_of
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientServer
from swarmgate.onboarding.entry import is_gateway
from swarmgate.onboarding.recipes import with_recipe
from swarmgate.onboarding.translate import startup_notes, translate
from swarmgate.onboarding.variables import CannotCarry, secret_name
from swarmgate.onboarding.vaulting import Vaulting
from swarmgate.protocol.jsonrpc import Json

_CONNECTOR: TypeAdapter[ConnectorConfig] = TypeAdapter(AnyConnector)
_IDENTITY = {"command", "args", "env", "url", "headers"}
_SECRET = re.compile(r"(?<!\$)\$\{secret:[^}]*\}")
_LONGEST = 29  # This leaves room for a number after a connector's name.


@dataclass
class ImportOutcome:
    """What `init` does with one server."""

    server: ClientServer
    name: str = ""
    settings: Json = field(default_factory=dict)  # The settings are empty unless a connector is added.
    comment: str = ""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list)
    skipped: str = ""  # This says why no connector is added.
    failed: bool = False  # A server has failed if it is in use and gets no connector.
    connector: str = ""  # This connector was made from the server, or from one that is the same.


@dataclass
class _Candidate:
    """A connector's settings before its secrets are moved, and the servers that it stands for."""

    settings: Json
    servers: list[ClientServer]
    is_new: bool

    def absorbs(self, server: ClientServer, settings: Json) -> bool:
        """Make it stand for this server too, if it is the same one. Only a new connector's settings can grow."""
        if _core(settings) != _core(self.settings) or any(_stays_apart(server, each) for each in self.servers):
            return False
        own, wanted = self.settings.get("projects", []), settings.get("projects", [])
        if bool(own) != bool(wanted) or any(_is_nested(Path(a), Path(b)) for a in own for b in wanted):
            return False
        # A caller's folder and variables are whatever its own client gives it, so these settings suit every client.
        merged = self.settings | settings | ({"projects": list(dict.fromkeys(own + wanted))} if own else {})
        if merged != self.settings and not self.is_new:
            return False
        self.settings = merged
        self.servers.append(server)
        return True


def _core(settings: Json) -> Json:
    return {key: value for key, value in settings.items() if key != "projects" and value != "caller"}


def _is_nested(one: Path, other: Path) -> bool:
    return one in other.parents or other in one.parents


def _stays_apart(one: ClientServer, other: ClientServer) -> bool:
    """Say whether one client could have different rules for two servers, which then need a connector each."""
    same_client = one.file.client == other.file.client if one.file.client else one.file.path == other.file.path
    return same_client and (one.name, one.entry) != (other.name, other.entry)


def plan(
    servers: Iterable[ClientServer],
    config: Config,
    in_vault: Collection[str],
    imported: Sequence[tuple[ClientServer, str]] = (),
) -> list[ImportOutcome]:
    """Decide what to do with each server. Nothing that the configuration or the vault already holds is changed.

    `imported` has the servers of earlier runs, as they were then, each with the name of its connector.
    """
    seen: dict[str, _Candidate] = {}
    for server, name in imported:
        with suppress(SwarmgateError):
            settings = translate(server, config.file.parent, [])
            candidate = seen.setdefault(name, _Candidate(settings, [], is_new=True))
            candidate.absorbs(server, settings)
    for candidate in seen.values():
        candidate.is_new = False
    outcomes = [ImportOutcome(server) for server in servers]
    for outcome in outcomes:
        with _reporting(outcome):
            _place(outcome, seen, config, imported)
    for outcome in outcomes:
        if not outcome.skipped:
            with _reporting(outcome):
                _add(outcome, seen[outcome.name].settings, in_vault)
                outcome.notes += startup_notes(outcome.server, config.limits.stdio_start)
    return outcomes


@contextmanager
def _reporting(outcome: ImportOutcome) -> Iterator[None]:
    try:
        yield
    except SwarmgateError as error:
        outcome.skipped, outcome.failed, outcome.secrets = str(error), not isinstance(error, CannotCarry), {}


def _place(
    outcome: ImportOutcome, seen: dict[str, _Candidate], config: Config, imported: Sequence[tuple[ClientServer, str]]
) -> None:
    """Find the server's connector, or a name for a new one."""
    server = outcome.server
    earlier = [(each, name) for each, name in imported if each.origin == server.origin]
    if any(each.entry == server.entry for each, _ in earlier):
        outcome.skipped = f"{config.file.name} has it already"
        return
    if server.disabled or is_gateway(server):
        outcome.skipped = server.reason if server.disabled else "it is the gateway itself"
        return
    settings = translate(server, config.file.parent, outcome.notes)
    if not earlier and (twin := next((name for name, each in seen.items() if each.absorbs(server, settings)), "")):
        outcome.skipped, outcome.connector = f"it is the same as {twin}", twin
        return
    outcome.name = earlier[0][1] if earlier else unused(connector_name(server.name), seen)
    seen.setdefault(outcome.name, _Candidate(settings, [server], outcome.name not in config.connectors))
    if outcome.name not in config.connectors:
        outcome.connector = outcome.name
    elif connector_for(server, config, [outcome.name]):
        outcome.skipped = f"{config.file.name} has it already"
    else:
        outcome.skipped = f"{config.file.name} has a different connector named {outcome.name}, which was kept"


def _add(outcome: ImportOutcome, settings: Json, in_vault: Collection[str]) -> None:
    settings, outcome.comment = with_recipe(_vaulted(settings, outcome, in_vault))
    _checked(settings)
    outcome.settings = settings


def _vaulted(settings: Json, outcome: ImportOutcome, in_vault: Collection[str]) -> Json:
    try:
        return Vaulting(partial(_add_secret, outcome, in_vault), outcome.notes).settings(settings)
    except ValueError as error:
        raise SwarmgateError(str(error)) from None


def _add_secret(outcome: ImportOutcome, in_vault: Collection[str], hint: str, value: str) -> str:
    name = unused(secret_name(f"{outcome.name}.{hint}"), {*in_vault, *outcome.secrets})
    outcome.secrets[name] = value
    return name


def _checked(settings: Json) -> ConnectorConfig:
    try:
        return _CONNECTOR.validate_python(settings)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise SwarmgateError(f"{'.'.join(map(str, error['loc'][1:]))}: {problem_of(error)}") from None


def connector_for(server: ClientServer, config: Config, among: Iterable[str]) -> str | None:
    """Return the connector that reaches this very server. The vault reveals no value, so secrets are not compared."""
    try:
        wanted = _identity(_checked(_vaulted(translate(server, config.file.parent, []), ImportOutcome(server), ())))
    except SwarmgateError:
        return None
    namesake = connector_name(server.name)
    for name in sorted(among, key=lambda name: name != namesake):
        own, projects = _identity(config.connectors[name]), config.projects_of(config.connectors[name])
        written = _written_to_confine(wanted) if getattr(config.connectors[name], "sandbox", None) else set()
        own = {place: text for place, text in own.items() if place not in written}
        if (
            own.keys() == wanted.keys() - written
            and all(_fits(wanted[place], own[place], name == namesake) for place in own)
            and (not projects or server.project in projects)
        ):
            return name
    return None


def _written_to_confine(identity: dict[Place, str]) -> set[Place]:
    """Return the variables that `--confine` sets for such a server, which do not make it a different one."""
    git = (f"GIT_{role}_{key}" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL"))
    written: set[Place] = {("env", "PATH"), *(("env", name) for name in git if ("env", name) not in identity)}
    if not identity.get(graph := ("env", "MEMORY_FILE_PATH"), "").startswith(("/", "$")):
        written.add(graph)
    return written


def _identity(connector: ConnectorConfig) -> dict[Place, str]:
    return {place: text for place, _, text in templates(connector) if place[0] in _IDENTITY}


def _fits(text: str, template: str, is_namesake: bool) -> bool:
    """Say whether a server's text matches a connector's template, apart from secrets.

    In the connector that was made from the server (its namesake), a person may have moved more text to the vault.
    """
    parts = _SECRET.split(template)
    return parts == _SECRET.split(text) or (is_namesake and fnmatchcase(text, "*".join(map(glob.escape, parts))))


def connector_name(title: str) -> str:
    try:
        return check_name(title)[:_LONGEST].rstrip("-_")
    except ValueError:
        letters = unicodedata.normalize("NFKD", title.casefold()).encode("ascii", "ignore").decode()
        name = "-".join(re.findall(r"[a-z0-9]+", letters))[:_LONGEST].rstrip("-")
        return f"{name}-server" if name == GATEWAY else name or "server"


def unused(name: str, taken: Collection[str]) -> str:
    """Return `name`, with a number after it if it is taken."""
    return next(each for each in chain([name], (f"{name}-{number}" for number in count(2))) if each not in taken)
