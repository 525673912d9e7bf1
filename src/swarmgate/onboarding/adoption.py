"""What `init` and `connect` have done on this machine: where each connector came from, and how to undo a connection.

It is one file in the data folder. It holds the clients' old entries with their credentials, so it is encrypted.
"""

import json
import tomllib
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date, time
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from swarmgate.auth.master_key import MasterKey
from swarmgate.auth.vault import decrypt, encrypt
from swarmgate.config.atomic_file import draft_of
from swarmgate.config.models import Config
from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientServer, KeyPath
from swarmgate.onboarding.clients import client_named
from swarmgate.onboarding.edits import ClientFiles, Edit, FilePath, Place
from swarmgate.onboarding.plan import ImportOutcome
from swarmgate.storage.folder import CLIENTS_FILE

_NAME = "clients"
_DATE = "\0date"  # This key marks a date or a time of TOML, which JSON lacks. No imported server's entry holds a NUL.


class Link(BaseModel):
    """A client's server as it was written, and the connector that stands for it."""

    client: str
    path: FilePath
    place: Place
    project: FilePath | None
    entry: Any
    connector: str
    is_replaced: bool = False
    is_removed: bool = False  # The connector was removed, so one that has its name now may be another server.

    @classmethod
    def of(cls, client: str, server: ClientServer, connector: str) -> "Link":
        return cls(
            client=client,
            path=server.file.path,
            place=server.place,
            project=server.project,
            entry=server.entry,
            connector=connector,
        )

    @property
    def origin(self) -> tuple[Path, KeyPath]:
        return self.path, self.place

    def server(self, files: ClientFiles) -> ClientServer:
        return ClientServer(files[self.path], self.place, self.entry, False, self.project)


class Snapshot(BaseModel):
    """A file's text before `connect`. If nobody changes the file afterwards, it goes back to exactly this."""

    before: str | None  # This is None if `connect` made the file.
    after: str  # This is a hash of the text that `connect` wrote. It is empty if that text held later edits.


class Connection(BaseModel):
    """One entry that `connect` gave a client, and all that it changed for it."""

    client: str
    path: FilePath
    name: str
    token: str = ""  # This is the token's id.
    offers_all: bool = False
    links: list[Link] = []
    edits: list[Edit] = []
    snapshots: dict[Path, Snapshot] = {}

    def may_have_rules_for(self, connector: str) -> bool:
        """Say whether `connect` gave the client this connector, and also wrote rules into the client's files."""
        is_linked = any(link.connector == connector for link in self.links)
        return is_linked and any(edit.kind != "remove" for edit in self.edits)


class Adoption(BaseModel):
    imports: list[Link] = []
    connections: list[Connection] = []

    @classmethod
    def load(cls, config: Config) -> "Adoption":
        if not (path := _path(config)).exists():
            return cls()
        try:
            encrypted = path.read_bytes()
        except OSError as error:
            raise SwarmgateError(f"Cannot read {path}: {error.strerror}.") from None
        for master in MasterKey.load().held:
            with suppress(SwarmgateError, ValueError):  # Pydantic's message would quote the clients' credentials.
                text = decrypt(master.derive(_NAME), encrypted, _NAME)
                adoption = cls.model_validate(json.loads(text, object_hook=_from_json))
                break
        else:
            raise SwarmgateError(
                f"Cannot read {path}. It is damaged, or was made with another master key. If you have no good copy, "
                "move it aside, and take the servers that `connect` removed from each client's FILE.backup-N."
            )
        adoption.imports = [link for link in adoption.imports if link.connector in config.connectors]
        for link in (link for each in adoption.connections for link in each.links):
            link.is_removed |= link.connector not in config.connectors
        return adoption

    def save(self, config: Config) -> None:
        master = MasterKey.load(config.path(config.data_dir))
        with draft_of(_path(config), 0o600) as draft:
            draft.put_in_place([encrypt(master.derive(_NAME), json.dumps(self, default=_to_json).encode(), _NAME)])

    def imported(self) -> list[tuple[ClientServer, str]]:
        """Return each server that `init` has imported, as it was then, with the name of its connector."""
        return _servers_of(self.imports)

    def with_replaced(self, servers: Sequence[ClientServer], sources: Collection[Path]) -> list[ClientServer]:
        """Add the servers that `connect` took from their clients, and whose connectors have been removed since.

        If there are `sources`, only the servers of those files are added.
        """
        in_use = {server.origin for server in servers if not server.disabled}
        links = [
            link
            for connection in self.connections
            for link in connection.links
            if link.is_replaced and link.is_removed and link.origin not in in_use
            if (not sources or link.path in sources) and (not link.project or link.project.is_dir())
        ]
        replaced = {server.origin: server for server, _ in _servers_of(links)}
        return [*(server for server in servers if server.origin not in replaced), *replaced.values()]

    def note_imports(self, outcomes: Sequence[ImportOutcome], config: Config) -> bool:
        """Link the known clients' servers to their new connectors, and say whether there were any."""
        connectors = {*config.connectors, *(each.name for each in outcomes if each.settings)}
        links = [
            Link.of(each.server.file.client.name, each.server, each.connector)
            for each in outcomes
            if each.server.file.client and each.connector in connectors
        ]
        self.imports += links
        return bool(links)


def forget_removed(config: Config) -> Adoption:
    """Note which connectors are gone, so that a new one with such a name does not pass for the old one."""
    adoption = Adoption.load(config)
    if _path(config).exists():
        adoption.save(config)
    return adoption


def _servers_of(links: Sequence[Link]) -> list[tuple[ClientServer, str]]:
    files = {name: ClientFiles(client_named(name)) for name in {link.client for link in links}}
    found = []
    for link in links:
        with suppress(SwarmgateError):  # `init` reports a broken file when it looks for servers.
            found.append((link.server(files[link.client]), link.connector))
    return found


def _to_json(value: BaseModel | Path | date | time) -> Any:
    """Convert a value for `json.dumps`.

    Pydantic's own JSON would lose dates and infinity, and cannot hold half an emoji or a path that is not UTF-8.
    """
    if isinstance(value, Connection):
        return dict(value) | {"snapshots": {str(path): each for path, each in value.snapshots.items()}}
    if isinstance(value, BaseModel):
        return dict(value)
    return str(value) if isinstance(value, Path) else {_DATE: value.isoformat()}


def _from_json(members: dict[str, Any]) -> Any:
    return tomllib.loads(f"value = {members[_DATE]}")["value"] if members.keys() == {_DATE} else members


def _path(config: Config) -> Path:
    return config.path(config.data_dir) / CLIENTS_FILE
