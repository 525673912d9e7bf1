"""Gemini CLI, where the rule with the highest priority wins, and a rule names one tool or a whole server."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from swarmgate.errors import SwarmgateError
from swarmgate.onboarding.client_file import ClientFile, ClientServer
from swarmgate.onboarding.clients import folder_from
from swarmgate.onboarding.setups.base import Setup
from swarmgate.onboarding.setups.mentions import agents_naming
from swarmgate.onboarding.setups.moves import NEXT_PAGE, GatewayEntry, Move, may_overlap

_LISTS = ("allowed", "confirmationRequired", "core")  # These lists under `tools` name tools that may run.
_CONDITIONS = ("argsPattern", "modes", "interactive", "subagent", "toolAnnotations")
# This is the rule that `trust: true` stands for.
_TRUST = {"toolName": "*", "decision": "allow", "priority": 200, "modes": ["default", "autoEdit", "yolo"]}
_LONGEST_NAME = 63


@dataclass(frozen=True)
class _Policy:
    """A policy rule, for one tool of a server or with `*` for all of them."""

    tool: str
    rule: dict[str, Any]
    source: str
    is_admin: bool = False

    @property
    def rank(self) -> tuple[bool, int]:
        return self.is_admin, self.rule.get("priority", 0)


class Gemini(Setup):
    system = Path("/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli")

    @property
    def _home(self) -> Path:
        return self.client.file.parent

    def _system_files(self) -> list[ClientFile]:
        settings = folder_from("GEMINI_CLI_SYSTEM_SETTINGS_PATH", self.system / "settings.json")
        defaults = folder_from("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", settings.with_name("system-defaults.json"))
        return [self.files[defaults], self.files[settings]]

    def _settings(self, folder: Path | None) -> list[ClientFile]:
        if folder:
            return self.project_files(folder) if self.is_trusted(folder) else []
        defaults, system = self._system_files()
        return [defaults, *self.user_files(), system]

    def _trust_levels(self) -> dict[str, Any]:
        return self.files[folder_from("GEMINI_CLI_TRUSTED_FOLDERS_PATH", self._home / "trustedFolders.json")].section()

    def known_folders(self) -> Iterable[str]:
        return [*self._trust_levels(), *self.files[self._home / "projects.json"].section("projects")]

    @cached_property
    def _trust_rules(self) -> dict[Path, list[tuple[int, str]]]:
        """The rules by the folder that they cover, each as the length of its key and its level."""
        found: dict[Path, list[tuple[int, str]]] = {}
        for key, level in self._trust_levels().items():
            folder = Path(key).parent if level == "TRUST_PARENT" else Path(key)
            found.setdefault(folder.resolve(), []).append((len(key), str(level)))
        return found

    def is_trusted(self, folder: Path) -> bool:
        switches = [file.get("security", "folderTrust", "enabled") for file in self._settings(None)]
        if [each for each in switches if each is not None][-1:] == [False]:
            return True
        covering = [rule for each in (folder, *folder.parents) for rule in self._trust_rules.get(each, ())]
        return bool(covering) and max(covering)[1] in ("TRUST_FOLDER", "TRUST_PARENT")

    def why_off(self, server: ClientServer) -> str:
        if self.files[self._home / "mcp-server-enablement.json"].get(server.name.strip().lower(), "enabled") is False:
            return "it is disabled"
        return _why_blocked(server.name, self._settings(None) + self._settings(server.project))

    def check_gateway(self, gateway: GatewayEntry, entry: dict[str, Any]) -> None:
        if reason := _why_blocked(gateway.name, self._system_files()):
            raise SwarmgateError(f"Gemini CLI would not start the gateway: {reason}.")

    def prefix(self, server: str) -> str:
        return re.sub(r"[^A-Za-z0-9_.:-]", "_", f"mcp_{server.removeprefix('mcp_')}_")

    def _new_name(self, gateway: GatewayEntry, listed: str) -> str:
        name = self.prefix(gateway.name) + listed
        return name if len(name) <= _LONGEST_NAME else f"{name[:30]}...{name[-30:]}"

    def carry(self, moves: list[Move], gateway: GatewayEntry) -> None:
        for move in moves:
            folders = [each for each in self.folders if self.reaches(each, move.server)]
            for folder in (None, *folders):
                for file in self._settings(folder):
                    self._carry_settings(move, gateway, file, folder)
                    self.check_hooks(move, gateway, file, folder)
            self._carry_policies(move, gateway)
            homes = dict.fromkeys([self._home, *(each / ".gemini" for each in folders)])
            paths = (path for home in homes for path in sorted(home.glob("agents/*.md")))
            move.obstacles += [
                f"{path} names its tools" for path in agents_naming(paths, *self.prefixes(move, gateway))
            ]

    def _carry_settings(self, move: Move, gateway: GatewayEntry, file: ClientFile, folder: Path | None) -> None:
        old, is_system = self.prefix(move.server.name), file in self._system_files()
        if is_system and move.server.name in file.section("mcpServers"):
            move.obstacles.append(f"{file.path} defines it too")
        if _why_blocked(move.server.name, [file]):
            move.deny.append(("*", folder))
        if file.strings("mcp", "allowed"):
            move.append(file, ("mcp", "allowed"), gateway.name)
        for name in file.strings("tools", "exclude") + file.strings("excludeTools"):
            # A name without a prefix excludes the tool of that name on every server.
            if (name.startswith(old) or not name.startswith("mcp_")) and "(" not in name:
                move.deny.append((_glob_of(name.removeprefix(old)), folder))
        for key in _LISTS:
            for name in file.strings("tools", key):
                if not name.startswith(old) or (move.is_removed and key != "confirmationRequired"):
                    continue
                rule, tool = f"tools.{key} in {file.path}", name.removeprefix(old).partition("(")[0]
                if is_system:
                    move.obstacles.append(f"{rule} names it")
                for each in move.each_tool(gateway, rule) if tool == "*" else [tool]:
                    move.append(file, ("tools", key), self._new_name(gateway, move.listed(each)))
                if key == "confirmationRequired":
                    move.ask.append((tool, folder))
                else:
                    move.append(file, ("tools", key), self._new_name(gateway, NEXT_PAGE))

    def _policy_files(self, key: str, standard: Path) -> list[Path]:
        named = [Path(os.path.expanduser(each)) for file in self._settings(None) for each in file.strings(key)]
        return [file for each in (standard, *named) for file in (sorted(each.glob("*.toml")) or [each])]

    def _policies(self, server: str) -> Iterator[_Policy]:
        user = self._policy_files("policyPaths", self._home / "policies")
        admin = self._policy_files("adminPolicyPaths", self.system / "policies")
        for path in filter(os.path.isfile, user + admin):
            rules = self.files[path].get("rule") or []
            if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
                raise SwarmgateError(f"{path}: write each rule under [[rule]].")
            for rule in rules:
                if not isinstance(rule.get("priority", 0), int | float):
                    raise SwarmgateError(f"{path}: a rule's priority must be a number.")
                for tool in self._tools(rule, server):
                    yield _Policy(tool, rule, f"a {rule.get('decision')} rule in {path}", path in admin)

    def _tools(self, rule: dict[str, Any], server: str) -> Iterator[str]:
        """Yield the tools of a server that a rule names. A rule about all tools of all servers needs no new name."""
        names, owner, old = rule.get("toolName", "*"), rule.get("mcpName"), self.prefix(server)
        for name in map(str, names if isinstance(names, list) else [names]):
            if owner == server or (owner == "*" and name != "*" and rule.get("decision") != "allow"):
                yield name
            elif owner is None and name.startswith(old):
                yield name.removeprefix(old)

    def _carry_policies(self, move: Move, gateway: GatewayEntry) -> None:
        policies = list(self._policies(move.server.name))
        if move.server.entry.get("trust") is True:
            policies.append(_Policy("*", _TRUST, "trust"))
        if move.is_removed:
            policies = [each for each in policies if each.rule.get("decision") != "allow"]
        target = self.files[self._home / "policies" / f"{gateway.name}.toml"]
        # With `policyPaths`, Gemini CLI no longer reads the user's own folder of policies.
        is_read = not any(file.strings("policyPaths") for file in self._settings(None))
        for policy in policies:
            decision, is_conditional = policy.rule.get("decision"), any(key in policy.rule for key in _CONDITIONS)
            is_overruled = any(
                each.rank > policy.rank and each.rule.get("decision") != "deny" and may_overlap(each.tool, policy.tool)
                for each in policies
            )
            if decision == "deny" and not is_conditional and not is_overruled:
                move.deny.append((_glob_of(policy.tool), None))
            elif policy.is_admin or not is_read or (decision == "deny" and policy.tool == "*"):
                move.obstacles.append(f"{policy.source} cannot be rewritten")
            else:
                rest = {key: value for key, value in policy.rule.items() if key not in ("toolName", "mcpName")}
                tools = move.each_tool(gateway, policy.source) if policy.tool == "*" else [policy.tool]
                names = [move.listed(tool) for tool in tools]
                if decision == "allow" and not any(key in rest for key in ("argsPattern", "toolAnnotations")):
                    names.append(NEXT_PAGE)
                elif decision != "allow":  # Only the client can judge this rule, so it must see each call by name.
                    move.ask.append((_glob_of(policy.tool), None))
                if names:
                    rule = {"toolName": [self._new_name(gateway, name) for name in names]} | rest
                    move.append(target, ("rule",), rule)

    def carry_back(self, move: Move, gateway: GatewayEntry) -> None:
        server, (old, new), prefix = move.server, self.prefixes(move, gateway), f"{move.connector}__"
        for name in gateway.file.strings(*gateway.place, "excludeTools"):
            if name.startswith(prefix):
                move.append(server.file, (*server.place, "excludeTools"), name.removeprefix(prefix))
        folders = [each for each in self.folders if self.reaches(each, server)]
        for file in (*self.user_files(), *(file for each in folders for file in self._settings(each))):
            for key in ("exclude", *_LISTS):
                for name in file.strings("tools", key):
                    if name.startswith(new):
                        move.append(file, ("tools", key), old + name.removeprefix(new))
        target = self.files[self._home / "policies" / f"{gateway.name}.toml"]
        for policy in self._policies(gateway.name):
            if policy.tool.startswith(prefix) and not policy.is_admin:
                renamed = {"mcpName": server.name, "toolName": policy.tool.removeprefix(prefix)}
                move.append(target, ("rule",), policy.rule | renamed)


def _glob_of(tool: str) -> str:
    """Return a glob for a tool's name, from whose middle Gemini CLI may have cut some text."""
    return tool.replace("...", "*")


def _why_blocked(server: str, files: list[ClientFile]) -> str:
    for file in files:
        allowed, excluded = (
            [each.strip().lower() for each in file.strings("mcp", key)] for key in ("allowed", "excluded")
        )
        if file.get("mcp", "allowed") is not None and server.lower() not in allowed:
            return f"mcp.allowed in {file.path} does not list it"
        if server.lower() in excluded or "*" in excluded:
            return f"mcp.excluded in {file.path} blocks it"
    return ""
