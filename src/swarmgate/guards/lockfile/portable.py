"""A connector's listing and settings as a contract that reads the same on any machine."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from swarmgate.auth.credentials import secrets_of
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.connectors import BundleConfig, ConnectorConfig
from swarmgate.config.models import Config
from swarmgate.config.references import references
from swarmgate.connectors.base import Connector, ConnectorListing
from swarmgate.guards.lockfile.contracts import PARTS, Contract
from swarmgate.guards.lockfile.contracts.compare import PRIVATE
from swarmgate.masking import Masker
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.verbs import verb_of

_ADDRESSES = ("url", "base_url", "a2a")  # These settings hold an address.
_HOST = re.compile(r"(?i)https?://(?:[^/?#]*@)?((?:\$\{[^}]*\}|\[[^]]*\]|[^:/?#])*)")
_SETS = ("required", "enum", "type")  # The order of these lists means nothing, and some servers shuffle them.
_OF_A_RESOURCE = ("name", "title", "description", "mimeType")  # Its size and date change with its content.


class Portable:
    """Puts JSON in one order, and takes this machine's secrets and folders out of it."""

    def __init__(self, folder: Path, scrub: Callable[[str], str]) -> None:
        self._folders = {"${project}": folder, "${home}": Path.home()}
        self._names = {
            spelling: name
            for name, path in reversed(self._folders.items())
            for each in (path, path.resolve())
            for spelling in (str(each), each.as_uri().removeprefix("file://"))
            if spelling != "/"
        }
        spellings = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True))) or "(?!)"
        pattern = re.compile(rf"(?<![\w.}}-])(?:{spellings})(?![\w-])")
        self.text: Callable[[str], str] = cache(lambda text: pattern.sub(lambda m: self._names[m[0]], scrub(text)))

    def of(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            named = {self.text(str(name)): self.of(item, name) for name, item in value.items()}
            return dict(sorted(named.items()))
        if isinstance(value, list | tuple):
            items = [self.of(item) for item in value]
            return sorted(items, key=json.dumps) if key in _SETS else items
        return value

    def local(self, value: Any) -> Any:
        """Return a locked value with this machine's folders put back."""
        text = json.dumps(value)
        for name, path in self._folders.items():
            text = text.replace(name, json.dumps(str(path))[1:-1])
        return json.loads(text)

    def contract(self, fields: Json) -> Contract:
        return Contract.model_construct(**self.of(fields))


def contract_of(
    connector: Connector, listing: ConnectorListing, maskers: Maskers, portable: Portable, file: Config
) -> Contract:
    config, masker = connector.config, maskers.get(connector.name)
    in_file = file.connectors.get(connector.name, config)
    fields: Json = {
        "kind": config.kind,
        "bundle": listing.bundle,
        "credentials": sorted({*listing.credentials, *_of_sdk(listing), *_given(config)}),
        "hosts": sorted({*listing.hosts, *_hosts(config)}),
        "egress": sorted(_egress(config)),
        "instructions": listing.instructions or None,
    }
    for table, (_, identity) in PARTS.items():
        fields[table] = {
            each[identity]: {key: value for key, value in each.items() if key != identity and value is not None}
            for each in getattr(listing, table)
        }
    for name, tool in list(fields["tools"].items()):
        rule = config.rule_for(name)
        tool["verb"] = rule.verb or verb_of(tool)
        if rule.hidden and in_file.rule_for(name).hidden:  # An override that hides a tool is no drift.
            del fields["tools"][name]
    described = {
        uri: {key: resource[key] for key in _OF_A_RESOURCE if key in resource}
        for uri, resource in fields["resources"].items()
    }
    fields["resources"] = without_private(described, masker)
    requests = {table: {name: found[name] for name in fields[table]} for table, found in listing.requests.items()}
    fields["requests"] = {table: found for table, found in requests.items() if found}
    fields["argument_places"] = {name: at for name in fields["tools"] if (at := listing.argument_places.get(name))}
    return portable.contract(fields)


def without_private(resources: dict[str, Json], masker: Masker) -> dict[str, Json]:
    """Leave out the resources in which masking finds something. A person's record is not for version control."""
    return {uri: each for uri, each in resources.items() if masker.data([uri, each], {}) == [uri, each]}


def _of_sdk(listing: ConnectorListing) -> list[str]:
    match listing.capabilities:
        case {"experimental": {eras.SDK: {"secrets": list(names)}}}:
            return [str(name) for name in names]
    return []


def _given(config: ConnectorConfig) -> set[str]:
    return {*getattr(config, "secrets", ()), *secrets_of(config)}


def _hosts(config: ConnectorConfig) -> set[str]:
    """Return the hosts in a connector's settings, with references such as `${env:HOST}` left as they are written.

    The rest of an address is left out, as it often holds a key.
    """
    hosts: set[str] = set()
    for address in (str(getattr(config, setting, None) or "") for setting in _ADDRESSES):
        if found := _HOST.match(address):
            hosts.add(found[1] if "${" in found[1] else found[1].lower())
        else:
            hosts.update(f"${{{source}:{name}}}" for source, name in references(address)[:1])
    return hosts


def _egress(config: ConnectorConfig) -> set[str]:
    if (rules := getattr(config, "egress", None)) is None:
        return set()
    if isinstance(config, BundleConfig) and config.secrets:
        rules = rules.only_listed()
    return {*(("*",) if rules.allow is None else rules.allow), *(PRIVATE + each for each in rules.private)}
