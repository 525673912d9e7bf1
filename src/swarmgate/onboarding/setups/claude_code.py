"""Claude Code, which adds up the rules of all its settings files. Among them deny beats ask, and ask beats allow."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientFile, ClientServer
from swarmgate.onboarding.clients import folder_from
from swarmgate.onboarding.edits import Edit
from swarmgate.onboarding.setups.base import Setup, repository_lineage
from swarmgate.onboarding.setups.mentions import agents_naming
from swarmgate.onboarding.setups.moves import NEXT_PAGE, GatewayEntry, Move, after_prefix, safe_name

_SHARED, _LOCAL = ".claude/settings.json", ".claude/settings.local.json"
_DEFINITIONS = ("agents/**/*.md", "commands/**/*.md", "skills/*/SKILL.md")


class ClaudeCode(Setup):
    system = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")

    @cached_property
    def _home(self) -> Path:
        return folder_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude")

    @property
    def _state(self) -> ClientFile:
        return self.files[self.client.file]

    def _keys(self, folder: Path) -> list[str]:
        """Return the keys under which the user's file has a project. A link makes a second one."""
        return self._keys_by_folder.get(folder, [])

    @cached_property
    def _keys_by_folder(self) -> dict[Path, list[str]]:
        found: dict[Path, list[str]] = {}
        for key in self.known_folders():
            found.setdefault(Path(key).resolve(), []).append(key)
        return found

    @cached_property
    def _managed(self) -> list[ClientFile]:
        parts = sorted(self.system.glob("managed-settings.d/*.json"))
        paths = [self.system / "managed-settings.json", *parts, self._home / "remote-settings.json"]
        return [self.files[path] for path in paths]

    @cached_property
    def _settings(self) -> Callable[[Path | None], list[ClientFile]]:
        """Gives a project's settings files, or with None those of the user. Each server asks for every project's."""
        return cache(self._find_settings)

    def _find_settings(self, folder: Path | None) -> list[ClientFile]:
        user = self._home / "settings.json"
        if folder is None:
            return [self.files[user], *self._managed]
        paths = (folder / _SHARED, folder / _LOCAL)
        return [self.files[path] for path in paths if os.path.isfile(path) and path.resolve() != user.resolve()]

    def _all_settings(self, server: ClientServer) -> Iterator[tuple[ClientFile, Path | None]]:
        for folder in (None, *self.folders):
            if self.reaches(folder, server):
                yield from ((file, folder) for file in self._settings(folder))

    def known_folders(self) -> Iterable[str]:
        return self._state.section("projects")

    def lineage(self, folder: Path) -> list[Path]:
        return repository_lineage(folder) or [folder]

    def is_trusted(self, folder: Path) -> bool:
        keys = (key for each in repository_lineage(folder) or (folder, *folder.parents) for key in self._keys(each))
        return any(self._state.get("projects", key, "hasTrustDialogAccepted") is True for key in keys)

    def user_servers(self) -> list[ClientServer]:
        return list(self._state.servers_at("mcpServers", project=None))

    def project_servers(self, folder: Path) -> list[ClientServer]:
        used, unused = [], []
        for file in self.project_files(folder):
            for server in file.servers_at("mcpServers", project=folder):
                if reason := self._why_unapproved(server.name, folder):
                    unused.append(replace(server, disabled=True, ignored=True, reason=reason))
                else:
                    used.append(server)
        for key in self._keys(folder):
            used += self._state.servers_at("projects", key, "mcpServers", project=folder)
        return self.layered(used, folder) + unused

    def _why_unapproved(self, name: str, folder: Path) -> str:
        """Judge a server of `.mcp.json`. A project's own files can approve it only once the project is trusted."""
        own = [_approvals(file) for file in self._settings(None)]
        own += [_approvals(self._state, "projects", key) for key in self._keys(folder)]
        of_project = [_approvals(file) for file in self._settings(folder)]

        def names(settings: list[dict[str, Any]], key: str) -> bool:
            return any(safe_name(name) == safe_name(each) for one in settings for each in one[key])

        if names(own + of_project, "disabledMcpjsonServers"):
            return "it was rejected in Claude Code"
        counted = own[:1] + (of_project if self.is_trusted(folder) else []) + own[1:]
        choices = [one["enableAllProjectMcpServers"] for one in counted if "enableAllProjectMcpServers" in one]
        if names(counted, "enabledMcpjsonServers") or choices[-1:] == [True]:
            return ""
        return "it has not been approved in Claude Code"

    def why_off(self, server: ClientServer) -> str:
        if server.project and self._is_switched_off(server.name, server.project):
            return "it is switched off for that project"
        return self._why_blocked(server.name, server.entry, server.project)

    def _is_switched_off(self, name: str, folder: Path) -> bool:
        return any(name in self._state.strings("projects", key, "disabledMcpServers") for key in self._keys(folder))

    def _why_blocked(self, name: str, entry: Any, folder: Path | None) -> str:
        if (exclusive := self.system / "managed-mcp.json").exists():
            return f"{exclusive} allows only its own servers"
        files = self._settings(None) + (self._settings(folder) if folder else [])
        for file in files:
            if any(_describes(each, name, entry) for each in file.objects("deniedMcpServers")):
                return f"deniedMcpServers in {file.path} blocks it"
        if any(file.get("allowManagedMcpServersOnly") for file in self._managed):
            files = self._managed
        if listing := [file for file in files if file.get("allowedMcpServers") is not None]:
            allowed = [each for file in listing for each in file.objects("allowedMcpServers")]
            # Where commands or URLs are listed, a name alone does not admit a server of that kind.
            kind = "serverCommand" if isinstance(entry, dict) and "command" in entry else "serverUrl"
            if not any(_describes(each, name, entry) for each in [one for one in allowed if kind in one] or allowed):
                return f"allowedMcpServers in {listing[0].path} does not list it"
        return ""

    def check_gateway(self, gateway: GatewayEntry, entry: dict[str, Any]) -> None:
        if reason := self._why_blocked(gateway.name, entry, None):
            raise SwarmgateError(f"Claude Code would not start the gateway: {reason}.")

    def removal(self, server: ClientServer) -> list[Edit]:
        """Reject a server of `.mcp.json` in the user's own settings, since a team shares that file."""
        edits = []
        for each in (server, *server.beneath):
            if each.project and each.file.project:
                local = each.project / _LOCAL
                edits.append(Edit(kind="append", path=local, place=("disabledMcpjsonServers",), value=each.name))
            else:
                edits.append(Edit(kind="remove", path=each.file.path, place=each.place))
        return edits

    def carry(self, moves: list[Move], gateway: GatewayEntry) -> None:
        plugins = [self.files[path] for path in sorted(self._home.glob("plugins/cache/*/*/*/hooks/hooks.json"))]
        for move in moves:
            server, (old, new) = move.server, self.prefixes(move, gateway)
            for file, folder in self._all_settings(server):
                self._carry_rules(move, gateway, file, folder)
                self.check_hooks(move, gateway, file, folder)
            for file in plugins:
                self.check_hooks(move, gateway, file, file.path.parent.parent)
            folders = [each for each in self.folders if self.reaches(each, server)]
            for folder in folders:
                if self._is_switched_off(server.name, folder) or self._why_blocked(server.name, server.entry, folder):
                    move.deny.append(("*", folder))
            homes = dict.fromkeys([self._home, *(each / ".claude" for each in folders)])
            paths = (path for home in homes for pattern in _DEFINITIONS for path in sorted(home.glob(pattern)))
            move.obstacles += [f"{path} names its tools" for path in agents_naming(paths, old, new, old[:-2])]

    def _carry_rules(self, move: Move, gateway: GatewayEntry, file: ClientFile, folder: Path | None) -> None:
        old, ours = self.prefix(move.server.name), self.prefix(gateway.name)
        target = self.files[folder / _LOCAL if folder else self._home / "settings.json"]
        only_managed = any(each.get("allowManagedPermissionRulesOnly") for each in self._managed)
        for kind in ("deny", "ask") if move.is_removed else ("deny", "ask", "allow"):
            if kind == "allow" and folder and file is not target and not self.is_trusted(folder):
                continue  # Claude Code ignores what a project allows until the project is trusted.
            for rule in file.strings("permissions", kind):
                for tool in _tools(rule, kind, old):
                    if "(" in tool or (only_managed and kind != "deny"):
                        move.obstacles.append(f"the {kind} rule {rule} in {file.path} cannot be rewritten")
                    elif kind == "deny":
                        move.deny.append((tool, folder))
                    else:
                        move.append(target, ("permissions", kind), ours + move.listed(tool))
                        if kind == "ask":
                            move.ask.append((tool, folder))
                        else:
                            move.append(target, ("permissions", kind), ours + NEXT_PAGE)

    def carry_back(self, move: Move, gateway: GatewayEntry) -> None:
        (old, new), ours = self.prefixes(move, gateway), self.prefix(gateway.name)
        for file, _ in self._all_settings(move.server):
            for kind in ("deny", "ask", "allow") if file not in self._managed else ():
                for rule in file.strings("permissions", kind):
                    if f"{rule}__".startswith(ours):
                        for tool in after_prefix(f"{ours}*" if f"{rule}__" == ours else rule, new):
                            move.append(file, ("permissions", kind), old + tool)
        for key in self.known_folders():
            place = ("projects", key, "disabledMcpServers")
            if gateway.name in self._state.strings(*place) and self.reaches(Path(key).resolve(), move.server):
                move.append(self._state, place, move.server.name)


