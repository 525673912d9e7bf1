"""What all clients have in common: servers for the user and for each project, of which the nearer one wins."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientFile, ClientServer, says_disabled
from swarmgate.onboarding.clients import KnownClient
from swarmgate.onboarding.edits import ClientFiles, Edit
from swarmgate.onboarding.setups.mentions import hook_depends_on, hooks_of, sees_every_tool
from swarmgate.onboarding.setups.moves import GatewayEntry, Move, safe_name


class Setup:
    """A client's servers in all its projects. On its own it fits a client that keeps no rules in its files."""

    merges_entries = False  # If true, a project's entry overrides single keys of the user's entry of the same name.

    def __init__(self, client: KnownClient, files: ClientFiles, folders: Iterable[Path]) -> None:
        self.client, self.files = client, files
        # These look at the disk and at every project, and are asked again for each server and each rule.
        self.lineage = cache(self.lineage)  # type: ignore[method-assign]
        self.is_trusted = cache(self.is_trusted)  # type: ignore[method-assign]
        self.project_files = cache(self.project_files)  # type: ignore[method-assign]
        self.errors: list[str] = []  # Each names a file that could not be read.
        self.notes: list[str] = []
        self.servers: list[ClientServer] = []
        self.known: set[Path] = set()  # The client has been used in these folders.
        self.folders: list[Path] = []
        with self._reading():
            self.known = {Path(each).resolve() for each in self.known_folders() if os.path.isdir(each)}
            starts = {Path.cwd().resolve(), *self.known, *(each for each in folders if each.is_dir())}
            self.folders = sorted({each for start in starts for each in self.lineage(start)})
            self.servers += [self._judged(each) for each in self.user_servers()]
        for folder in self.folders if not self.errors else ():
            with self._reading():
                self.servers += [self._judged(each) for each in self.project_servers(folder)]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except SwarmgateError as error:
            self.errors.append(str(error))

    def _judged(self, server: ClientServer) -> ClientServer:
        reason = "" if server.disabled else self.why_off(server)
        return replace(server, disabled=True, reason=reason) if reason else server

    # A subclass overrides the following to say how its client reads its files.

    def known_folders(self) -> Iterable[str]:
        """Return the folders that the client has noted as its projects."""
        return ()

    def lineage(self, folder: Path) -> list[Path]:
        """Return the folders whose files the client reads when it runs in `folder`, outermost first."""
        return [folder]

    def is_trusted(self, folder: Path) -> bool:
        return True

    def why_off(self, server: ClientServer) -> str:
        """Return why a setting outside the server's entry keeps the client from using it, or nothing."""
        return ""

    def user_files(self) -> list[ClientFile]:
        return [self.files[path] for path in self.client.user_files]

    def project_files(self, folder: Path) -> list[ClientFile]:
        paths = [folder / each for each in self.client.project_files]
        own = {file.path.resolve() for file in self.user_files()}
        return [self.files[path] for path in paths if os.path.isfile(path) and path.resolve() not in own]

    def user_servers(self) -> list[ClientServer]:
        return self.layered((server for file in self.user_files() for server in file.servers()), None)

    def project_servers(self, folder: Path) -> list[ClientServer]:
        found = self.layered((server for file in self.project_files(folder) for server in file.servers()), folder)
        if self.is_trusted(folder):
            return found
        reason = f"{self.client.title} does not trust that project"
        return [replace(each, disabled=True, ignored=True, reason=reason) for each in found]

    # A subclass overrides the following to carry its client's rules.

    def check_gateway(self, gateway: GatewayEntry, entry: dict[str, Any]) -> None:
        """Raise `SwarmgateError` if the client's administrator would not let it start the gateway."""

    def settings_for(self, gateway: GatewayEntry) -> list[Edit]:
        """Return what the client needs, outside the gateway's entry, to work with the gateway."""
        return []

    def carry(self, moves: list[Move], gateway: GatewayEntry) -> None:
        """Fill in each move's rules, edits and obstacles. It changes no file itself."""
        if moves:
            self.notes.append(
                f"{self.client.title} keeps its choices of tools outside its servers' file, so they were not carried "
                "over. If you switched tools off there, switch them off again under their new names."
            )

    def carry_back(self, move: Move, gateway: GatewayEntry) -> None:
        """Add edits that repeat, under the server's own name, the rules that the user has made for its connector."""

    def removal(self, server: ClientServer) -> list[Edit]:
        """Return the edits that stop the client from reaching a server directly."""
        return [Edit(kind="remove", path=each.file.path, place=each.place) for each in (server, *server.beneath)]

    # The rest is shared.

    def layered(self, servers: Iterable[ClientServer], project: Path | None) -> list[ClientServer]:
        """Join the entries of one project, or of the user, so that a later one overrides an earlier one."""
        above = [None, *self.lineage(project)] if project else []
        outer = {each.name: each for each in self.servers if each.project in above and not each.ignored}
        found: dict[str, ClientServer] = {}
        for server in servers:
            lower = found.get(server.name)
            if self.merges_entries and (base := lower or outer.get(server.name)):
                entry = merged(base.entry, server.entry)
                server = replace(server, entry=entry, disabled=says_disabled(entry))
            found[server.name] = replace(server, project=project, beneath=(lower, *lower.beneath) if lower else ())
        return list(found.values())

    def overriding(self, server: ClientServer) -> list[ClientServer]:
        """Return the entries that take a server's place in some of the folders where it would be used."""
        return [
            each
            for each in self.servers
            if each.name == server.name
            and each.project
            and not each.ignored
            and (server.project is None or server.project in self.lineage(each.project)[:-1])
        ]

    def reaches(self, folder: Path | None, server: ClientServer) -> bool:
        """Say whether the settings of this project, or the user's, bear on a server."""
        if folder is None or server.project is None:
            return True
        return server.project in self.lineage(folder) or folder in self.lineage(server.project)

    def projects_inside(self, folder: Path) -> list[Path]:
        """Return the projects that lie under a folder, but for which the client does not read that folder's files."""
        return self._projects_inside.get(folder, [])

    @cached_property
    def _projects_inside(self) -> dict[Path, list[Path]]:
        found: dict[Path, list[Path]] = {}
        for project in sorted(self.known):
            for folder in set(project.parents).difference(self.lineage(project)):
                found.setdefault(folder, []).append(project)
        return found

    def prefix(self, server: str) -> str:
        """Return what the client puts before the names of a server's tools."""
        return f"mcp__{safe_name(server)}__"

    def prefixes(self, move: Move, gateway: GatewayEntry) -> tuple[str, str]:
        """Return that prefix as it is before the move, and after it."""
        return self.prefix(move.server.name), f"{self.prefix(gateway.name)}{move.connector}__"

    def check_hooks(self, move: Move, gateway: GatewayEntry, file: ClientFile, folder: Path | None) -> None:
        old, new = self.prefixes(move, gateway)
        for event, group in hooks_of(file):
            if hook_depends_on(event, group, move.server.name, old, new, folder or Path.cwd()):
                move.obstacles.append(f"the {event} hook {group.get('matcher') or '*'!r} in {file.path} names it")
            elif sees_every_tool(event, group):
                self.notes.append(f"The {event} hook in {file.path} still runs, and now sees the tools' new names.")


def repository_lineage(folder: Path) -> list[Path]:
    """Return the folders from the root of the Git repository down to `folder`, or nothing outside a repository."""
    chain = [folder, *folder.parents]
    root = next((index for index, each in enumerate(chain) if os.path.exists(each / ".git")), None)
    return [] if root is None else chain[root::-1]


def merged(base: Any, over: Any) -> Any:
    """Merge objects key by key, at every depth. A key keeps the position that it has in `base`."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {key: merged(base.get(key), value) for key, value in over.items()}
