"""opencode, which merges its files key by key. Its rules are globs in order, and the last one that matches wins."""

import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import reduce
from pathlib import Path
from typing import Any

from swarmgate.onboarding.client_file import ClientFile, KeyPath
from swarmgate.onboarding.clients import folder_from
from swarmgate.onboarding.setups.base import Setup, merged, repository_lineage
from swarmgate.onboarding.setups.mentions import agents_naming, text_of
from swarmgate.onboarding.setups.moves import NEXT_PAGE, GatewayEntry, Move, after_prefix, may_overlap, safe_name

_INLINE = ("OPENCODE_PERMISSION", "OPENCODE_CONFIG_CONTENT")
_NAMES = ("opencode.json", "opencode.jsonc")


class Opencode(Setup):
    merges_entries = True
    system = Path("/Library/Application Support/opencode" if sys.platform == "darwin" else "/etc/opencode")

    def known_folders(self) -> Iterable[str]:
        data = folder_from("XDG_DATA_HOME", Path.home() / ".local/share") / "opencode/opencode.db"
        if not data.is_file():
            return []
        try:
            with closing(sqlite3.connect(f"{data.as_uri()}?mode=ro", uri=True)) as database:
                rows = database.execute("select worktree from project union select directory from session").fetchall()
        except sqlite3.Error as error:
            self.notes.append(f"Cannot read opencode's projects from {data}: {error}. Run this in each of them.")
            return []
        return [folder for (folder,) in rows if folder != "/"]

    def lineage(self, folder: Path) -> list[Path]:
        return repository_lineage(folder) or [*reversed(folder.parents), folder]

    def _homes(self) -> list[Path]:
        extra = os.environ.get("OPENCODE_CONFIG_DIR")
        return [self.client.file.parent, Path.home() / ".opencode", *([Path(extra)] if extra else [])]

    def user_files(self) -> list[ClientFile]:
        first, *others = self._homes()
        custom = os.environ.get("OPENCODE_CONFIG")
        paths = [first / "config.json", *self.client.user_files, *([Path(custom)] if custom else [])]
        return [self.files[path] for path in dict.fromkeys(paths + [home / name for home in others for name in _NAMES])]

    def _managed(self) -> list[ClientFile]:
        return [self.files[self.system / name] for name in _NAMES]

    def prefix(self, server: str) -> str:
        return f"{safe_name(server)}_"

    def _folders(self, move: Move) -> list[Path]:
        return [each for each in self.folders if self.reaches(each, move.server) and self.project_files(each)]

    def _own_files(self, move: Move) -> list[ClientFile]:
        return [*self.user_files(), *(file for each in self._folders(move) for file in self.project_files(each))]

    def carry(self, moves: list[Move], gateway: GatewayEntry) -> None:
        for move in moves:
            for file in self._own_files(move) + self._managed():
                self._carry_rules(move, gateway, file)
            # A rule goes on the token for all projects only if none of them overrules it.
            denied = {each: self._denied(move, each) for each in (None, *self._folders(move))}
            everywhere = [tool for tool in denied[None] if all(tool in tools for tools in denied.values())]
            move.deny += [(tool, None) for tool in everywhere]
            for folder, tools in denied.items():
                inner = [denied[each] for each in denied if each and folder in each.parents]
                kept = (tool for tool in tools if tool not in everywhere and all(tool in each for each in inner))
                move.deny += [(tool, folder) for tool in kept if folder]
            self._check_other_files(move, gateway)

    def _carry_rules(self, move: Move, gateway: GatewayEntry, file: ClientFile) -> None:
        """Repeat each rule directly after itself, which keeps the order of all rules."""
        (old, new), ours = self.prefixes(move, gateway), self.prefix(gateway.name)
        for place, key, value in _rules(file):
            before, after = after_prefix(key, old), after_prefix(key, new)
            if key.startswith(ours) or not (before or after):
                continue
            if set(after) - set(before) or (file in self._managed() and before != after):
                move.obstacles.append(f"the rule {key} in {file.path} cannot be rewritten")
            for tool in before:
                if tool not in after and not (move.is_removed and _action(value) == "allow"):
                    move.add(file, (*place, ours + move.listed(tool)), value, after=key)
                    if _action(value) != "deny":
                        move.add(file, (*place, ours + NEXT_PAGE), True if value is True else "allow", after=key)
                if _action(value) != "allow":  # An agent's own deny rule also holds only if the client sees the name.
                    move.ask.append((tool, file.project))

    def _denied(self, move: Move, folder: Path | None) -> list[str]:
        """Return the globs that are denied to every agent in a folder, and that no later rule overrules."""
        above = [file for each in (self.lineage(folder) if folder else ()) for file in self.project_files(each)]
        config = reduce(merged, map(_checked, (*self.user_files(), *above, *self._managed())))
        old = self.prefix(move.server.name)

        def rules(settings: Any) -> list[tuple[str, str]]:
            permission = settings.get("permission", {})
            table = settings.get("tools", {}) | ({"*": permission} if isinstance(permission, str) else permission)
            return [(tool, _action(value)) for key, value in table.items() for tool in after_prefix(key, old)]

        own = rules(config)
        of_agents = [rule for key in ("agent", "mode") for each in config.get(key, {}).values() for rule in rules(each)]
        return [
            tool
            for index, (tool, action) in enumerate(own)
            if action == "deny"
            and not any(later != "deny" and may_overlap(tool, other) for other, later in own[index + 1 :] + of_agents)
        ]

    def _check_other_files(self, move: Move, gateway: GatewayEntry) -> None:
        old, new = self.prefixes(move, gateway)
        homes = [*self._homes(), *(each / ".opencode" for each in self.folders if self.reaches(each, move.server))]
        for home in dict.fromkeys(homes):
            agents = sorted([*home.glob("agent*/**/*.md"), *home.glob("mode*/*.md")])
            move.obstacles += [f"{path} names its tools" for path in agents_naming(agents, old, new)]
            for path in sorted(home.glob("plugin*/*.[jt]s")):
                if old in (text := text_of(path)):
                    move.obstacles.append(f"the plugin {path} names its tools")
                elif "tool.execute" in text:
                    self.notes.append(f"The plugin {path} still runs, and now sees the tools' new names.")
        move.obstacles += [f"${name} names its tools" for name in _INLINE if old in os.environ.get(name, "")]
        for file in self._own_files(move) + self._managed():
            if any(old in str(file.get(key)) for key in ("permissions", "agents")):
                move.obstacles.append(f"a rule under `permissions` or `agents` in {file.path} names its tools")
            if file in self._managed() and move.server.name in file.section("mcp"):
                move.obstacles.append(f"{file.path} defines it too")

    def carry_back(self, move: Move, gateway: GatewayEntry) -> None:
        old, new = self.prefixes(move, gateway)
        for file in self._own_files(move):
            for place, key, value in _rules(file):
                for tool in after_prefix(key, new) if key.startswith(self.prefix(gateway.name)) else ():
                    move.replace(file, (*place, old + tool), value, after=key)


def _checked(file: ClientFile) -> dict[str, Any]:
    """Return a file's settings, or raise `SwarmgateError` if its rules are not where opencode would find them."""
    list(_rules(file))
    return file.section()


def _rules(file: ClientFile) -> Iterator[tuple[KeyPath, str, Any]]:
    """Yield each rule of a file, for all agents or for one, as its object's place, its glob and its value."""
    agents = [(key, name) for key in ("agent", "mode") for name in file.section(key)]
    for holder in ((), *agents):
        for place in ((*holder, "tools"), (*holder, "permission")):
            # One word as the permission is a rule for every tool, whatever its name.
            if place[-1] == "tools" or not isinstance(file.get(*place), str):
                yield from ((place, key, value) for key, value in file.section(*place).items())


def _action(value: Any) -> str:
    if isinstance(value, dict):  # A server's tool is always checked against the pattern `*`.
        return str(value.get("*", "ask"))
    return {True: "allow", False: "deny"}[value] if isinstance(value, bool) else str(value)