def _approvals(file: ClientFile, *place: str) -> dict[str, Any]:
    """Return the settings at `place`, once their lists of approved and rejected servers are known to be readable."""
    lists = {key: file.strings(*place, key) for key in ("enabledMcpjsonServers", "disabledMcpjsonServers")}
    return {**file.section(*place), **lists}


def _tools(rule: str, kind: str, prefix: str) -> list[str]:
    """Return the globs over a server's own tools that a permission rule covers."""
    rule = re.sub(r"\(\*?\)$", "", rule.strip())
    if f"{rule}__" == prefix:
        return ["*"]
    if kind == "allow" and ("(" in rule or not rule.startswith(prefix)):  # Claude Code skips such an allow rule.
        return []
    return after_prefix(rule, prefix)


def _describes(pattern: Any, name: str, entry: Any) -> bool:
    """Say whether an item of `allowedMcpServers` or `deniedMcpServers` is about this server."""
    match pattern, entry:
        case {"serverName": named}, _:
            return bool(named == name)
        case {"serverCommand": words}, {"command": command}:
            return isinstance(args := entry.get("args") or [], list) and words == [command, *args]
        case {"serverUrl": str(glob)}, {"url": str(url)}:
            return fnmatchcase(url.lower(), glob.lower()) or fnmatchcase(url.lower(), glob.lower() + "/*")
    return False
