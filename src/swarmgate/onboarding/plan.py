"""What `init` will do: the connectors to add, the secrets to store, and what to say about each server."""

import glob
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, count
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from swarmgate.auth.credentials import templates
from swarmgate.config.connectors import GATEWAY, AnyConnector, ConnectorConfig, check_name
from swarmgate.config.errors import Place
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientServer
from swarmgate.onboarding.entry import is_gateway
from swarmgate.onboarding.recipes import with_recipe
from swarmgate.onboarding.translate import translate
from swarmgate.onboarding.variables import secret_name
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


def plan(servers: Iterable[ClientServer], config: Config, in_vault: Collection[str]) -> list[ImportOutcome]:
    """Decide what to do with each server. Nothing that the configuration or the vault already holds is changed."""
    outcomes: list[ImportOutcome] = []
    seen: dict[str, tuple[Path, Json]] = {}
    for server in servers:
        outcomes.append(outcome := ImportOutcome(server))
        if server.disabled or is_gateway(server):
            outcome.skipped = "it is disabled" if server.disabled else "it is the gateway itself"
            continue
        try:
            settings = translate(server, config.file.parent, outcome.notes)
            if twin := next(
                (n for n, (path, each) in seen.items() if each == settings and path != server.file.path), ""
            ):
                outcome.skipped = f"it is the same as {twin}"
                continue
            outcome.name = unused(connector_name(server.name), seen)
            seen[outcome.name] = server.file.path, settings
            if outcome.name not in config.connectors:
                _add(outcome, settings, in_vault)
            elif is_served(server, config):
                outcome.skipped = f"{config.file.name} has it already"
            else:
                outcome.skipped = f"{config.file.name} has a different connector named {outcome.name}, which was kept"
        except SwarmgateError as error:
            outcome.skipped, outcome.failed, outcome.secrets = str(error), True, {}
    return outcomes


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
        problem = error["msg"].removeprefix("Value error, ")
        raise SwarmgateError(f"{'.'.join(map(str, error['loc'][1:]))}: {problem}") from None


def is_served(server: ClientServer, config: Config) -> bool:
    """Say whether a connector reaches this very server. The vault reveals no value, so secrets are not compared."""
    try:
        wanted = _identity(_checked(_vaulted(translate(server, config.file.parent, []), ImportOutcome(server), ())))
    except SwarmgateError:
        return False
    namesake = connector_name(server.name)
    for name, connector in config.connectors.items():
        own = _identity(connector)
        if own.keys() == wanted.keys() and all(_fits(wanted[place], own[place], name == namesake) for place in own):
            return True
    return False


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
